"""Turns ephemeral models into CTEs of their readers, each once, however many paths lead to it."""

from collections.abc import Iterable
from typing import NamedTuple

from lakemill.tables import Table
from lakemill_planner.graph import Graph
from lakemill_planner.memo import digest
from lakemill_planner.nodes.node import BODY, Node
from lakemill_planner.sql import rewriting
from lakemill_planner.sql.vetting import Query


class Inlined(NamedTuple):
    """Holds a query with the ephemeral models that it reads put into it."""

    sql: str
    hash: str
    tables: list[Table]
    volatility: str

    @classmethod
    def as_it_is(cls, query: Query) -> "Inlined":
        return cls(query.sql.strip(), query.hash, list(query.tables), query.volatility)


class Inliner:
    """Puts the ephemeral models of one graph into the queries that read them."""

    def __init__(self, graph: Graph) -> None:
        ephemeral = (node for node in graph.order if node.is_ephemeral and BODY in node.statements)
        self._queries = {node: query for node in ephemeral if (query := node.statements[BODY].query)}
        self._nodes = {node.tables[0]: node for node in self._queries}
        self._position = {node: index for index, node in enumerate(self._queries)}
        self._names = {table: rewriting.inlined_name(node.name) for table, node in self._nodes.items()}
        self._bodies: dict[Node, str] = {}

    def needed_by(self, queries: Iterable[Query]) -> list[Node]:
        """Returns the ephemeral models that the queries read, directly or not, parents first."""
        found: set[Node] = set()
        waiting = list(queries) if self._nodes else []
        while waiting:
            for node in filter(None, map(self._nodes.get, waiting.pop().tables)):
                if node not in found:
                    found.add(node)
                    waiting.append(self._queries[node])
        return sorted(found, key=self._position.__getitem__)

    def inline(self, query: Query) -> Inlined:
        if not (needed := self.needed_by([query])):
            return Inlined.as_it_is(query)
        queries = [query, *(self._queries[node] for node in needed)]
        for node in set(needed).difference(self._bodies):
            self._bodies[node] = self._reading_ctes(self._queries[node])
        ctes = {self._names[node.tables[0]]: self._bodies[node] for node in needed}
        return Inlined(
            rewriting.with_ctes(self._reading_ctes(query), ctes),
            digest(query.hash, *sorted(node.tables[0].sql + self._queries[node].hash for node in needed)),
            list({table: None for each in queries for table in each.tables if table not in self._nodes}),
            next(filter(None, (each.volatility for each in queries)), ""),
        )

    def _reading_ctes(self, query: Query) -> str:
        names = {table: self._names[table] for table in query.tables if table in self._names}
        return rewriting.reading_ctes(query.sql.strip(), names) if names else query.sql.strip()
