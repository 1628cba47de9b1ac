"""What runs next: pure bookkeeping over the graph of a run."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from lakemill.v1.step_pb2 import Step


class Walk:
    def __init__(self, steps: Sequence[Step], ordered: bool = True) -> None:
        """`steps` come parents first, and are taken in that order where there is a choice."""
        self._rank = {step.model: rank for rank, step in enumerate(steps)}
        self._parents = {step.model: [p for p in step.after if ordered and p in self._rank] for step in steps}
        self._children = _children(steps) if ordered else {}
        self._pending = list(steps)
        self._out: set[str] = set()
        # For each step that ended well: a lake snapshot that holds its result.
        self._settled: dict[str, int] = {}

    @property
    def is_finished(self) -> bool:
        return not self._pending and not self._out

    def peek(self, staged: Container[str]) -> Step | None:
        """The first step whose parents are all settled, or staged in the caller's own transaction."""
        for step in self._pending:
            if all(parent in self._settled or parent in staged for parent in self._parents[step.model]):
                return step
        return None

    def take(self, step: Step) -> None:
        del self._pending[bisect.bisect_left(self._pending, self._rank[step.model], key=self._rank_of)]
        self._out.add(step.model)

    def put_back(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._out.remove(step.model)
            bisect.insort(self._pending, step, key=self._rank_of)

    def settle(self, step: Step, snapshot: int) -> None:
        self._out.remove(step.model)
        self._settled[step.model] = snapshot

    def snapshot_needed(self, step: Step) -> int:
        """A transaction that began before this would not see all of the step's parents."""
        return max((self._settled.get(parent, 0) for parent in self._parents[step.model]), default=0)

    def fail(self, step: Step) -> list[Step]:
        """Gives the descendants, which will not run."""
        self._out.remove(step.model)
        doomed, frontier = set[str](), [step.model]
        while frontier:
            children = set(self._children.get(frontier.pop(), ())) - doomed
            doomed |= children
            frontier += children
        return self.withdraw(lambda pending: pending.model in doomed)

    def withdraw(self, condition: Callable[[Step], bool]) -> list[Step]:
        withdrawn = [step for step in self._pending if condition(step)]
        self._pending = [step for step in self._pending if not condition(step)]
        return withdrawn

    def _rank_of(self, step: Step) -> int:
        return self._rank[step.model]


def longest_path_first(steps: Sequence[Step], seconds: Callable[[Step], float]) -> list[Step]:
    """Parents still come first: the path from a parent is longer than the path from its child."""
    children, path = _children(steps), dict[str, float]()
    for step in reversed(steps):
        path[step.model] = seconds(step) + 0.001 + max((path[c] for c in children.get(step.model, ())), default=0)
    return sorted(steps, key=lambda step: -path[step.model])


def _children(steps: Iterable[Step]) -> dict[str, list[str]]:
    children = defaultdict(list)
    for step in steps:
        for parent in step.after:
            children[parent].append(step.model)
    return children
