"""Makes temporary tables and views that outlast their step, and drops them together."""

import duckdb

from lakemill.tables import identifier
from lakemill_runner.session.unit_of_work import UnitOfWork


class Temporaries:
    """Some temporary objects that share a lifetime."""

    def __init__(self) -> None:
        self._drops: list[str] = []

    def table(self, work: UnitOfWork, name: str, sql: str) -> int:
        """Returns how many rows it has."""
        return work.write(self._creating("TABLE", name, sql))

    def view(self, work: UnitOfWork, name: str, sql: str) -> None:
        work.run(self._creating("VIEW", name, sql))

    def drop(self, connection: duckdb.DuckDBPyConnection) -> None:
        """A rollback may already have taken them."""
        if self._drops:
            connection.execute(";".join(self._drops))
        self._drops = []

    def _creating(self, kind: str, name: str, sql: str) -> str:
        self._drops.append(f"DROP {kind} IF EXISTS temp.main.{identifier(name)}")
        return f"CREATE TEMP {kind} {identifier(name)} AS\n{sql}"
