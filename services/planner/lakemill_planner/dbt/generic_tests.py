"""Provides dbt's four generic tests as macros, for a project's own test that builds on one of them.

Their columns have dbt's names, since the calling test may read them. A declared test does not come through here.
"""

from collections.abc import Iterable
from typing import Any


def not_null(model: Any, column_name: Any) -> str:
    return f"SELECT {column_name} FROM {model} WHERE {column_name} IS NULL"


def unique(model: Any, column_name: Any) -> str:
    counts = _counts(model, column_name, "unique_field")
    return f"FROM ({counts}) WHERE unique_field IS NOT NULL AND n_records > 1"


def accepted_values(model: Any, column_name: Any, values: Iterable[Any], quote: bool = True) -> str:
    # As in dbt, a value is SQL already, with its own quotes escaped.
    listed = ", ".join(f"'{each}'" if quote else str(each) for each in values)
    return f"FROM ({_counts(model, column_name, 'value_field')}) WHERE value_field NOT IN ({listed})"


def relationships(model: Any, column_name: Any, to: Any, field: Any) -> str:
    child, parent = f"(SELECT {column_name} AS from_field FROM {model})", f"(SELECT {field} AS to_field FROM {to})"
    return f"FROM {child} ANTI JOIN {parent} ON from_field = to_field WHERE from_field IS NOT NULL"


def _counts(model: Any, column_name: Any, alias: str) -> str:
    return f"SELECT {column_name} AS {alias}, count(*) AS n_records FROM {model} GROUP BY 1"


MACROS = {f"test_{each.__name__}": each for each in (not_null, unique, accepted_values, relationships)}
