"""Reads the columns of the lake's tables, without the reload of its whole catalog that any commit causes."""

import threading
from collections.abc import Callable, Collection
from typing import TypeVar

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold, literal
from lakemill_common import engine
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.role_keys import RoleKeys
from lakemill_planner.render.adapter import Shape

T = TypeVar("T")

_REMEMBERED = 50_000
# A view may change with any other table, so it goes by the version of the whole schema. If any view reads files,
# whose columns may change unseen, no view's are remembered.
_STAMPS = """
select schema_name, table_name, table_uuid || ':' || (
    select max(greatest(c.begin_snapshot, c.end_snapshot)) from ducklake_column c where c.table_id = t.table_id
), false as is_view
from ducklake_table t join ducklake_schema s using (schema_id)
where t.end_snapshot is null and s.end_snapshot is null and lower(table_name) in ({names})
union all
select schema_name, view_name, view_uuid || ':' || (
    select schema_version from ducklake_snapshot order by snapshot_id desc limit 1
) || (select case when count(*) > 0 then now()::text else '' end from ducklake_view
    where end_snapshot is null and sql ~* 'read_|parquet_scan|[.](csv|tsv|parquet|json|jsonl|ndjson)'), true
from ducklake_view v join ducklake_schema s using (schema_id)
where v.end_snapshot is null and s.end_snapshot is null and lower(view_name) in ({names})
"""
_TABLES = """
select schema_name, name from (
    select schema_id, table_name as name from ducklake_table where end_snapshot is null
    union all select schema_id, view_name from ducklake_view where end_snapshot is null
) t join ducklake_schema s using (schema_id) where s.end_snapshot is null
"""


class LakeShapes:
    """Remembers tables' columns, and asks the lake's metadata whether they have changed before it uses them."""

    def __init__(self, settings: LakeSettings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._lake: Lake | None = None
        self._known: dict[Table, tuple[str, Shape | None]] = {}

    def of(self, tables: Collection[Table], *, views: bool = True) -> dict[Table, Shape | None]:
        """Leaves out what is missing. A view that no longer binds has None."""
        return self._ask(lambda lake: self._shapes(lake, tables, views), {}) if tables else {}

    def tables(self, schema: str = "") -> list[Table]:
        """Views too. Of one schema, or of all."""
        sql = _TABLES + (schema and f" and lower(schema_name) = lower({literal(schema)})")
        return self._ask(lambda lake: [Table(*names) for names in sorted(lake.metadata(sql))], [])

    def macros(self) -> set[str]:
        sql = "select macro_name from ducklake_macro where end_snapshot is null"
        return self._ask(lambda lake: {fold(name) for (name,) in lake.metadata(sql)}, set())

    def warm_up(self) -> bool:
        """Whether the lake is open."""
        return self._ask(lambda _: True, False)

    def _shapes(self, lake: Lake, tables: Collection[Table], views: bool) -> dict[Table, Shape | None]:
        names = ", ".join(f"lower({literal(name)})" for name in {table.name for table in tables})
        rows = lake.metadata(_STAMPS.format(names=names))
        found = {Table(schema, name): stamp for schema, name, stamp, is_view in rows if views or not is_view}
        stamps = {table: found[table] for table in tables if table in found}
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        changed = [table for table, stamp in stamps.items() if self._known.get(table, ("",))[0] != stamp]
        for table in changed:
            try:
                columns = lake.shapes([table]).get(table, [])
            except (duckdb.IOException, duckdb.InvalidInputException):  # A view over a file that has gone.
                columns = []
            shape = tuple((each.name, each.type) for each in columns)
            # A failure gets no stamp, and so another try: Postgres or the file may be back by the next plan.
            self._known[table] = (stamps[table], shape) if shape else ("", None)
        return {table: self._known[table][1] for table in stamps}

    def _ask(self, question: Callable[[Lake], T], without_lake: T) -> T:
        with self._lock:
            # A connection may have outlived a restart of Postgres, so a second one gets a try.
            for is_last_try in (self._lake is None, True):
                try:
                    return question(lake) if (lake := self._open()) else without_lake
                except duckdb.Error as error:
                    if self._lake:
                        self._connection = self._lake = None
                    if is_last_try:
                        cause = self.settings.redact(str(error)).partition("\n")[0]
                        raise LakemillError(Reason.UNAVAILABLE, f"the planner cannot read the lake: {cause}") from None
        return without_lake

    def _open(self) -> Lake | None:
        if not self._lake:
            self._connection = self._connection or engine.connect(self.settings)
            self._connection.execute("SET threads = 1")
            if lake := Lake.read_only(self._connection, self.settings):
                engine.confine(self._connection, self.settings)
                self._lake, self._keys = lake, RoleKeys(self._connection, self.settings)
        else:
            self._keys.renew()  # A view may read files.
        return self._lake
