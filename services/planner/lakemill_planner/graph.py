"""Who comes after whom, and which step each test gates."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import (
    EDGE_ORIGIN_DEPENDS_ON,
    EDGE_ORIGIN_INFERRED,
    EDGE_ORIGIN_REF,
    EDGE_ORIGIN_TEST,
    EdgeOrigin,
)
from lakemill.v1.step_pb2 import SEVERITY_WARN
from lakemill_planner.commit_units import CommitUnits
from lakemill_planner.config.fields import Settings
from lakemill_planner.kinds.source_check import check_node
from lakemill_planner.nodes.node import BODY, DataTest, Node
from lakemill_planner.problems import Report, did_you_mean

Parents = dict[Node, EdgeOrigin.ValueType]


class Graph:
    """The nodes of a project in order, with their parents and the tests that run with each."""

    def __init__(self, nodes: list[Node], report: Report) -> None:
        self._report = report
        models = [node for node in nodes if not node.is_check]
        self._by_name = {fold(output.name): node for node in models for output in node.step.outputs}
        self._by_name |= {fold(node.name): node for node in models}
        self.producers = {table: node for node in models for table in node.tables}
        self.parents: dict[Node, Parents] = {node: self._lineage(node) for node in models}
        self.tests: dict[Node, list[DataTest]] = defaultdict(list)
        # What hooks create, which is known once they are vetted.
        self.hook_tables: set[Table] = set()

        reading = {test: self._models_read(test, node) for node in nodes for test in node.tests}
        ordered = self._ordered(models, reading)
        self._checks = {table: node for node in nodes if node.is_check for table in node.tables}
        position = {node: index for index, node in enumerate(ordered)}
        for node in nodes:
            for test in node.tests:
                self._gate(test, node, sorted(reading[test], key=position.__getitem__))
        candidates = dict.fromkeys([*(node for node in nodes if node.is_check), *self._checks.values()])
        checks = [node for node in candidates if node in self.tests or node.step.HasField("freshness")]
        # Parents first.
        self.order = self._with_checks(checks, ordered)
        self._warn_of_unheld_tests()

    def _lineage(self, node: Node) -> Parents:
        parents: Parents = {}
        for role, statement in node.statements.items():
            for table in statement.query.tables if statement.query else ():
                # Its batch and its helper queries may read the rows that it has so far.
                if (parent := self.producers.get(table)) and (parent is not node or role == BODY):
                    parents[parent] = EDGE_ORIGIN_INFERRED
        for name in node.settings.get("depends_on", ()):
            if parent := self._named(name):
                parents[parent] = EDGE_ORIGIN_DEPENDS_ON
            else:
                place, hint = node.settings.place_of("depends_on"), did_you_mean(name, self._by_name)
                self._report.error("unknown_ref", f"there is no model named {name!r}", place, hint)
        for target in node.refs.values():
            if (parent := self._by_name[fold(target.model)]) is not node or parent in parents:
                parents[parent] = EDGE_ORIGIN_REF
        return parents

    def _named(self, name: str) -> Node | None:
        schema, _, table = name.partition(".")
        return self._by_name.get(fold(name)) or self.producers.get(Table(schema, table))

    def _models_read(self, test: DataTest, owner: Node) -> set[Node]:
        tables = test.statement.query.tables if test.statement.query else ()
        read = {self.producers[table] for table in tables if table in self.producers}
        read.update(self._by_name[fold(target.model)] for target in test.refs.values())
        return read if owner.is_check else read | {owner}

    def _ordered(self, models: list[Node], reading: dict[DataTest, set[Node]]) -> list[Node]:
        """Parents first. Where no cycle comes of it, a model also follows the others that its own tests read.

        Where two models' tests read each other, the one whose tests only warn goes first.
        """
        index = {node: position for position, node in enumerate(models)}
        # For each model, how many are still to come of its parents, of what its tests read, and what its warnings do.
        waiting = {node: [0, 0, 0] for node in models}
        followers: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in models:
            tested = {
                (other, 2 if test.test.severity == SEVERITY_WARN else 1)
                for test in node.tests
                for other in reading[test] - {node}
            }
            for other, need in (*((parent, 0) for parent in self.parents[node]), *tested):
                followers[other].append((node, need))
                waiting[node][need] += 1
        ready = [(bool(counts[1]), bool(counts[2]), index[node]) for node, counts in waiting.items() if not counts[0]]
        heapq.heapify(ready)
        ordered = []
        while ready:
            node = models[heapq.heappop(ready)[-1]]
            if waiting.pop(node, None) is None:
                continue
            ordered.append(node)
            for follower, need in followers[node]:
                if counts := waiting.get(follower):
                    counts[need] -= 1
                    if not counts[0]:
                        heapq.heappush(ready, (bool(counts[1]), bool(counts[2]), index[follower]))
        for cycle in self._cycles(list(waiting)):
            self._report_cycle(cycle)
        return ordered + list(waiting)

    def _cycles(self, stuck: list[Node]) -> Iterator[list[Node]]:
        """Each stuck model has a stuck parent, so going up from it ends in a cycle."""
        remaining, seen = set(stuck), set()
        for node in stuck:
            path = []
            while node not in seen:
                seen.add(node)
                path.append(node)
                node = next(parent for parent in self.parents[node] if parent in remaining)
            if node in path:
                yield path[path.index(node) :]

    def _report_cycle(self, cycle: list[Node]) -> None:
        first, place = cycle[0], cycle[0].settings.place
        if (body := first.statements.get(BODY)) and body.query:
            lines = (body.query.tables.get(table) for table in cycle[1 % len(cycle)].tables)
            place = body.locate(next(filter(None, lines), 0))
        hint = (
            "remove one of these references"
            if len(cycle) > 1
            else "read {{ this }} only under is_incremental(); to read a loaded table, rename the model"
        )
        path = " -> ".join(node.name for node in (*cycle, first))
        self._report.error("cycle", f"the models read each other in a cycle: {path}", place, hint)

    def _gate(self, test: DataTest, owner: Node, models: list[Node]) -> None:
        """A test runs with the last model that it reads, since it cannot run earlier."""
        gate = models[-1] if models else owner
        test.test.declared_by = owner.name if gate is not owner and not (owner.is_check or owner.is_ephemeral) else ""
        for other in models[:-1]:
            self.parents[gate].setdefault(other, EDGE_ORIGIN_TEST)
        if not models and not owner.sources and test.statement.query and test.statement.query.tables:
            table = next(iter(test.statement.query.tables))
            gate = self._checks.setdefault(table, check_node(table, Settings(owner.settings.place)))
        self.tests[gate].append(test)

    def _with_checks(self, checks: list[Node], models: list[Node]) -> list[Node]:
        """A source's check comes before its readers: first of all, or after the model that builds its table."""
        by_table = {table: node for node in checks for table in node.tables}
        by_source = {names: node for node in checks if not node.tables for names in node.sources}
        self.parents |= {node: {} for node in checks}
        order = [node for node in checks if self.producers.keys().isdisjoint(node.tables)]
        for node in models:
            order.append(node)
            for check in filter(None, map(by_table.get, node.tables)):
                self.parents[check][node] = EDGE_ORIGIN_TEST
                order.append(check)
            tables = (table for query in node.queries() for table in query.tables if table not in node.tables)
            for check in (
                filter(None, (*map(by_table.get, tables), *map(by_source.get, node.sources))) if checks else ()
            ):
                self.parents[node][check] = EDGE_ORIGIN_TEST
        return order

    def _warn_of_unheld_tests(self) -> None:
        late = [(node, each) for node in self.order for each in self.tests.get(node, ()) if each.test.declared_by]
        if not late or self._report.failed:
            return
        position = {node: index for index, node in enumerate(self.order)}
        parents = [[position[parent] for parent in self.parents[node]] for node in self.order]
        units = CommitUnits([node.step for node in self.order], parents)
        for node, each in late:
            if obstacle := units.hold(each.test, position[node]):
                test = each.test
                message = f"the test {test.name} stops {node.name}, and not {test.declared_by}, which declares it"
                hint = f"{test.declared_by} cannot wait for {node.name} to be built: {obstacle}"
                self._report.warn("test_stops_other_model", message, each.statement.place, hint)
