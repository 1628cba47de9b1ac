"""Tells the format of a file to load from its name."""

from pathlib import PurePosixPath

from lakemill.v1 import lake_pb2 as pb

BY_ENDING = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), pb.FILE_FORMAT_CSV),
    **dict.fromkeys((".parquet", ".pq"), pb.FILE_FORMAT_PARQUET),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), pb.FILE_FORMAT_JSON),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), pb.FILE_FORMAT_EXCEL),
    **dict.fromkeys((".duckdb", ".db", ".ddb"), pb.FILE_FORMAT_DUCKDB),
}
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd")


def ending(name: str) -> str:
    """Returns `.csv` for `orders.CSV.gz`."""
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix
