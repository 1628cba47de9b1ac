"""Keeps a state for each of a query's aggregates, adds changes to it, and makes the table from it."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from lakemill.tables import Table, literal
from lakemill.v1 import refresh_pb2 as pb
from lakemill_common.refreshing import state_name
from lakemill_runner.names import STATE_PREFIX, state_table
from lakemill_runner.session.ducklake.table_files import files_as_written
from lakemill_runner.session.kinds.table import create
from lakemill_runner.session.refresh.limits import FEW_ROWS
from lakemill_runner.session.refresh.slices import Slicer, over
from lakemill_runner.session.refresh.table_refresh import TableRefresh, with_names
from lakemill_runner.session.refresh.workspace import DeclinedError, Rows
from lakemill_runner.session.unit_of_work import in_order

# In the query that adds up a state, each row says which of these it comes from.
_SIDE = "_lakemill_side"
_STORED, _NEW, _OLD = 0, 1, -1


class State(NamedTuple):
    """The state of one fold, in a temporary table or a query of one."""

    rows: Rows
    checksum: str
    # The lake holds it as it is.
    is_stored: bool = False


def build(refresh: TableRefresh, number: int) -> None:
    """Builds the table in full by way of its states, and keeps those if they are small. Raises DeclinedError."""
    recipe, folding, shape = refresh.recipe, refresh.recipe.foldings[number], refresh.work.shape(refresh.run.step.sql)
    if [str(kind) for _, kind in shape] != [column.type for column in recipe.columns]:
        raise DeclinedError("its columns are not those that were planned")
    states = [
        _state(refresh, fold, refresh.inputs.stage(over(fold.sql, recipe.scans, {})).name) for fold in folding.folds
    ]
    _write_table(refresh, folding, states, [name for name, _ in shape])
    if _are_small(refresh, folding, states):
        _keep(refresh, number, states)


def fold(refresh: TableRefresh, slicer: Slicer, changed: Collection[int]) -> bool:
    """Says whether it replaced the table. Raises DeclinedError."""
    record, work = refresh.task.record, refresh.work
    folding, states = refresh.recipe.foldings[record.folding], []
    for number, (each, recorded) in enumerate(zip(folding.folds, record.states, strict=True)):
        state = _stored(refresh, each, state_table(refresh.target, number), recorded)
        if beneath := [scan for scan in changed if scan in each.scans]:
            state = _added_up(refresh, each, state, list(_partial_results(refresh, slicer, each, beneath)))
        states.append(state)
    is_folded = {scan for each in folding.folds for scan in each.scans}.issuperset(changed)
    replaces = not is_folded or not all(state.is_stored for state in states)
    if replaces:
        work.outcome.refresh.rows_deleted = record.folded_rows
        _write_table(refresh, folding, states, [name for name, _ in work.columns_of(refresh.target)])
    else:
        work.outcome.refresh_record.folded_rows = record.folded_rows
    if _are_small(refresh, folding, states):
        _keep(refresh, record.folding, states)
    work.outcome.refresh.way = pb.REFRESH_WAY_FOLD
    return replaces


def _stored(refresh: TableRefresh, fold: pb.Fold, table: Table, recorded: str) -> State:
    is_there = any(Table(each.schema, each.name) == table for each in refresh.run.request.states)
    if is_there and [name for name, _ in refresh.work.columns_of(table)] == [each.name for each in fold.columns]:
        typed = ", ".join(f"CAST({each.name} AS {each.type}) AS {each.name}" for each in fold.columns)
        rows = f"SELECT {typed} FROM {_rows_of_state(refresh, table)}"
        state = _state(refresh, fold, refresh.inputs.stage(rows).name if _is_large(recorded) else f"({rows})")
        if state.checksum == recorded:
            return state._replace(is_stored=True)
    raise DeclinedError(f"its state in {table} changed outside the project")


def _rows_of_state(refresh: TableRefresh, table: Table) -> str:
    find = functools.partial(files_as_written, refresh.work.lake, table.schema, STATE_PREFIX, refresh.inputs.snapshot)
    files = ", ".join(map(literal, refresh.inputs.space.once(None, "state files", find).get(table.name, ())))
    return f"read_parquet([{files}], hive_partitioning = false)" if files else table.sql


def _partial_results(refresh: TableRefresh, slicer: Slicer, fold: pb.Fold, changed: list[int]) -> Iterator[str]:
    """Yields a query for what the changed slices give now, and one for what they gave."""
    scans, groups = refresh.recipe.scans, _groups(fold)
    for part in fold.parts:
        slicing = refresh.slicing(part.slicings, fold.scans, changed)
        keys = None if slicing.HasField("changed_rows_of") else refresh.changed_keys(slicer, slicing)
        slices, columns = slicer.slices(slicing, keys, with_old=True), ", ".join([*groups, *part.columns])
        new, old = ({scan: getattr(each, version) for scan, each in slices.items()} for version in ("new", "old"))
        yield f"SELECT {columns}, {_NEW} AS {_SIDE} FROM ({over(fold.sql, scans, new)})"
        # Every row beneath the aggregate comes from a row of one of these.
        roots = [tie.term.scan for tie in slicing.ties if not tie.origins] or [slicing.changed_rows_of]
        if any(slices[scan].old_count for scan in roots):
            if any(refresh.work.run(f"{over(check, scans, old)} LIMIT 1") for check in fold.tie_checks):
                raise DeclinedError("a window beneath its aggregate has rows that its ORDER BY does not tell apart")
            yield f"SELECT {columns}, {_OLD} AS {_SIDE} FROM ({over(fold.sql, scans, old)})"


def _added_up(refresh: TableRefresh, fold: pb.Fold, stored: State, partial_results: list[str]) -> State:
    """Returns `stored` itself if no group has changed."""
    work, table, changes = refresh.work, stored.rows.name, "\nUNION ALL BY NAME ".join(partial_results)
    if not _is_large(stored.checksum):
        before, rows = table, _regrouped(refresh, fold, table, changes)
        state = _state(refresh, fold, rows)
    else:
        # Only the groups that changed are added up again, and take their place in the temporary table.
        changes = refresh.inputs.stage(changes).name
        same = " AND ".join(f"stored.{name} IS NOT DISTINCT FROM changed.{name}" for name in _groups(fold))
        touched = refresh.inputs.stage(
            f"SELECT stored.*, stored.rowid AS place FROM {table} AS stored SEMI JOIN {changes} AS changed ON {same}"
        )
        before = f"(SELECT * EXCLUDE (place) FROM {touched.name})"
        rows = _regrouped(refresh, fold, before, f"FROM {changes}")
        work.write(f"DELETE FROM {table} WHERE rowid IN (SELECT place FROM {touched.name})")
        work.write(f"INSERT INTO {table} FROM {rows}")
        state = _state(refresh, fold, table)
    if state.checksum != stored.checksum:
        return state
    # DuckDB's hash is too weak to prove that by itself: a sum of -1 has the hash of 0.
    return state if work.run(f"FROM {rows} EXCEPT FROM {before} LIMIT 1") else stored


def _regrouped(refresh: TableRefresh, fold: pb.Fold, stored: str, changes: str) -> str:
    """Adds the query `changes` to some stored groups. Those, like what it returns, can follow FROM."""
    [count], groups = (each.name for each in fold.columns if each.role == pb.STATE_ROLE_ROWS), _groups(fold)
    # How many of a group's stored rows lie outside the slices.
    kept = f"coalesce(sum(CASE {_SIDE} WHEN {_STORED} THEN {count} WHEN {_OLD} THEN -{count} END), 0)"
    values, doubts = [], [f"{kept} < 0"]
    for column in fold.columns:
        value, doubt = _combined(column, kept)
        values.append(f"CAST({value} AS {column.type}) AS new{column.name}")
        doubts += [f"({kept} > 0 AND {doubt})"] * bool(doubt)
    added = refresh.inputs.stage(
        f"SELECT {', '.join(values)}, {' OR '.join(doubts)} AS is_lost FROM (\n"
        f"SELECT *, {_STORED} AS {_SIDE} FROM {stored}\nUNION ALL BY NAME {changes}\n"
        f") GROUP BY {', '.join(groups) or '()'}"
    )
    if refresh.work.run(f"SELECT 1 FROM {added.name} WHERE is_lost LIMIT 1"):
        raise DeclinedError("a group lost its least or greatest value, or a part of a floating-point sum")
    # An aggregate with no GROUP BY has its row even when it has nothing to aggregate.
    columns = ", ".join(f"new{each.name} AS {each.name}" for each in fold.columns)
    return f"(SELECT {columns} FROM {added.name} WHERE new{count} > 0 OR {not groups})"


def _groups(fold: pb.Fold) -> list[str]:
    return [each.name for each in fold.columns if each.role == pb.STATE_ROLE_GROUP]


def _combined(column: pb.StateColumn, kept: str) -> tuple[str, str]:
    """Returns a column's new value, and the condition under which that cannot be known without the other rows."""
    name = column.name
    if column.role == pb.STATE_ROLE_GROUP:
        return name, ""
    if column.role in (pb.STATE_ROLE_ROWS, pb.STATE_ROLE_SUM):
        return f"sum(CASE {_SIDE} WHEN {_OLD} THEN -{name} ELSE {name} END)", ""
    function = {pb.STATE_ROLE_FLOAT_SUM: "sum", pb.STATE_ROLE_MIN: "min", pb.STATE_ROLE_MAX: "max"}[column.role]
    stored, new, old = (f"{function}({name}) FILTER ({_SIDE} = {side})" for side in (_STORED, _NEW, _OLD))
    value = f"CASE WHEN {kept} = 0 THEN {new} ELSE {function}({name}) FILTER ({_SIDE} <> {_OLD}) END"
    # Subtracting is not exact: 1e18 + 1 - 1e18 is 0, and an infinity never leaves.
    if column.role == pb.STATE_ROLE_FLOAT_SUM:
        return value, f"{old} IS NOT NULL"
    reaches = "<=" if column.role == pb.STATE_ROLE_MIN else ">="
    return value, f"{old} {reaches} {stored} AND NOT coalesce({new} {reaches} {old}, false)"


