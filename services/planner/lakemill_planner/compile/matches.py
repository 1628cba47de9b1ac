"""Defines what a selector matches, which may be tests by themselves, as with `test_type:unit`, and combines matches."""

import fnmatch
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from lakemill.tables import Table
from lakemill.v1.step_pb2 import Test
from lakemill_planner.compile.lineage import Lineage

# The position of a test's step, and its name.
TestKey = tuple[int, str]
# The kinds of test that each method can name. A project need not have any of a kind.
TEST_KINDS = {"test_type": ("unit", "data", "generic", "schema", "singular"), "resource_type": ("unit_test", "test")}


class Match(NamedTuple):
    """Holds the models that match with all their tests but the `dropped` ones, and the tests that match alone."""

    models: Set[int] = frozenset()
    tests: Set[TestKey] = frozenset()
    dropped: Set[TestKey] = frozenset()

    @property
    def steps(self) -> set[int]:
        return {*self.models, *(index for index, _ in self.tests)}

    def takes(self, key: TestKey) -> bool:
        return key not in self.dropped and (key in self.tests or key[0] in self.models)

    def without(self, other: "Match") -> "Match":
        tests = {key for key in self.tests if not other.takes(key)}
        return Match(self.models - other.models, tests, self.dropped | other.tests)


def either(matches: Sequence[Match]) -> Match:
    dropped = {key for each in matches for key in each.dropped if not any(other.takes(key) for other in matches)}
    models, tests = ({one for each in matches for one in getattr(each, part)} for part in ("models", "tests"))
    return Match(models, tests, dropped)


class TestFinder:
    """Finds tests by the words that selectors use for them."""

    def __init__(self, lineage: Lineage) -> None:
        self._models = lineage.models
        self._indexes: dict[str, dict[str, set[TestKey]]] = {}

    def find(self, method: str, value: str) -> set[TestKey]:
        if method not in self._indexes:
            index = self._indexes[method] = {}
            for key, test in self._tests():
                for word in _words(method, test):
                    index.setdefault(word.lower(), set()).add(key)
        index = self._indexes[method]
        return {key for word in ([value] if value in index else fnmatch.filter(index, value)) for key in index[word]}

    def all_of(self, matches: Sequence[Match]) -> Match:
        """A test is in all the matches if each has the test itself, its model, or a model that it reads."""
        tests = {key for each in matches for key in each.tests}
        for match in matches if tests else ():
            tables = {Table.of(output.target) for index in match.models for output in self._models[index].step.outputs}
            reading = {key for key, test in self._tests() if not tables.isdisjoint(map(Table.of, test.inputs))}
            tests = {key for key in tests if match.takes(key) or (key in reading and key not in match.dropped)}
        models = set(matches[0].models).intersection(*(each.models for each in matches))
        return Match(models, tests, {key for each in matches for key in each.dropped})

    def _tests(self) -> Iterator[tuple[TestKey, Test]]:
        return (((index, test.name), test) for index, model in enumerate(self._models) for test in model.step.tests)


def _words(method: str, test: Test) -> Iterable[str]:
    is_unit = test.HasField("unit")
    match method:
        case "test_type" if not is_unit:
            return ["data", "singular"] if test.kind == "sql" else ["data", "generic", "schema"]
        case "test_type":
            return ["unit"]
        case "resource_type":
            return ["unit_test" if is_unit else "test"]
        case "test_name":
            return [test.name] if is_unit else [test.name, test.kind]
        case "unit_test" | "fqn" | "" if is_unit:
            return [test.name]
        case "tag":
            return test.unit.tags
    return ()
