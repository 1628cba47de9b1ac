"""Turns ephemeral models into CTEs of their readers, each once, however many paths lead to it."""

from collections.abc import Iterable
from typing import NamedTuple

from lakemill.tables import Table
from lakemill.v1.step_pb2 import TableShape
from lakemill_planner.memo import digest
from lakemill_planner.nodes.node import Node
from lakemill_planner.sql import rewriting
from lakemill_planner.sql.vetting import Query


class Inlined(NamedTuple):
    """Holds a query with the ephemeral models that it reads put into it."""

    sql: str
    hash: str
    tables: list[Table]
    volatility: str
    # These two are as in `Query`, but for the ephemeral models too.
    deferral: str
    shapes: list[TableShape]

    @classmethod
    def as_it_is(cls, query: Query) -> "Inlined":
        return cls(query.sql.strip(), query.hash, list(query.tables), query.volatility, query.deferral, query.shapes)


class Inliner:
    """Puts the ephemeral models of one project into the queries that read them."""

    def __init__(self, queries: dict[Node, Query]) -> None:
        """`queries` holds those of the ephemeral models, parents first."""
        self._queries = queries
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
            next(filter(None, (each.deferral for each in queries)), ""),
            [shape for each in queries for shape in each.shapes],
        )

    def _reading_ctes(self, query: Query) -> str:
        names = {table: self._names[table] for table in query.tables if table in self._names}
        return rewriting.reading_ctes(query.sql.strip(), names) if names else query.sql.strip()
