"""This module writes a query's rows to a local file, in any of the formats of exports."""

from pathlib import Path

from lakemill.tables import identifier, literal
from lakemill.v1 import exports_pb2 as pb
from lakemill_common.storage import storable
from lakemill_runner.session.exports import workbook
from lakemill_runner.session.json_rows import object_text
from lakemill_runner.session.unit_of_work import UnitOfWork

# DuckDB's own JSON rounds decimals and prints NaN bare, so the objects are made as text and written as bare lines.
_BARE_LINES = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\n'"
_OPTIONS = {
    pb.EXPORT_FORMAT_PARQUET: "FORMAT parquet",
    pb.EXPORT_FORMAT_CSV: "FORMAT csv",
    pb.EXPORT_FORMAT_JSON: f"{_BARE_LINES}, PREFIX '[\n', NEW_LINE ',\n', SUFFIX '\n]\n'",
    pb.EXPORT_FORMAT_JSON_LINES: _BARE_LINES,
}


def write_file(work: UnitOfWork, export: pb.Export, path: Path) -> int:
    """Returns the number of rows. Some options of COPY make a folder of the path."""
    sql = export.sql
    match export.format:
        case pb.EXPORT_FORMAT_EXCEL:
            return workbook.write(work, sql, path, export.table)
        case pb.EXPORT_FORMAT_PARQUET:
            # The lake's files are Parquet, so the same values would change, such as a HUGEINT.
            sql = storable(sql, work.shape(sql)).sql
        case pb.EXPORT_FORMAT_JSON | pb.EXPORT_FORMAT_JSON_LINES:
            members = ((name, identifier(name), kind) for name, kind in work.shape(sql))
            sql = f"SELECT {object_text(members)} FROM (\n{sql}\n)"
    options = ", ".join(filter(None, (_OPTIONS.get(export.format), export.options[1:-1])))
    return work.write(f"COPY (\n{sql}\n) TO {literal(str(path))} {options and f'({options})'}")
