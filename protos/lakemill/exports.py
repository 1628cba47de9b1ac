"""This module holds what the planner, the runner and the clients all need to know of exports."""

import posixpath
from collections.abc import Mapping

from lakemill.v1 import exports_pb2 as pb
from lakemill.v1.exports_pb2 import Export

DATABASES = (pb.EXPORT_FORMAT_DUCKDB, pb.EXPORT_FORMAT_POSTGRES)
# Each is both the ending of a file's name and the name of its format.
FILE_FORMATS = {
    "parquet": pb.EXPORT_FORMAT_PARQUET,
    **dict.fromkeys(("csv", "tsv"), pb.EXPORT_FORMAT_CSV),
    "json": pb.EXPORT_FORMAT_JSON,
    **dict.fromkeys(("jsonl", "ndjson"), pb.EXPORT_FORMAT_JSON_LINES),
    "xlsx": pb.EXPORT_FORMAT_EXCEL,
}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


def place_of(export: Export) -> str:
    """Returns its target as users read it. Two exports have the same only if they would replace each other."""
    return f"{export.schema}.{export.table} in {export.path}" if export.format in DATABASES else export.path


def ending_of(path: str) -> tuple[str, str]:
    """Returns the format and the compression that a file's name shows, such as ("csv", "gzip"). Either may be ""."""
    stem, ending = posixpath.splitext(path.lower())
    compression = _COMPRESSIONS.get(ending, "")
    return (posixpath.splitext(stem)[1] if compression else ending).removeprefix("."), compression


def file_export(path: str, file_format: str = "", options: Mapping[str, str] | None = None) -> Export:
    """Describes a file. `options` are those of DuckDB's COPY, as SQL. Raises ValueError for an unknown format."""
    ending, compression = ending_of(path)
    file_format = file_format or ending
    if file_format not in FILE_FORMATS or (compression and file_format in ("parquet", "xlsx")):
        raise ValueError(f"cannot tell a format from {posixpath.basename(path)!r}: use .{', .'.join(FILE_FORMATS)}")
    usual = {"compression": f"'{compression}'"} if compression else {}
    usual |= {"delimiter": "'\t'"} if file_format == "tsv" else {}
    listed = ", ".join(f"{name.upper()} {value}" for name, value in {**usual, **(options or {})}.items())
    return Export(path=path, format=FILE_FORMATS[file_format], options=listed and f"({listed})")
