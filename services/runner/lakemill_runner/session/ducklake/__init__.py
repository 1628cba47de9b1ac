"""All that the runner knows of DuckLake's functions and metadata tables."""

import base64
import json
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path

import duckdb

from lakemill.tables import RESERVED_PREFIX, Table, identifier, literal
from lakemill.v1.session_pb2 import LakeObject, LakeState
from lakemill.v1.workers_pb2 import Commit
from lakemill_common.lake import Lake, attach
from lakemill_common.lake_settings import ALIAS, LakeSettings, httpfs_sql
from lakemill_runner.faults import refusal
from lakemill_runner.session.ducklake.history import EXPIRED
from lakemill_runner.session.ducklake.preparing import prepare

_AUTHOR = "lakemill"
_FROZEN_SECONDS = 5
_CHANGE = re.compile(r"([a-z_]+):(\d+)")
# These leave rows as they are. A kind that is not listed counts as a change, so a new one cannot cause a wrong skip.
# Comments are "altered" too, so changed columns are found in `ducklake_column` instead.
_HARMLESS = {"merge_adjacent", "rewrite_delete", "compacted_table", "inline_flush", "altered_table", "altered_view"}


class WritableLake(Lake):
    """A session's connection to the lake, which commits and reads the lake's history."""

    # Where its files are. It is empty for a lake on S3.
    folder = ""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        super().__init__(connection)
        # The folders of the files that the open transaction has taken over from another engine.
        self.adopted_folders: list[str] = []

    @classmethod
    def open(cls, connection: duckdb.DuckDBPyConnection, settings: LakeSettings) -> "WritableLake":
        """Creates the lake if need be."""
        attach(connection, settings, *(["AUTOMATIC_MIGRATION true"] if settings.may_migrate else []))
        # Writers of different tables race for the next snapshot id. The default gives up after 10 tries.
        connection.execute(
            "SET ducklake_max_retry_count = 60; SET ducklake_retry_wait_ms = 20; SET ducklake_retry_backoff = 1.07"
        )
        lake = cls(connection)
        lake.folder = "" if "://" in settings.data else settings.data
        if lake.folder and not Path(lake.folder).is_dir():
            if lake.metadata("select 1 from ducklake_data_file limit 1"):
                raise refusal(f"the lake's files are in {settings.data}, which this runner does not have: mount it")
            Path(settings.data).mkdir(parents=True, exist_ok=True)
        # DuckDB's own cipher only reads. The one that writes comes with httpfs.
        if lake.metadata("select 1 from ducklake_metadata where key = 'encrypted' and value = 'true'"):
            connection.execute(";".join(httpfs_sql()))
        prepare(lake)
        return lake

    def current_snapshot(self) -> int:
        """In a transaction this pins the snapshot, which BEGIN alone does not."""
        return self._number(f"FROM system.main.ducklake_current_snapshot('{ALIAS}')")

    def load_schema(self) -> None:
        """DuckLake loads every table's definition at the first bare name after any has changed. This does it now."""
        self.connection.execute("FROM range(0)").fetchall()

    def commit(self, commit: Commit) -> int:
        """Commits the open transaction so that `commits` finds it again, and gives its snapshot."""
        info = {"slot": commit.slot, "run": commit.run_id, "attempt": commit.attempt, "steps": list(commit.steps)}
        # DuckLake moves this text once for each quote in its batch of metadata, so every byte of it costs.
        info["record"] = base64.b64encode(zlib.compress(commit.SerializeToString())).decode()
        message, extra_info = literal(f"run {commit.run_id}"), literal(json.dumps(info))
        self.connection.execute(f"CALL {ALIAS}.set_commit_message('{_AUTHOR}', {message}, extra_info => {extra_info})")
        self.connection.execute("COMMIT")
        return self._number(f"FROM system.main.ducklake_last_committed_snapshot('{ALIAS}')")

    def commits(self, slot: str, after: int) -> list[Commit]:
        start = json.dumps({"slot": slot})[:-1]
        rows = self.metadata(
            "select snapshot_id, commit_extra_info from ducklake_snapshot_changes "
            f"where snapshot_id > {after} and author = '{_AUTHOR}' "
            f"and starts_with(commit_extra_info, {literal(start)}) order by snapshot_id"
        )
        return [_recorded(snapshot, info) for snapshot, info in rows]

    def end_frozen_commits(self) -> None:
        """A client that froze halfway through a commit holds the next snapshot id, and every writer would wait."""
        while self.metadata(
            f"""
            select case when now() - state_change > interval '{_FROZEN_SECONDS}s' then pg_terminate_backend(pid) end
            from pg_stat_activity join pg_locks using (pid)
            where relation = 'ducklake_snapshot'::regclass and mode = 'RowExclusiveLock'
            and datname = current_database() and state = 'idle in transaction'
            and now() - state_change > interval '0.5s'
            """
        ):
            time.sleep(0.2)

    def state(self, snapshot: int, changes_after: int | None = None, only: str = "true") -> LakeState:
        """The tables and views at a snapshot, and what changed them."""
        after = snapshot if changes_after is None else min(changes_after, snapshot)
        state = LakeState(snapshot=snapshot, complete_after=after, readable_after=after - 1)
        changes = self._changes(state, after) if after < snapshot else {}
        rows = self.metadata(
            f"""
            select s.schema_name, o.name, o.is_view, o.id, o.begin_snapshot,
                coalesce(z.file_size_bytes, 0) as bytes, coalesce(z.record_count, 0) as rows
            from (
                select schema_id, table_name as name, false as is_view, table_id as id, begin_snapshot
                from ducklake_table t where {alive("t", snapshot)}
                union all
                select schema_id, view_name, true, view_id, begin_snapshot
                from ducklake_view v where {alive("v", snapshot)}
            ) o
            join ducklake_schema s on s.schema_id = o.schema_id and {alive("s", snapshot)}
            left join ducklake_table_stats z on z.table_id = o.id
            where {only}
            """
        )
        for schema_name, name, is_view, object_id, created, size, count in rows:
            touched = sorted(changes.get(object_id, ()))
            state.objects.add(
                schema=schema_name, name=name, is_view=is_view, created=created, changes=touched, bytes=size, rows=count
            )
        return state

    def own_tables(self, snapshot: int) -> Sequence[LakeObject]:
        return self.state(snapshot, only=f"s.schema_name = '{RESERVED_PREFIX}'").objects

    def find(
        self, tables: Collection[Table], snapshot: int, changes_after: int | None = None
    ) -> dict[Table, LakeObject]:
        names = ", ".join(f"lower({literal(table.name)})" for table in tables)
        named = self.state(snapshot, changes_after, f"lower(o.name) in ({names})").objects
        return {table: each for each in named if (table := Table(each.schema, each.name)) in tables}

    def view_sql(self, view: LakeObject, snapshot: int) -> str:
        """What follows the name in CREATE VIEW."""
        [(sql, aliases)] = self.metadata(
            f"select sql, column_aliases from ducklake_view o {named(view, 'view', snapshot)}"
        )
        return f"{f'({aliases}) ' if aliases else ''}AS {sql.replace('{DUCKLAKE_CATALOG}', ALIAS)}"

    def comments(self, of: LakeObject, snapshot: int) -> tuple[str, dict[str, str]]:
        """The comment of a table or view at a snapshot, and those of its columns."""
        kind = "view" if of.is_view else "table"
        chosen = f"(select {kind}_id from ducklake_{kind} o {named(of, kind, snapshot)})"
        is_comment = f"g.key = 'comment' and g.value is not null and {alive('g', snapshot)}"
        own = self.metadata(f"select g.value from ducklake_tag g where g.object_id = {chosen} and {is_comment}")
        columns = self.metadata(
            "select c.column_name, g.value from ducklake_column_tag g join ducklake_column c "
            f"using (table_id, column_id) where table_id = {chosen} and {is_comment} and {alive('c', snapshot)}"
        )
        return own[0][0] if own else "", dict(columns)

    def last_written(self, table: Table) -> datetime | None:
        """When rows last arrived or changed. If that snapshot has expired: the oldest time that is still known."""
        found = self.find([table], self.current_snapshot(), changes_after=0).get(table)
        if not found or found.is_view:
            return None
        last = max([found.created, *found.changes])
        known = " union all ".join(
            f"select snapshot_time from {each} where snapshot_id >= {last}" for each in ("ducklake_snapshot", EXPIRED)
        )
        [(written,)] = self.metadata(f"select min(snapshot_time) from ({known}) known")
        return written  # type: ignore[no-any-return]

    def _changes(self, state: LakeState, after: int) -> dict[int, set[int]]:
        """Also tells the state how far back they are known, and how far back the lake can be read."""
        span = f"between {after + 1} and {state.snapshot}"
        rows = self.metadata(
            "select snapshot_id, changes_made, true as is_readable from ducklake_snapshot_changes "
            f"where snapshot_id between {after} and {state.snapshot} "
            f"union all select snapshot_id, changes_made, false from {EXPIRED} where snapshot_id {span}"
        )
        log = {at: made for at, made, _ in rows if at > after}
        state.complete_after = _last_gap(log, state.snapshot)
        state.readable_after = _last_gap({at for at, _, is_readable in rows if is_readable}, state.snapshot)
        changes: dict[int, set[int]] = defaultdict(set)
        altered = set()
        for at, made in log.items():
            for kind, table_id in _CHANGE.findall(made or ""):
                if kind not in _HARMLESS:
                    changes[int(table_id)].add(at)
                elif kind == "altered_table":
                    altered.add(table_id)
        if altered:
            for table_id, at in self.metadata(
                "select distinct table_id, at from ducklake_column, unnest(array[begin_snapshot, end_snapshot]) at "
                f"where table_id in ({', '.join(altered)}) and at {span}"
            ):
                changes[table_id].add(at)
        return changes

    def _number(self, query: str) -> int:
        [(number,)] = self.connection.execute(query).fetchall()
        return int(number)


def at_snapshot(table: Table, snapshot: int) -> str:
    return f"{identifier(ALIAS)}.{table.sql} AT (VERSION => {snapshot})"


def _last_gap(snapshots: Collection[int], newest: int) -> int:
    while newest in snapshots:
        newest -= 1
    return newest


def _recorded(snapshot: int, extra_info: str) -> Commit:
    commit = Commit.FromString(zlib.decompress(base64.b64decode(json.loads(extra_info)["record"])))
    commit.snapshot = snapshot
    return commit


def alive(row: str, snapshot: int) -> str:
    """Returns the condition that a row of the metadata, with this alias, held at a lake snapshot."""
    return f"{row}.begin_snapshot <= {snapshot} and coalesce({row}.end_snapshot > {snapshot}, true)"


def named(of: LakeObject, kind: str, snapshot: int) -> str:
    return (
        f"join ducklake_schema s using (schema_id) where s.schema_name = {literal(of.schema)} "
        f"and o.{kind}_name = {literal(of.name)} and {alive('o', snapshot)} and {alive('s', snapshot)}"
    )
