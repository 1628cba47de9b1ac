"""The exact difference between two tables, duplicates and NULLs included."""

from collections.abc import MutableSequence

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.lake_pb2 import DiffRequest, DiffResponse, DiffSide
from lakemill_common.storage import Shape
from lakemill_runner.session import json_rows
from lakemill_runner.session.ducklake import at_snapshot
from lakemill_runner.session.unit_of_work import UnitOfWork

_MAX_SAMPLES = 1000
_NUMBERS = ("int", "integer", "decimal", "float", "double")


def diff(work: UnitOfWork, request: DiffRequest) -> DiffResponse:
    work.begin()  # One snapshot for both sides. Rolling back drops the temporary tables.
    try:
        return _Diff(work, request).run()
    finally:
        work.roll_back()


class _Diff:
    def __init__(self, work: UnitOfWork, request: DiffRequest) -> None:
        self._work = work
        self._request = request
        self._before, self._after = _rows(work, request.before), _rows(work, request.after)
        self._samples = min(request.sample_size or 5, _MAX_SAMPLES)
        self._response = DiffResponse()

    def run(self) -> DiffResponse:
        work, response = self._work, self._response
        shared = self._compare_columns()
        if missing := [name for name in self._request.key if fold(name) not in shared]:
            raise LakemillError(Reason.BAD_QUERY, f"the key column {identifier(missing[0])} is not in both tables")
        response.rows_before = work.value(f"SELECT count(*) FROM {self._before}")
        response.rows_after = work.value(f"SELECT count(*) FROM {self._after}")
        values = ", ".join(shared.values()) or "NULL AS no_shared_column"
        before, after = f"SELECT {values} FROM {self._before}", f"SELECT {values} FROM {self._after}"
        # One pass nets out the rows that both sides have; only the rest is kept.
        work.run(
            "CREATE TEMP TABLE lakemill_net AS "
            "SELECT * EXCLUDE (lakemill_side), sum(lakemill_side)::BIGINT AS lakemill_n "
            f"FROM (SELECT *, -1 AS lakemill_side FROM ({before}) UNION ALL SELECT *, 1 FROM ({after})) "
            "GROUP BY ALL HAVING lakemill_n <> 0"
        )
        self._pair_rows()
        response.identical = not (
            response.columns_added
            or response.columns_removed
            or response.columns_retyped
            or response.rows_added + response.rows_removed + response.rows_changed
        )
        return response

    def _compare_columns(self) -> dict[str, str]:
        """Gives SQL for each shared column, by folded name."""
        before, after = (
            {fold(name): (name, kind) for name, kind in self._shape(rows)} for rows in (self._before, self._after)
        )
        shared = {}
        for folded, (name, now) in after.items():
            if folded not in before:
                self._response.columns_added.add(name=name, type=str(now))
                continue
            if str(was := before.pop(folded)[1]) != str(now):
                self._response.columns_retyped.add(name=name, before=str(was), after=str(now))
            shared[folded] = f"{_comparable(identifier(name), was, now)} AS {identifier(name)}"
        for name, was in before.values():
            self._response.columns_removed.add(name=name, type=str(was))
        return shared

    def _pair_rows(self) -> None:
        """A row that left and one that came with the same key are one changed row."""
        key = ", ".join(f"{literal(name)}: {identifier(name)}" for name in self._request.key)

        def side(sign: str) -> str:
            # Without a key the two sides get different ones, so that nothing pairs.
            pairing = f"{{{key}}}" if key else literal(sign)
            return (
                f"(SELECT struct_pack(*COLUMNS(* EXCLUDE (lakemill_n, lakemill_copy))) AS lakemill_row, "
                f"{pairing} AS lakemill_key, row_number() OVER (PARTITION BY {pairing}) AS nth "
                f"FROM lakemill_net, unnest(range(abs(lakemill_n))) AS copies(lakemill_copy) WHERE lakemill_n {sign} 0)"
            )

        self._work.run(
            "CREATE TEMP TABLE lakemill_pairs AS SELECT lakemill_key AS key, gone.lakemill_row AS before, "
            f"come.lakemill_row AS after FROM {side('<')} AS gone FULL JOIN {side('>')} AS come "
            "USING (lakemill_key, nth)"
        )
        response = self._response
        response.rows_added = self._count("before IS NULL", "after", response.added_samples)
        response.rows_removed = self._count("after IS NULL", "before", response.removed_samples)
        response.rows_changed = self._count(
            "before IS NOT NULL AND after IS NOT NULL", "pair", response.changed_samples
        )

    def _count(self, condition: str, shown: str, samples: MutableSequence[str]) -> int:
        rows = f"lakemill_pairs AS pair WHERE {condition}"
        samples.extend(json_rows.samples(self._work, shown, f"{rows} ORDER BY {shown}", self._samples))
        return int(self._work.value(f"SELECT count(*) FROM {rows}"))

    def _shape(self, rows: str) -> Shape:
        try:
            return self._work.shape(f"FROM {rows}")
        except duckdb.CatalogException as error:
            raise LakemillError(Reason.NOT_FOUND, str(error).partition("\n\n")[0]) from error


def _rows(work: UnitOfWork, side: DiffSide) -> str:
    table = Table.of(side.table)
    match side.WhichOneof("past"):
        case "snapshot":
            return at_snapshot(table, side.snapshot)
        case "time":
            return f"{table.sql} AT (TIMESTAMP => {literal(side.time)}::TIMESTAMPTZ)"
    # Nothing has vetted the name, which could be that of a system view.
    if not work.lake.find([table], work.lake.current_snapshot()):
        raise LakemillError(Reason.NOT_FOUND, f"the lake has no table or view {table}")
    return table.sql


def _comparable(column: str, was: DuckDBPyType, now: DuckDBPyType) -> str:
    """A form that both types reach without loss. DuckDB's common type may round: BIGINT and DOUBLE meet in DOUBLE."""
    if str(was) == str(now):
        return column
    if all(kind.id.endswith(("int", "integer")) for kind in (was, now)):
        return f"{column}::HUGEINT"
    if all(kind.id.endswith(_NUMBERS) for kind in (was, now)):
        return rf"regexp_replace({column}::VARCHAR, '\.0*$|(\.\d*[1-9])0+$', '\1')"
    if all(kind.id.startswith(("date", "timestamp")) for kind in (was, now)):
        return rf"regexp_replace({column}::VARCHAR, '( 00:00:00)?(\+00)?$', '')"
    return f"{column}::VARCHAR"