def _state(refresh: TableRefresh, fold: pb.Fold, rows: str) -> State:
    """Its checksum only tells a state from another, so it does without the five times slower one of `checksums`."""
    total = f"sum(hash(hash({', '.join(each.name for each in fold.columns)})))"
    beyond = " OR ".join(fold.limits) or "false"
    [(count, hashes, is_inexact)] = refresh.work.run(f"SELECT count(*), {total}, bool_or({beyond}) FROM {rows}")
    if is_inexact:
        raise DeclinedError("a sum is too large for its average to be computed exactly from it")
    return State(Rows(rows, count), f"{count}:{hashes}")


def _is_large(checksum: str) -> bool:
    """Tells whether a state has so many groups that it is copied to a temporary table, and changed there."""
    count, _ = checksum.split(":")
    return int(count) > FEW_ROWS


def _write_table(refresh: TableRefresh, folding: pb.Folding, states: Sequence[State], names: Sequence[str]) -> None:
    sources = {state_name(number): state.rows.name for number, state in enumerate(states)}
    sql, outcome = with_names(over(folding.sql, refresh.recipe.scans, {}, sources), names), refresh.work.outcome
    sql = in_order(sql) if refresh.run.step.stores_in_order else sql
    outcome.rows = create(refresh.run, refresh.target, sql, refresh.run.targets[refresh.target])
    outcome.refresh_record.folded_rows = outcome.rows
    outcome.wrote = outcome.full = True


def _are_small(refresh: TableRefresh, folding: pb.Folding, states: Sequence[State]) -> bool:
    most = (refresh.limits.state_rows(refresh.chooser.rows(each.scans)) for each in folding.folds)
    return all(state.rows.count <= limit for state, limit in zip(states, most, strict=True))


def _keep(refresh: TableRefresh, folding: int, states: Sequence[State]) -> None:
    work = refresh.work
    for number, state in enumerate(states):
        if not state.is_stored:
            work.create_table(table := state_table(refresh.target, number), f"FROM {state.rows.name}")
            work.note_columns(work.columns_of(table))
            work.outcome.annotated = True
    work.outcome.refresh_record.folding = folding
    work.outcome.refresh_record.states.extend(state.checksum for state in states)
