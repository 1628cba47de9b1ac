"""This module finds the column that a user means by `schema.table.column`, where each part may hold dots itself."""

import itertools
import re

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import ColumnName
from lakemill_catalog.database import Connection

_PART = r'("(?:[^"]|"")+"|[^."]+)'
_AS_IN_SQL = re.compile(rf"{_PART}\.{_PART}\.{_PART}")
# A schema and a table may hold this many dots between them without quotes. The readings grow with its square.
_MAX_DOTS = 16


async def resolve(connection: Connection, text: str) -> ColumnName:
    """Takes the reading whose table a project reads or writes, and else the one that ends the table soonest."""
    if not (readings := _readings(text)):
        raise LakemillError(Reason.INVALID_ARGUMENT, f"write the column as schema.table.column, not {text!r}")
    by_key = {fold(table.sql): (table, column) for table, column in readings}
    longest_known = "select key from project_tables where key = any($1) order by length(key) desc, key limit 1"
    table, column = by_key.get(await connection.fetchval(longest_known, list(by_key)), readings[0])
    return ColumnName(table=table.message, column=column)


def _readings(text: str) -> list[tuple[Table, str]]:
    if quoted := _AS_IN_SQL.fullmatch(text):
        schema, table, column = (part[1:-1].replace('""', '"') if part[0] == '"' else part for part in quoted.groups())
        return [(Table(schema, table), column)]
    dots = [at for at, char in enumerate(text[:-1]) if char == "."][: _MAX_DOTS + 2]
    pairs = itertools.combinations(dots, 2)
    return [(Table(text[:first], text[first + 1 : second]), text[second + 1 :]) for first, second in pairs]
