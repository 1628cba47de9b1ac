"""Decides what a query may reach. DuckDB's own settings leave the metadata database and the lake's files open."""

import dataclasses
import os
import posixpath
import re

from lakemill.tables import fold
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql.ast import Call

# Table functions, by what they read. Any other is refused.
PURE_FUNCTIONS = frozenset(
    {"range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree"}
    | {"pg_timezone_names", "icu_calendar_names", "duckdb_keywords", "st_drivers"}
)
FILE_FUNCTIONS = frozenset(
    {"read_csv", "read_csv_auto", "sniff_csv", "read_text", "read_blob", "glob"}
    | {"read_parquet", "parquet_scan", "parquet_metadata", "parquet_schema", "parquet_file_metadata"}
    | {"read_json", "read_json_auto", "read_json_objects", "read_json_objects_auto"}
    | {"read_ndjson", "read_ndjson_auto", "read_ndjson_objects"}
    | {"read_xlsx", "st_read", "st_readosm", "st_readshp"}
)
CATALOG_FUNCTIONS = frozenset({"duckdb_schemas", "duckdb_tables", "duckdb_views", "duckdb_columns"})
HISTORY_FUNCTIONS = frozenset(
    {"snapshots", "current_snapshot", "table_changes", "ducklake_snapshots", "ducklake_table_changes"}
)

# The formats that `st_read` may open. In others, such as VRT and WFS, a file can tell GDAL to read any path or URL.
GDAL_DRIVERS = (
    *("ESRI Shapefile", "GPKG", "FlatGeobuf", "OpenFileGDB", "MapInfo File", "GeoJSON", "GeoJSONSeq", "TopoJSON"),
    *("ESRIJSON", "KML", "GPX", "OSM", "CSV", "XLSX", "ODS"),
)

_LISTINGS = ("tables", "__show_tables_expanded")
_SYSTEM_SCHEMAS = ("information_schema", "pg_catalog")
_OPEN_SYSTEM_VIEWS = frozenset({"schemata", "tables", "views", "columns"})
# DuckDB finds these under `main` when the lake has no table of the name.
_SYSTEM_VIEW_IN_MAIN = re.compile(
    r"duckdb_(columns|constraints|databases|indexes|logs|schemas|tables|types|views)"
    r"|pragma_database_list|sqlite_(temp_)?(master|schema)"
)
_OWN_DATABASES = re.compile(r"system|temp|memory|__ducklake_metadata.*", re.DOTALL)
# `json_serialize_plan` binds the query in its argument.
_CLOSED_FUNCTION = re.compile(
    r"getenv|json_serialize_plan|write_log|nextval|get_block_size|pg_get_\w+def|(postgres|ducklake)_.*", re.DOTALL
)
_OPEN_SETTINGS = frozenset(
    {"timezone", "calendar", "threads", "memory_limit", "max_temp_directory_size", "preserve_insertion_order"}
)
_FILE_NAME = re.compile(
    r".*\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx|avro|db|ddb|duckdb)(\.gz|\.zst)?(\?.*)?", re.IGNORECASE | re.DOTALL
)
_CLIMBING = re.compile(r"(^|/)\.\.?(/|$)|\\|[^:]//|/\.[^/]*[*?[]")
# A URL's query can name another endpoint, and an escape can hide a `..`.
_DISGUISE = re.compile(r"[?#]|%(2[eEfF5]|5[cC])")
_URL = re.compile(r"[A-Za-z][\w+.-]*:/")


def refusal(what: str, hint: str = "a query may read the lake's tables and the allowed locations") -> ProjectError:
    return ProjectError("not_allowed", f"{what} is not allowed", hint)


def check_function(call: Call) -> None:
    if _CLOSED_FUNCTION.fullmatch(call.name):
        raise refusal(f"{call.name}()")
    if call.name == "current_setting" and not (call.literals and fold(call.literals[0].parts[0]) in _OPEN_SETTINGS):
        hint = f"the settings that a query may read: {', '.join(sorted(_OPEN_SETTINGS))}"
        raise refusal("reading this setting", hint)


def check_listing(name: str) -> None:
    if fold(name) not in _LISTINGS:
        raise refusal(f"SHOW {name}")


