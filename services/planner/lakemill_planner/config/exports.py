"""This module reads the field `export`: a path, a mapping with `to` and options, or a list of those."""

import re
from typing import Any

from lakemill.exports import FILE_FORMATS, ending_of
from lakemill_common.credentials import passwords_in
from lakemill_planner.config import values
from lakemill_planner.problems import BadValueError, did_you_mean

DUCKDB, POSTGRES = "duckdb", "postgres"
FORMATS = (*FILE_FORMATS, DUCKDB, POSTGRES)

_OF_FOLDERS = {
    "partition_by": values.columns,
    "filename_pattern": values.name,
    **dict.fromkeys(("per_thread_output", "write_partition_columns", "overwrite", "overwrite_or_ignore"), values.flag),
}
_OF_DATES = dict.fromkeys(("dateformat", "date_format", "timestampformat", "timestamp_format"), values.name)
_OF_CSV = {
    **_OF_FOLDERS,
    **_OF_DATES,
    **dict.fromkeys(("delimiter", "delim", "sep", "quote", "escape", "null", "nullstr", "new_line"), values.text),
    "compression": values.one_of("none", "gzip", "zstd"),
    "header": values.flag,
    "force_quote": values.columns,
}
_CODEC = values.one_of("uncompressed", "snappy", "gzip", "zstd", "brotli", "lz4", "lz4_raw")
# What each format takes beside `to` and `format`. But for `sheet` and `table`, these are options of DuckDB's COPY.
_OPTIONS: dict[str, dict[str, values.Reader]] = {
    "parquet": {
        **_OF_FOLDERS,
        **dict.fromkeys(("compression", "codec"), _CODEC),
        **dict.fromkeys(("compression_level", "row_group_size"), values.count),
        "parquet_version": values.one_of("v1", "v2"),
    },
    **dict.fromkeys(("csv", "tsv"), _OF_CSV),
    **{name: {} for name in ("json", "jsonl", "ndjson")},
    "xlsx": {"sheet": values.name},
    **{name: {"table": values.name} for name in (DUCKDB, POSTGRES)},
}
# dbt's `external` has DuckDB itself write JSON.
DUCKDB_JSON = {**_OF_FOLDERS, **_OF_DATES, "compression": _OF_CSV["compression"], "array": values.flag}


def read(value: Any) -> list[dict[str, Any]]:
    return [entry(each if isinstance(each, dict) else {"to": each}) for each in _listed(value)]


def entry(written: dict[str, Any], options: dict[str, values.Reader] | None = None) -> dict[str, Any]:
    """Returns one export with its values checked and its `format` filled in. `options` replace its format's."""
    if not written.get("to"):
        raise BadValueError("names no target", "write a path such as 'out/mrr.xlsx', or a mapping with `to`")
    to = values.name(written["to"])
    if passwords_in(to):
        hint = "it would be stored with each version: put it in ~/.pgpass or PGPASSWORD where the runner runs"
        raise BadValueError("holds a password", hint)
    if not (kind := values.one_of(*FORMATS)(written["format"]) if written.get("format") else _format_of(to)):
        raise BadValueError(f"cannot tell a format from {to!r}", f"set `format` to one of {', '.join(FORMATS)}")
    if (kind == POSTGRES) != (_format_of(to) == POSTGRES):
        raise BadValueError(f"cannot write {kind} to {to!r}", "name Postgres by a URL: postgresql://user@host/database")
    known, checked = options or _OPTIONS[kind], {"to": to, "format": kind}
    for key in (key for key in written if key not in checked):
        if key not in known:
            hint = did_you_mean(str(key), known, f"it takes {', '.join(known) or 'none'}")
            raise BadValueError(f"to {kind} has no option `{key}`", hint)
        try:
            checked[key] = known[key](written[key])
        except ValueError as error:
            raise BadValueError(f"option `{key}` {error}", getattr(error, "hint", "")) from None
    return checked


def is_meant(value: Any) -> bool:
    """Whether the value looks like this field's, and not like a dbt project's own setting of the same name."""
    first = next(iter(_listed(value)), None)
    return "to" in first if isinstance(first, dict) else isinstance(first, str) and bool(_format_of(first))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _format_of(to: str) -> str:
    if re.match("postgres(ql)?://", to):
        return POSTGRES
    ending, _ = ending_of(to)
    return DUCKDB if ending in (DUCKDB, "ddb", "db") else ending if ending in FILE_FORMATS else ""
