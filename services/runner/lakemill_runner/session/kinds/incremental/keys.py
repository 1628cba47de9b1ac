"""Matching rows by key: as tuples, with NULL matching NULL."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakemill.tables import identifier
from lakemill_runner.session.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class Keys:
    """The values that a staged table has in some of its columns."""

    table: str
    columns: list[str]
    # A query of the `rowid` of the only stored rows that can have them. Empty if any can.
    within: str = ""

    def pairs(self, work: UnitOfWork, rows: str) -> str:
        """The condition that joins the alias `rows` to this table, under the alias `keyed`."""
        same_key = self.pairs_with(work, (f"{rows}.{identifier(name)}" for name in self.columns))
        return f"{same_key} AND {rows}.rowid IN (\n{self.within}\n)" if self.within else same_key

    def pairs_with(self, work: UnitOfWork, values: Iterable[str]) -> str:
        """The same for a key that is given as SQL, with an expression for each of the columns."""
        names = [identifier(name) for name in self.columns]
        [nulls] = work.run(f"SELECT {', '.join(f'bool_or({name} IS NULL)' for name in names)} FROM {self.table}")
        # IS NOT DISTINCT FROM stops the lake from skipping files, so it is used only where it matters.
        operators = ["IS NOT DISTINCT FROM" if has_null else "=" for has_null in nulls]
        return " AND ".join(
            f"{value} {is_} keyed.{name}" for value, is_, name in zip(values, operators, names, strict=True)
        )

    def matching(self, work: UnitOfWork, rows: str) -> str:
        """A query of the rows that have one of these keys. `rows` can follow FROM."""
        same_key = self.pairs(work, "candidate")
        return f"SELECT candidate.* FROM {rows} AS candidate SEMI JOIN {self.table} AS keyed ON {same_key}"

    def others(self, work: UnitOfWork, rows: str) -> str:
        """A query of the rows that have none of these keys."""
        same_key = self.pairs(work, "candidate")
        return f"SELECT candidate.* FROM {rows} AS candidate ANTI JOIN {self.table} AS keyed ON {same_key}"

    def delete_from(self, work: UnitOfWork, target: str) -> int:
        keys = f"(SELECT DISTINCT {column_list(self.columns)} FROM {self.table})"
        return work.write(f"DELETE FROM {target} AS stored USING {keys} AS keyed WHERE {self.pairs(work, 'stored')}")


def column_list(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))
