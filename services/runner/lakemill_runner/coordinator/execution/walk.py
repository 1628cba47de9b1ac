"""What runs next: pure bookkeeping over the graph of a run."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from lakemill.v1.step_pb2 import Step


class Walk:
    """Knows which steps of a run are pending, taken and settled, and so which one may run next."""

    def __init__(self, steps: Sequence[Step], ordered: bool = True) -> None:
        """`steps` come parents first, and are taken in that order where there is a choice."""
        self._rank = {step.model: rank for rank, step in enumerate(steps)}
        self._parents = {step.model: [p for p in step.after if ordered and p in self._rank] for step in steps}
        # The steps that commit together, by the name that they share.
        self._units: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            if ordered and step.commit_with:
                self._units[step.commit_with].append(step)
        for members in self._units.values():
            # Once the first has run, its transaction cannot wait for a step outside it.
            names = {step.model for step in members}
            outside = {parent for name in names for parent in self._parents[name]} - names
            self._parents |= {name: [*outside.union(self._parents[name])] for name in names}
        self._children = _children(self._parents)
        self._pending = list(steps)
        self._out: set[str] = set()
        # For each step that ended well: a lake snapshot that holds its result.
        self._settled: dict[str, int] = {}
        self._paused: dict[str, int] = {}

    @property
    def is_finished(self) -> bool:
        return not self._pending and not self._out

    def peek(self, staged: Container[str]) -> Step | None:
        """The first step whose parents are all settled, or staged in the caller's own transaction."""
        own = self._unfinished_unit(staged)
        begun = {name for name, members in self._units.items() if any(step.model in self._out for step in members)}
        for step in self._pending:
            is_free = step.commit_with == own if own else step.commit_with not in begun
            if is_free and all(parent in self._settled or parent in staged for parent in self._parents[step.model]):
                return step
        return None

    def must_not_commit(self, staged: Container[str]) -> bool:
        """Whether one of the staged steps waits for a test that runs with a later step."""
        return bool(self._unfinished_unit(staged))

    def unit_of(self, step: Step) -> list[Step]:
        """The steps that commit with this one, itself included."""
        return self._units.get(step.commit_with, [step])

    def take(self, step: Step) -> None:
        is_next = self._pending[0] is step
        del self._pending[0 if is_next else bisect.bisect_left(self._pending, self._rank_of(step), key=self._rank_of)]
        self._out.add(step.model)

    def put_back(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._out.remove(step.model)
            bisect.insort(self._pending, step, key=self._rank_of)

    def settle(self, step: Step, snapshot: int) -> None:
        self._out.remove(step.model)
        self._settled[step.model] = snapshot

    def pause(self, step: Step, snapshot: int) -> None:
        """Puts back a step that has committed a part of its work."""
        self._paused[step.model] = snapshot
        self.put_back([step])

    def snapshot_needed(self, step: Step) -> int:
        """A transaction that began before this would not see all of the step's parents, or its own last part."""
        settled = [self._settled.get(parent, 0) for each in self.unit_of(step) for parent in self._parents[each.model]]
        return max([self._paused.get(step.model, 0), *settled])

    def fail(self, step: Step) -> list[Step]:
        """Returns the steps that will not run: those that commit with it, and the descendants of them all."""
        self._out.remove(step.model)
        frontier = [each.model for each in self.unit_of(step) if each.model not in self._settled]
        doomed = set(frontier)
        while frontier:
            children = set(self._children.get(frontier.pop(), ())) - doomed
            doomed |= children
            frontier += children
        return self.withdraw(lambda pending: pending.model in doomed)

    def withdraw(self, condition: Callable[[Step], bool]) -> list[Step]:
        withdrawn = [step for step in self._pending if condition(step)]
        self._pending = [step for step in self._pending if not condition(step)]
        return withdrawn

    def _unfinished_unit(self, staged: Container[str]) -> str:
        for name, members in self._units.items():
            waiting = [step.model for step in members if step.model not in self._settled]
            if 0 < sum(model in staged for model in waiting) < len(waiting):
                return name
        return ""

    def _rank_of(self, step: Step) -> int:
        return self._rank[step.model]


def longest_path_first(steps: Sequence[Step], seconds: Callable[[Step], float]) -> list[Step]:
    """Parents still come first: the path from a parent is longer than the path from its child."""
    children, path = _children({step.model: step.after for step in steps}), dict[str, float]()
    for step in reversed(steps):
        path[step.model] = seconds(step) + 0.001 + max((path[c] for c in children.get(step.model, ())), default=0)
    return sorted(steps, key=lambda step: -path[step.model])


def _children(parents: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    children = defaultdict(list)
    for model, names in parents.items():
        for parent in names:
            children[parent].append(model)
    return children
