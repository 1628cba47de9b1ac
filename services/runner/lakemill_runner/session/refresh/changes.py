"""Finds how a table's rows have changed: each distinct row, with how many more copies of it there are than before."""

import time
from collections.abc import Hashable, Sequence

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.refresh_pb2 import RefreshRecipe, RefreshScan, RefreshSource
from lakemill_common.changes import Cause
from lakemill_runner.session.ducklake import at_snapshot, feed
from lakemill_runner.session.refresh.inputs import SIGN, Inputs, listed
from lakemill_runner.session.refresh.limits import QUICK_SECONDS, Limits
from lakemill_runner.session.refresh.workspace import DeclinedError, Rows

# Values of these types can differ and be equal: 0.0 and -0.0, or a month and 30 days.
_LOOSELY_EQUAL = ("FLOAT", "DOUBLE", "INTERVAL", "TIME WITH TIME ZONE", "VARIANT")


class Changes:
    """The changes to one step's inputs since its table was last right. Raises DeclinedError."""

    def __init__(self, inputs: Inputs, limits: Limits) -> None:
        self._inputs, self._limits, self._space = inputs, limits, inputs.space
        # Spent on reading the feed, which all the steps of the transaction share.
        self.shared_seconds = 0.0

    def is_touched(self, table: Table) -> bool:
        source = self._inputs.sources[table]
        return source.is_written or _has_committed_changes(source)

    def is_at_hand(self, table: Table) -> bool:
        """Whether its changes cost nothing more to read."""
        source = self._inputs.sources[table]
        return source.is_written or source.created > source.since or _feed_key(source) in self._space.about(table)

    def is_worth_reading(self, table: Table) -> bool:
        """Steps that are each quicker to rebuild than its feed is to read may still gain by reading it once for all."""
        return self.is_at_hand(table) or self._inputs.sources[table].readers_seconds >= 2 * QUICK_SECONDS

    def has_other_count(self, table: Table) -> bool:
        """This is a quick way to know that it has changed in every column."""
        return not self.is_at_hand(table) and self._inputs.count_before(table) != self._inputs.count(table)

    def by_scan(self, recipe: RefreshRecipe) -> dict[int, Rows]:
        """Returns the changes to the columns that each scan reads, for the scans that have any."""
        return {number: rows for number, scan in enumerate(recipe.scans) if (rows := self._of(scan))}

    def _of(self, scan: RefreshScan) -> Rows | None:
        if not self.is_touched(table := Table.of(scan.table.name)):
            return None
        source = self._inputs.sources[table]

        def find() -> Rows:
            listed_rows = self._listed_changes(table, source, scan)
            # Where no row was deleted none cancels another, and all the scans share one list and what comes of it.
            if listed_rows and self._inputs.gained(listed_rows.name) == listed_rows.count:
                return listed_rows
            signed = f"FROM {listed_rows.name}" if listed_rows else self._compared(table, source, scan)
            return self._inputs.stage(netted(signed, scan))

        rows = self._space.once(table, ("net", source.since, *scan.read_columns), find)
        # DuckLake may date a delete from the start of its transaction, and so hide it from the feed and the past alike.
        if self._inputs.count_before(table) != self._inputs.count(table) - self._inputs.gained(rows.name):
            raise DeclinedError(f"the lake's history of {table} does not add up")
        return rows if rows.count else None

    def _compared(self, table: Table, source: RefreshSource, scan: RefreshScan) -> str:
        self._require_comparable(table)
        self._require_history(source)
        columns, before = listed(scan.read_columns), at_snapshot(table, source.since)
        if source.is_written:
            before = self._exported(before, scan)
        return f"SELECT {columns}, 1 AS {SIGN} FROM {table.sql} UNION ALL SELECT {columns}, -1 FROM {before}"

    def _listed_changes(self, table: Table, source: RefreshSource, scan: RefreshScan) -> Rows | None:
        """Returns the changes if a refresh or the lake has a list of them all. Otherwise the table is compared."""
        if source.is_written:
            return None if _has_committed_changes(source) else self._space.refreshed.get(table)
        if source.created > source.since or self._is_altered(table, source, scan.read_columns):
            return None
        return self._space.once(table, _feed_key(source), lambda: self._from_feed(table, source))

    def _exported(self, past: str, scan: RefreshScan) -> str:
        """A transaction sees its own writes even in the past of a table, so another connection reads that."""
        path = literal(str(self._space.new_file(self._inputs.work)))
        with self._inputs.work.lake.connection.cursor() as cursor:
            cursor.execute(f"COPY (SELECT {listed(scan.read_columns)} FROM {past}) TO {path} (FORMAT parquet)")
        read = (each for each in scan.table.columns if each.name in scan.read_columns)
        casts = ", ".join(f"CAST({identifier(each.name)} AS {each.type}) AS {identifier(each.name)}" for each in read)
        return f"(SELECT {casts or '*'} FROM read_parquet({path}, hive_partitioning = false))"

    def _from_feed(self, table: Table, source: RefreshSource) -> Rows | None:
        """Returns nothing if the feed is too long to be of use, or its rows do not add up."""
        started, inputs, span = time.perf_counter(), self._inputs, (table, source.changes[0], source.changes[-1])
        self._require_history(source)
        now, before = inputs.count(table), inputs.count_before(table)
        most = self._limits.changed_rows(max(now, before))
        if abs(now - before) > most:
            return None
        rows = inputs.stage(
            f"FROM (SELECT *, 1 AS {SIGN} FROM {feed.insertions(*span)} "
            f"UNION ALL SELECT *, -1 FROM {feed.deletions(*span)}) LIMIT {most + 1}"
        )
        gained = self._inputs.gained(rows.name)
        self.shared_seconds += time.perf_counter() - started
        return rows if rows.count <= most and before + gained == now else None

    def _is_altered(self, table: Table, source: RefreshSource, columns: Sequence[str]) -> bool:
        def find() -> set[str]:
            return feed.altered_columns(self._inputs.work.lake, table, source.created, source.since)

        return not self._space.once(table, ("altered", source.since), find).isdisjoint(map(fold, columns))

    def _require_history(self, source: RefreshSource) -> None:
        lake, since = self._inputs.work.lake, source.since
        if not self._space.once(None, ("readable", since), lambda: feed.is_readable(lake, since)):
            raise DeclinedError(Cause.EXPIRED.value)

    def _require_comparable(self, table: Table) -> None:
        if self._inputs.count(table) > self._limits.compared_rows(self._inputs.total_rows()):
            raise DeclinedError(f"{table} was replaced or much of it changed, and it is too large to compare")


def netted(signed: str, scan: RefreshScan) -> str:
    """Adds up the signs of the rows that are the same in the columns that the scan reads."""
    types = {column.name: column.type for column in scan.table.columns}
    columns, groups = [], []
    for name in scan.read_columns:
        is_loose = any(kind in types[name] for kind in _LOOSELY_EQUAL)
        groups += [f"signed.{identifier(name)}", *([f"signed.{identifier(name)}::VARCHAR"] * is_loose)]
        columns.append(f"first({identifier(name)}) AS {identifier(name)}" if is_loose else identifier(name))
    return (
        f"SELECT {', '.join(columns) or listed(())}, sum({SIGN})::BIGINT AS {SIGN} FROM ({signed}) AS signed "
        f"GROUP BY {', '.join(groups) or '()'} HAVING sum(signed.{SIGN}) <> 0"
    )


def _feed_key(source: RefreshSource) -> Hashable:
    """Tables that were built at different moments still share the feed, if the same commits have followed both."""
    return "feed", *source.changes


def _has_committed_changes(source: RefreshSource) -> bool:
    return bool(source.changes) or source.created > source.since
