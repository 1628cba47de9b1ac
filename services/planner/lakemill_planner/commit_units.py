"""Which steps must commit together, so that a failing test stops the model that declares it.

A test runs with the last model that it reads. Say `orders` declares a test that also reads `daily`, which is made from
`orders` by way of `paid`. Then those three commit together, after the test has passed.
"""

from collections.abc import Sequence

from lakemill.kinds import kind_of
from lakemill.v1.step_pb2 import SEVERITY_WARN, Step, Test
from lakemill_planner.edges import Edges, reach, reversed_edges


class CommitUnits:
    """The sets of steps that commit together. Steps are known by their positions."""

    def __init__(self, steps: Sequence[Step], parents: Edges) -> None:
        self._steps = steps
        self._position = {step.model: index for index, step in enumerate(steps)}
        self._parents = [list(each) for each in parents]
        self._children = reversed_edges(parents)
        # For each step that is in a unit, the unit's first step.
        self.first: dict[int, int] = {}

    def hold(self, test: Test, runs_with: int) -> str:
        """Has the test's declarer wait for the step that it runs with. Returns why it cannot, or nothing."""
        declarer = self._position.get(test.declared_by, runs_with)
        if declarer == runs_with or test.severity == SEVERITY_WARN:
            return ""
        members = reach([declarer], self._children) & reach([runs_with], self._parents)
        steps = [self._steps[index] for index in sorted(members)]
        if alone := next((step for step in steps if kind_of(step).foreign_language), None):
            return f"{alone.model} is {kind_of(alone).foreign_language}, which commits by itself"
        if len({step.compute_profile for step in steps}) > 1:
            return "they run on different compute profiles"
        # An edge back makes the unit a cycle, so that a later unit which overlaps it takes in all of it.
        self._parents[declarer].append(runs_with)
        self._children[runs_with].append(declarer)
        self.first |= dict.fromkeys(members, min(members))
        return ""
