"""The lake's history: what it takes, and how to free it without harm to anyone who is reading or writing.

DuckLake holds a Postgres transaction for as long as one of its own lasts, so Postgres knows what each can still see.
"""

import contextlib
import time
from datetime import datetime
from pathlib import Path

from lakemill.v1.lake_pb2 import GetStorageResponse
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import ALIAS

SCHEDULE = "ducklake_files_scheduled_for_deletion"
# What each lake snapshot changed, and when, outlasts an early expiry. Without it every model would be rebuilt.
EXPIRED = "lakemill_expired_snapshots"

# Long enough for the look-ups that the services make all the time.
_PATIENCE_SECONDS = 3
# It holds for a row that some other open transaction may not see. Any role may read `backend_xmin`.
_UNSEEN = """age(xmin) between 0 and (
    select coalesce(max(age(backend_xmin)), -1) from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid() and usesysid is not null
)"""
_SIZES = """
select coalesce(sum(file_size_bytes) filter (where end_snapshot is null), 0)::bigint as live,
    coalesce(sum(file_size_bytes) filter (where end_snapshot is not null), 0)::bigint as past
from (
    select file_size_bytes, end_snapshot from ducklake_data_file where mapping_id is null
    union all select file_size_bytes, end_snapshot from ducklake_delete_file
) files
"""


def prepare(lake: Lake) -> None:
    if lake.metadata(f"select 1 where to_regclass('{EXPIRED}') is null"):
        lake.change_metadata(
            f"select pg_advisory_xact_lock(hashtext('{EXPIRED}')); create table if not exists {EXPIRED} "
            "(snapshot_id bigint primary key, snapshot_time timestamptz, changes_made text)"
        )


def storage(lake: Lake, folder: str) -> GetStorageResponse:
    """The lake keeps no size for a file that only waits to be removed. In a folder, the disk has it."""
    [(live, past)] = lake.metadata(_SIZES)
    for (path,) in lake.metadata(f"select path from {SCHEDULE} where path_is_relative") if folder else ():
        with contextlib.suppress(FileNotFoundError):
            past += Path(folder, path).stat().st_size
    return GetStorageResponse(live_bytes=live, history_bytes=past)


def oldest_needed(lake: Lake, retention_seconds: float) -> int:
    """Returns the lake snapshot that was the current one at the start of the retention period."""
    [(snapshot,)] = lake.metadata(
        "select coalesce(max(snapshot_id), 0) from ducklake_snapshot "
        f"where snapshot_time < now() - make_interval(secs => {retention_seconds})"
    )
    return int(snapshot)


def last_before(lake: Lake, moment: datetime) -> int:
    """A lake snapshot is dated from the start of its transaction, so a later one may have an earlier time."""
    [(snapshot,)] = lake.metadata(
        f"select coalesce(min(snapshot_id) filter (where snapshot_time >= '{moment.isoformat()}') - 1, "
        "max(snapshot_id)) from ducklake_snapshot"
    )
    return int(snapshot)


def seen_by_all(lake: Lake, snapshot: int) -> int:
    """Returns that lake snapshot, or the earlier one that an open transaction may be reading."""
    unseen = _outwait(lake, f"select snapshot_id from ducklake_snapshot where snapshot_id <= {snapshot}")
    return min(unseen) - 1 if unseen else snapshot


def expire_sql(lake: Lake, before: int, retention_seconds: float) -> list[str]:
    """It first notes what those lake snapshots changed, and forgets what is past the retention period."""
    lake.change_metadata(
        f"insert into {EXPIRED} select snapshot_id, snapshot_time, changes_made from ducklake_snapshot "
        f"join ducklake_snapshot_changes using (snapshot_id) where snapshot_id < {before} on conflict do nothing; "
        f"delete from {EXPIRED} where snapshot_time < now() - make_interval(secs => {retention_seconds})"
    )
    old = [row[0] for row in lake.metadata(f"select snapshot_id from ducklake_snapshot where snapshot_id < {before}")]
    return [f"CALL ducklake_expire_snapshots('{ALIAS}', versions => {old})"] if old else []


def release_files(lake: Lake) -> bool:
    """Makes each unused file due for removal, unless an open transaction may list it. Says whether that was all."""
    held = _outwait(lake, f"select data_file_id from {SCHEDULE} where schedule_start > 'epoch'")
    lake.change_metadata(f"update {SCHEDULE} set schedule_start = 'epoch' where not {_UNSEEN}")
    return not held


def _outwait(lake: Lake, query: str) -> list[int]:
    """Returns the values of those rows that an open transaction does not see, once it has had some time to end."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (rows := lake.metadata(f"{query} and {_UNSEEN}")) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [value for (value,) in rows]
