"""Traces changed rows to their keys, and copies the rows of those keys out of each table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lakemill.tables import Table, identifier, literal
from lakemill.v1.refresh_pb2 import RefreshRecipe, RefreshScan, Slicing, Tie
from lakemill_common.refreshing import scan_name
from lakemill_runner.session.checksums import checksum
from lakemill_runner.session.refresh.changes import netted
from lakemill_runner.session.refresh.inputs import SIGN, Inputs, listed
from lakemill_runner.session.refresh.limits import FEW_ROWS
from lakemill_runner.session.refresh.workspace import Rows

# The bounds of a set of text may hold any character, and say little of hashes.
_WITHOUT_BOUNDS = ("VARCHAR", "BLOB", "UUID", "BOOLEAN")


class Values(NamedTuple):
    """A set of values, in a temporary table of one column."""

    rows: Rows
    has_null: bool
    # Literals for the least and the greatest, by which DuckLake skips files.
    bounds: tuple[str, ...]
    # Equal for equal sets, so that steps can share their slices.
    fingerprint: str

    def conditions(self, expression: str) -> list[str]:
        """Each row meets one at most. An OR between them would keep files from being skipped."""
        within = "{} BETWEEN {} AND {} AND ".format(expression, *self.bounds) if self.bounds else ""
        known = [f"{within}{expression} IN (FROM {self.rows.name})"] * (self.rows.count > self.has_null)
        return [*known, *[f"{expression} IS NULL"] * self.has_null] or ["false"]

    def select(self, columns: str, source: str, expression: str) -> str:
        return "\nUNION ALL ".join(f"SELECT {columns} FROM {source} WHERE {x}" for x in self.conditions(expression))


class Slice(NamedTuple):
    """The rows of one scan that are needed, as they are now and as they were."""

    # Each can follow FROM.
    new: str
    old: str
    # How many rows `old` has.
    old_count: int


class Slicer:
    """Makes the slices of one step."""

    def __init__(self, inputs: Inputs, recipe: RefreshRecipe, changed: Mapping[int, Rows]) -> None:
        self._inputs, self._scans, self._changed = inputs, recipe.scans, changed
        self._read = set(changed.values())

    @property
    def rows_read(self) -> int:
        return sum(each.count for each in self._read)

    def changed_keys(self, slicing: Slicing) -> Values:
        """A changed row of a scan that lacks the key is traced through the rows that it joins, or joined.

        Those are looked up only as they are now: any that are gone have changed too, and bring their own keys.
        """
        keys: list[str] = []
        joined: dict[int, list[str]] = defaultdict(list)
        for tie in reversed(slicing.ties):
            scan = tie.term.scan
            sources = [*joined[scan], *([self._changed[scan].name] if scan in self._changed else [])]
            found = [_values_in(source, tie.term.expression, tie.takes_null) for source in sources]
            if not tie.origins:
                keys += found
            elif found:
                values = self._values(found)
                for origin in tie.origins:
                    joined[origin.scan].append(self._copy(origin.scan, origin.expression, values).name)
        return self._values(keys)

    def slices(self, slicing: Slicing, keys: Values | None, *, with_old: bool) -> dict[int, Slice]:
        slices, whole = {}, self._small_enough(slicing)
        if slicing.HasField("changed_rows_of"):
            new, old = self._added_and_removed(self._changed[slicing.changed_rows_of])
            slices[slicing.changed_rows_of] = Slice(new.name, old.name, old.count)
        for tie in slicing.ties:
            values = None if tie.term.scan in whole else self._joined_values(tie, slices) if tie.origins else keys
            new = self._copy(tie.term.scan, tie.term.expression, values)
            old = self._as_it_was(tie, new, values) if with_old and tie.term.scan in self._changed else new
            slices[tie.term.scan] = Slice(new.name, old.name, old.count)
        return slices

    def _small_enough(self, slicing: Slicing) -> set[int]:
        """Returns the joined scans that are copied whole, which every step can share."""
        whole, needed = set[int](), set[int]()
        for tie in reversed(slicing.ties):
            scan = tie.term.scan
            if tie.origins and scan not in needed and scan not in self._changed and self._count(scan) <= FEW_ROWS:
                whole.add(scan)
            else:
                needed.update(origin.scan for origin in tie.origins)
        return whole

    def _count(self, scan: int) -> int:
        return self._inputs.count(Table.of(self._scans[scan].table.name))

    def _joined_values(self, tie: Tie, slices: Mapping[int, Slice]) -> Values:
        versions = ((name, each) for each in tie.origins for name in (slices[each.scan].new, slices[each.scan].old))
        return self._values(_values_in(name, origin.expression, False) for name, origin in versions)

    def _values(self, queries: Iterable[str]) -> Values:
        sql = f"SELECT DISTINCT value FROM ({' UNION ALL '.join(dict.fromkeys(queries))})"

        def find() -> Values:
            rows = self._inputs.stage(sql)
            [(known, low, high, kind, hashes)] = self._inputs.work.run(
                "SELECT count(value), min(value)::VARCHAR, max(value)::VARCHAR, typeof(min(value)), "
                f"{checksum([('value', 'VARCHAR')])} FROM {rows.name}"
            )
            is_bounded = known and kind not in _WITHOUT_BOUNDS
            bounds = tuple(f"{literal(each)}::{kind}" for each in (low, high)) if is_bounded else ()
            return Values(rows, known < rows.count, bounds, repr((rows.count, known, low, high, kind, hashes)))

        return self._inputs.space.once(None, sql, find)

    def _copy(self, scan: int, expression: str, values: Values | None) -> Rows:
        """Copies the rows that have these values, or all.

        A copy that lacks columns is made again with more, and the session's next run copies those at once.
        """
        table, wanted = Table.of(self._scans[scan].table.name), self._scans[scan].read_columns
        known, key = self._inputs.space.about(table), ("slice", values and (expression, values.fingerprint))
        columns, rows = known.get(key, ((), None))
        if not rows or not set(wanted) <= set(columns):
            usual = self._inputs.space.lasting.setdefault(("sliced columns", table, values and expression), set())
            usual.update(wanted)
            columns = tuple(each.name for each in self._scans[scan].table.columns if each.name in usual)
            everything = f"SELECT {listed(columns)} FROM {table.sql}"
            rows = self._inputs.stage(values.select(listed(columns), table.sql, expression) if values else everything)
            known[key] = columns, rows
        self._read.add(rows)
        return rows  # type: ignore[no-any-return]

    def _as_it_was(self, tie: Tie, new: Rows, values: Values | None) -> Rows:
        assert values
        scan, changes = self._scans[tie.term.scan], self._changed[tie.term.scan]
        # New keys have nothing to undo, whichever columns a step reads.
        gains = values.select(SIGN, changes.name, tie.term.expression)
        if self._inputs.gained(f"({gains})") == new.count:
            return Rows(f"(FROM {new.name} LIMIT 0)", 0)
        columns = listed(scan.read_columns)
        undone = values.select(f"{columns}, -{SIGN}", changes.name, tie.term.expression)
        signed = f"SELECT {columns}, 1 AS {SIGN} FROM {new.name} UNION ALL {undone}"
        return self._shared(_copies(f"({netted(signed, scan)})", SIGN))

    def _added_and_removed(self, signed: Rows) -> tuple[Rows, Rows]:
        sql = f"SELECT bool_and({SIGN} = 1) FROM {signed.name}"
        if self._inputs.space.once(None, sql, lambda: self._inputs.work.value(sql)):
            return signed, Rows(f"(FROM {signed.name} LIMIT 0)", 0)
        return self._shared(_copies(signed.name, SIGN)), self._shared(_copies(signed.name, f"-{SIGN}"))

    def _shared(self, sql: str) -> Rows:
        return self._inputs.space.once(None, sql, lambda: self._inputs.stage(sql))


def over(sql: str, scans: Iterable[RefreshScan], sources: Mapping[int, str], others: Mapping[str, str] = {}) -> str:
    """Gives one of a recipe's queries what it reads. A scan that has no source here reads its table."""
    tables = {name: f"FROM {source}" for name, source in others.items()}
    for number, scan in enumerate(scans):
        columns = (
            f"{'' if each.name in scan.read_columns else f'NULL::{each.type} AS '}{identifier(each.name)}"
            for each in scan.table.columns
        )
        source = sources.get(number) or Table.of(scan.table.name).sql
        tables[scan_name(number)] = f"SELECT {', '.join(columns)} FROM {source}"
    definitions = (f"{name} AS NOT MATERIALIZED ({query})" for name, query in tables.items())
    return "WITH {}\nFROM ({})".format(",\n".join(definitions), sql)


def _values_in(source: str, expression: str, takes_null: bool) -> str:
    return f"SELECT {expression} AS value FROM {source}{'' if takes_null else f' WHERE {expression} IS NOT NULL'}"


def _copies(signed: str, times: str) -> str:
    """Repeats each row as often as `times` says."""
    return f"SELECT * EXCLUDE ({SIGN}), unnest(range({times})) AS _lakemill_copy FROM {signed} WHERE {times} > 0"