def check_cte_beside_pivot(name: str) -> None:
    """The subquery in a PIVOT's `IN (...)` sees no CTE, so there the name would mean the real thing."""
    if names_a_file((name,)) or _SYSTEM_VIEW_IN_MAIN.fullmatch(fold(name)) or fold(name).startswith("pg_"):
        raise refusal(f"a CTE named {name!r} beside a PIVOT", "rename it")


def is_own_database(name: str) -> bool:
    return _OWN_DATABASES.fullmatch(fold(name)) is not None


def is_system_view(parts: tuple[str, ...]) -> bool:
    """True for those that list tables and columns. Refuses the others, and DuckDB's own databases."""
    *qualifiers, name = map(fold, parts)
    schema = qualifiers[-1] if qualifiers else "main"
    if qualifiers and is_own_database(qualifiers[0]):
        raise refusal(f"the database {parts[0]}")
    if schema in _SYSTEM_SCHEMAS:
        is_open = schema == "information_schema" and name in _OPEN_SYSTEM_VIEWS
    elif schema == "main" and _SYSTEM_VIEW_IN_MAIN.fullmatch(name):
        is_open = name in CATALOG_FUNCTIONS
    else:
        return False
    if not is_open:
        raise refusal(f"the system view {'.'.join(parts)}")
    return True


def names_a_file(parts: tuple[str, ...]) -> bool:
    """DuckDB joins the parts of a name that is no table with dots, and reads the file of that name."""
    joined = ".".join(parts)
    if len(parts) > 1 and "/" in parts[0]:
        return True
    return (len(parts) == 1 or "/" in joined) and _FILE_NAME.fullmatch(joined) is not None


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def open_path(path: str, folder: str, settings: LakeSettings) -> str:
    """The path as a step names it: absolute, so that a view over it works from any directory."""
    # GDAL, which the spatial extension reads with, takes such a path for a URL or an archive.
    if path.startswith("/vsi"):
        raise refusal(f"the path {path!r}", "name a file")
    if settings.local_files and not is_url(path):
        path = path if path.startswith("~") else posixpath.join(folder, path.removeprefix("./"))
        if _real(path).startswith(_real(settings.data) + "/"):
            raise refusal("reading the lake's own files", "read its tables instead")
        return path
    if _CLIMBING.search(path) or (is_url(path) and _DISGUISE.search(path)):
        raise refusal(f"the path {path!r}", "write it in full, without `..`, escapes or a query")
    # A pattern may match anything that starts with its fixed part.
    fixed = re.split(r"[*?[{]", path, maxsplit=1)[0]
    real, data = _real(fixed) + "/" * fixed.endswith("/"), _real(settings.data) + "/"
    places = [_real(place) for place in settings.allowed_locations] if is_url(path) or path.startswith("/") else []
    if not any(real.startswith(place.rstrip("/") + "/") or (real == place and fixed == path) for place in places):
        hint = "load the file into the lake, or have it listed in LAKEMILL_ALLOWED_LOCATIONS"
        raise refusal(f"reading {path!r}", hint)
    if real.startswith(data) or data.startswith(real):
        raise refusal(f"the path {path!r}, which reaches the lake's own files,", "read its tables instead")
    return path


def export_path(path: str, folder: str, settings: LakeSettings) -> str:
    """Checks where an export goes, as `open_path` checks what a query reads."""
    hint = "have a folder or an s3:// prefix listed in LAKEMILL_EXPORT_LOCATIONS, and write the path in full"
    try:
        opened = open_path(path, folder, dataclasses.replace(settings, allowed_locations=settings.export_locations))
    except ProjectError:
        opened = ""
    if not opened or (is_url(opened) and not opened.startswith("s3://")):
        raise refusal(
            f"exporting to {path!r}", "choose another place" if settings.local_files and not is_url(path) else hint
        )
    real, data = (_real(os.path.expanduser(each)).rstrip("/") + "/" for each in (opened, settings.data))  # noqa: PTH111
    if data.startswith(real) or real.startswith(data):
        raise refusal(f"exporting to {path!r}, which reaches the lake's own files,", "choose another place")
    return opened


def _real(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.realpath(path)
