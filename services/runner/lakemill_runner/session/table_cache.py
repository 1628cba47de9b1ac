"""Makes and drops the temporary tables and views that the runner has small steps read in place of the lake's."""

import duckdb

from lakemill.tables import identifier
from lakemill.v1.session_pb2 import RunStep
from lakemill_runner.session.unit_of_work import UnitOfWork


class TableCache:
    """Holds what is cached until the transaction ends, or until the runner says."""

    def __init__(self) -> None:
        self._drops: list[str] = []

    def update(self, work: UnitOfWork, request: RunStep) -> None:
        if request.empties_cache:
            self.empty(work.lake.connection)
        for each in request.to_cache:
            kind, name = "VIEW" if each.is_view else "TABLE", identifier(each.name)
            self._drops.append(f"DROP {kind} IF EXISTS temp.main.{name}")
            (work.run if each.is_view else work.write)(f"CREATE TEMP {kind} {name} AS\n{each.sql}")

    def empty(self, connection: duckdb.DuckDBPyConnection) -> None:
        if self._drops:
            connection.execute(";".join(self._drops))
        self._drops = []
