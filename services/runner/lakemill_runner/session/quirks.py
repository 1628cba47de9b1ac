"""Outputs that the lake refuses for a cause which no type shows. The step then runs again, and works around it."""

import enum

import duckdb


class Quirk(enum.Enum):
    """Each value is a part of DuckDB's message."""

    COLLATED_TEXT = "Collations are not supported"
    # The writer of Parquet 2 reserves too little room for a list of text that is a constant of the query.
    CONSTANT_LIST = "not enough space in buffer to fulfill write request"


def shown_by(error: duckdb.Error) -> set[Quirk]:
    return {quirk for quirk in Quirk if quirk.value in str(error)}
