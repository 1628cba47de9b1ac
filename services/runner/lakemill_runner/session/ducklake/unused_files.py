"""Removes the files that this lake wrote and no longer needs, and no others.

DuckLake's own clean-up would also delete a user's Parquet files under the data path, those of a second lake there, and
the originals that `ducklake_add_data_files` registered.
"""

import posixpath
import re
from collections.abc import Collection, Sequence

from lakemill.tables import identifier, literal
from lakemill.v1.workers_pb2 import Upkeep
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import ALIAS
from lakemill_runner.session.ducklake.adopted_files import IN_OWN_FOLDER, OWN_FOLDERS
from lakemill_runner.session.ducklake.history import SCHEDULE

# The name holds a version 7 UUID, which starts with the millisecond in which the file was created.
_DUCKLAKE_FILE = re.compile(r".*/ducklake-([0-9a-f]{8})-([0-9a-f]{4})-7[-0-9a-f]{21}(-delete)?\.(parquet|puffin)")
# The schedule wants an id for each file, and an orphan has none.
_ORPHAN_ID = 2**62


def remove(lake: Lake, age_seconds: float, run_times: Sequence[Upkeep.Period]) -> int:
    """Returns how many files went. A younger one may belong to an open transaction, which would still commit."""
    old = f"now() - to_milliseconds({int(age_seconds * 1000)})"
    older = f"older_than => {old}"
    [(data_path,)] = lake.metadata("select value from ducklake_metadata where key = 'data_path'")
    schedule = lake.metadata(f"select path, path_is_relative from {SCHEDULE}")
    scheduled = {path: data_path + path if is_relative else path for path, is_relative in schedule}
    unlisted = lake.connection.execute(f"CALL ducklake_delete_orphaned_files('{ALIAS}', {older}, dry_run => true)")
    orphans = _left_by_runs(lake, [path for (path,) in unlisted.fetchall()], data_path, run_times)
    orphans += _in_own_folders(lake, data_path, old, run_times).difference(scheduled.values())
    in_use = _listed_by_any_lake(lake, [*scheduled, *orphans])
    for stored, path in scheduled.items():
        is_ours = path.startswith(data_path) and (_DUCKLAKE_FILE.fullmatch(path) or re.search(IN_OWN_FOLDER, path))
        if not is_ours or posixpath.basename(path) in in_use:
            lake.change_metadata(f"delete from {SCHEDULE} where path = {literal(stored)}")
    if ours := [path for path in orphans if posixpath.basename(path) not in in_use]:
        rows = (f"({_ORPHAN_ID}, {literal(path)}, false, 'epoch')" for path in ours)
        lake.change_metadata(f"insert into {SCHEDULE} values {', '.join(rows)}")
    return len(lake.connection.execute(f"CALL ducklake_cleanup_old_files('{ALIAS}', {older})").fetchall())


def never_committed(lake: Lake, paths: Collection[str], since_ms: int) -> list[str]:
    """Returns those of the files that DuckLake has created since then, and that no table lists."""
    new = [path for path in paths if _created_ms(path) >= since_ms]
    listed = _listed_by_any_lake(lake, new) if new else set()
    return [path for path in new if posixpath.basename(path) not in listed]


def _created_ms(path: str) -> int:
    """It is -1 for a file that DuckLake has not named."""
    return int(name[1] + name[2], 16) if (name := _DUCKLAKE_FILE.fullmatch(path)) else -1


def _left_by_runs(lake: Lake, paths: list[str], data_path: str, run_times: Sequence[Upkeep.Period]) -> list[str]:
    """No list has the files of an interrupted run. They are told by their names, their folders and their times."""
    rows = lake.metadata("select s.path || t.path from ducklake_table t join ducklake_schema s using (schema_id)")
    folders = tuple({data_path + folder for (folder,) in rows})
    return [path for path in paths if path.startswith(folders) and _is_during(_created_ms(path), run_times)]


def _in_own_folders(lake: Lake, data_path: str, old: str, run_times: Sequence[Upkeep.Period]) -> set[str]:
    """Returns the old files, in use or not, in the folders that runs have given to another engine."""
    files = f"SELECT filename FROM read_blob({literal(data_path + OWN_FOLDERS)}) WHERE last_modified < {old}"
    paths = (path for (path,) in lake.connection.execute(files).fetchall())
    return {path for path in paths if (at := re.search(IN_OWN_FOLDER, path)) and _is_during(int(at[1]), run_times)}


def _is_during(millisecond: int, periods: Sequence[Upkeep.Period]) -> bool:
    return any(each.start.ToMilliseconds() <= millisecond <= each.end.ToMilliseconds() for each in periods)


def _listed_by_any_lake(lake: Lake, paths: Collection[str]) -> set[str]:
    """Returns those of the files' names that a table has, in this lake or in another of the same Postgres database."""
    names = ", ".join(literal(posixpath.basename(path)) for path in paths)
    lists = lake.metadata(
        "select table_schema::text, table_name::text from information_schema.tables "
        "where table_name in ('ducklake_data_file', 'ducklake_delete_file')"
    )
    listed = " union all ".join(f"select path from {identifier(schema)}.{identifier(name)}" for schema, name in lists)
    query = f"select substring(path from '[^/]*$') from ({listed}) f intersect select unnest(array[{names}]::text[])"
    return {name for (name,) in lake.metadata(query)}
