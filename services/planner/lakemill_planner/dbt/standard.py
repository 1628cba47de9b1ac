"""Provides those of dbt's own macros that packages call, and that are not in `crossdb` or `adapter`."""

import datetime
import math
from collections.abc import Callable, Iterable
from typing import Any

from lakemill.tables import identifier
from lakemill_planner.dbt import crossdb, generic_tests
from lakemill_planner.dbt.columns import Column
from lakemill_planner.dbt.results import Statements

_COMPACT_DATE = "%Y%m%d"


def convert_datetime(date_str: str, date_fmt: str) -> datetime.datetime:
    return datetime.datetime.strptime(date_str.strip(), date_fmt)  # noqa: DTZ007 - the format decides.


def dates_in_range(
    start_date_str: str, end_date_str: str | None = None, in_fmt: str = _COMPACT_DATE, out_fmt: str = _COMPACT_DATE
) -> list[Any]:
    start, end = (convert_datetime(each, in_fmt) for each in (start_date_str, end_date_str or start_date_str))
    if end < start:
        raise ValueError(f"the range starts at {start}, which is after its end, {end}")
    days = (start + datetime.timedelta(days=count) for count in range((end - start).days + 1))
    return [day.strftime(out_fmt) if out_fmt else day for day in days]


def partition_range(raw_partition_date: Any, date_fmt: str = _COMPACT_DATE) -> list[Any]:
    start, _, end = str(raw_partition_date).partition(",")
    return dates_in_range(start, end or None, date_fmt)


def get_powers_of_two(upper_bound: float) -> int:
    if upper_bound <= 0:
        raise ValueError("the upper bound must be above zero")
    return max(1, (math.ceil(upper_bound) - 1).bit_length())


def get_quoted_csv(column_names: Iterable[str]) -> str:
    return ", ".join(map(identifier, column_names))


def get_list_of_column_names(columns: Iterable[Column]) -> list[str]:
    return [column.name for column in columns]


def sql_convert_columns_in_relation(table: Iterable[Any]) -> list[Column]:
    return [Column(*row) for row in table]


def get_empty_subquery_sql(select_sql: Any, select_sql_header: Any = None) -> str:
    return f"{select_sql_header or ''} select * from (\n{select_sql}\n) limit 0"


def get_limit_subquery_sql(sql: Any, limit: Any) -> str:
    return str(sql) if limit is None else f"{sql}\nlimit {limit}"


def format_column(column: Column) -> dict[str, str]:
    return {"name": column.name, "data_type": column.dtype, "formatted": f"{column.name.lower()} {column.dtype}"}


def snapshot_get_time() -> str:
    return "now()::timestamp"


def register_upstream_external_models() -> str:
    """dbt-duckdb makes the views of files again, since its database may be in memory. The lake forgets nothing."""
    return ""


def macros(statements: Statements) -> dict[str, Callable[..., Any]]:
    def get_intervals_between(start_date: Any, end_date: Any, datepart: str) -> Any:
        rows = statements.rows(f"select {crossdb.datediff(start_date, end_date, datepart)}").rows
        return rows[0][0] if rows else 1

    own: tuple[Callable[..., Any], ...] = (
        *(convert_datetime, dates_in_range, partition_range, get_intervals_between, get_powers_of_two),
        *(get_quoted_csv, get_list_of_column_names, sql_convert_columns_in_relation),
        *(
            get_empty_subquery_sql,
            get_limit_subquery_sql,
            format_column,
            snapshot_get_time,
            register_upstream_external_models,
        ),
    )
    return {each.__name__: each for each in own} | generic_tests.MACROS | {"default_last_day": crossdb.last_day}
