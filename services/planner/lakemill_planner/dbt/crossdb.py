"""Provides dbt's cross-database macros. Each gives the values and the type that dbt-duckdb's does."""

from collections.abc import Callable, Sequence
from typing import Any

from lakemill_planner.config.relation import Relation, RenderedName

_TYPES = {
    "string": "TEXT",
    "timestamp": "timestamp",
    "float": "float",
    "numeric": "numeric(28,6)",
    "bigint": "bigint",
    "int": "integer",
    "boolean": "boolean",
}


def string_literal(value: Any) -> str:
    text = value.render() if isinstance(value, Relation) else value
    return f"'{text.in_full if isinstance(text, RenderedName) else text}'"


def dateadd(datepart: str, interval: Any, from_date_or_timestamp: Any) -> str:
    step = {"quarter": "3 month", "week": "7 day"}.get(datepart.lower(), f"1 {datepart}")
    return f"({from_date_or_timestamp} + cast({interval} as bigint) * interval {step})"


def datediff(first_date: Any, second_date: Any, datepart: str) -> str:
    if datepart != "week":
        return f"(date_diff('{datepart}', {first_date}::timestamp, {second_date}::timestamp))"
    weekday_rises = f"dayofweek(({first_date})::timestamp) <= dayofweek(({second_date})::timestamp)"
    forwards = f"({first_date} <= {second_date})"
    return f"({datediff(first_date, second_date, 'day')} // 7 + {forwards}::int - ({weekday_rises})::int)"


def last_day(date: Any, datepart: str) -> str:
    following = dateadd(datepart, 1, f"date_trunc('{datepart}', {date})")
    return f"cast({dateadd('day', -1, following)} as date)"


def listagg(
    measure: Any, delimiter_text: str = "','", order_by_clause: str | None = None, limit_num: Any = None
) -> str:
    order = order_by_clause or ""
    if limit_num:
        return f"list_aggr((array_agg({measure} {order}))[1:{limit_num}], 'string_agg', {delimiter_text})"
    return f"string_agg({measure}, {delimiter_text} {order})"


def array_construct(inputs: Sequence[Any] = (), data_type: str = "integer") -> str:
    return f"array[{', '.join(map(str, inputs))}]" + ("" if inputs else f"::{data_type}[]")


def date_spine(datepart: str, start_date: Any, end_date: Any) -> str:
    periods = datediff(start_date, end_date, datepart)
    return (
        f"select date_{datepart} from (select {dateadd(datepart, 'unnest(range(' + periods + '))', start_date)} "
        f"as date_{datepart}) where date_{datepart} <= {end_date}"
    )


def _constant(text: str) -> Callable[[], str]:
    return lambda: text


# The names of the arguments are dbt's, since projects pass them by name.
MACROS: dict[str, Callable[..., str]] = {
    **{each.__name__: each for each in (dateadd, datediff, last_day, listagg, array_construct, date_spine)},
    **{f"type_{name}": _constant(kind) for name, kind in _TYPES.items()},
    **{word: _constant(word) for word in ("except", "intersect")},
    "any_value": lambda expression: f"arbitrary({expression})",
    "array_append": lambda array, new_element: f"array_append({array}, {new_element})",
    "array_concat": lambda array_1, array_2: f"array_cat({array_1}, {array_2})",
    "bool_or": lambda expression: f"bool_or({expression})",
    "cast": lambda field, type: f"cast({field} as {type})",  # noqa: A006
    "cast_bool_to_text": lambda field: f"cast({field} as TEXT)",
    "concat": lambda fields: " || ".join(map(str, fields)),
    "current_timestamp": _constant("now()"),
    "current_timestamp_backcompat": _constant("current_timestamp::timestamp"),
    "current_timestamp_in_utc_backcompat": _constant("(now() at time zone 'utc')::timestamp"),
    "date": lambda year, month, day: f"make_date({year}, {month}, {day})",
    "date_trunc": lambda datepart, date: f"date_trunc('{datepart}', {date})",
    "equals": lambda expr1, expr2: f"({expr1} = {expr2})",
    "escape_single_quotes": lambda expression: str(expression).replace("'", "''"),
    "generate_series": lambda upper_bound: f"select unnest(generate_series(1, {upper_bound})) as generated_number",
    "hash": lambda field: f"md5(cast({field} as TEXT))",
    "length": lambda expression: f"length({expression})",
    "position": lambda substring_text, string_text: f"position({substring_text} in {string_text})",
    "replace": lambda field, old_chars, new_chars: f"replace({field}, {old_chars}, {new_chars})",
    "right": lambda string_text, length_expression: f"right({string_text}, {length_expression})",
    "safe_cast": lambda field, type: f"try_cast({field} as {type})",  # noqa: A006
    "split_part": lambda string_text, delimiter_text, part_number: (
        f"string_split({string_text}, {delimiter_text})[{part_number}]"
    ),
    "string_literal": string_literal,
}
