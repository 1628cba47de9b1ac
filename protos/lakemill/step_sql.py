"""The one list of the SQL in a step, for redirecting, redacting and printing it.

It goes by the names of the fields, so a new one cannot be missed: a field called `sql`, or whose name ends in `_sql`,
holds a whole query.
"""

import re
from collections.abc import Callable, Iterator, MutableMapping
from typing import NamedTuple

from google.protobuf.message import Message

from lakemill.tables import Table
from lakemill.v1.step_pb2 import Deferred, Step

# The maps in which a model in a foreign language has its inputs. They hold what can follow the word below.
_RELATIONS = (("python", "refs"), ("python", "sources"), ("spark", "inputs"))
_FROM = "FROM "
_HIDDEN_COLUMN = re.compile(r"\b(rowid|snapshot_id|filename|file_row_number|file_index)\b", re.IGNORECASE)


class SqlField(NamedTuple):
    """One query of a step."""

    # Where it stands, such as ("incremental", "loads_sql") or ("tests", "unique_orders_id", "sql").
    path: tuple[str, ...]
    sql: str
    # Stores another query in its place.
    replace: Callable[[str], None]


def sql_fields(step: Step) -> list[SqlField]:
    """Lists every query of the step and of its tests, except those that only the run can render."""
    fields = list(_within(step, ()))
    for body, group in _RELATIONS:
        relations = getattr(getattr(step, body), group)
        fields += (_relation(relations, (body, group, name)) for name in sorted(relations) if relations[name])
    return fields


def foreign_code(step: Step) -> str:
    """Returns what gives all the rows of a model that DuckDB does not compute. It is empty for any other."""
    return step.python.source or step.spark.source


def tables_read(step: Step) -> set[Table]:
    """Returns the lake's tables and views that the step or one of its tests names."""
    names = step.inputs[:]
    for test in step.tests[:]:
        names += test.inputs[:]
    return set(map(Table.of, names))


def templates_of(step: Step) -> list[Deferred]:
    """Lists the templates of the step and of its tests that a run renders, or may have to."""
    return [*step.deferred, *(test.deferred for test in step.tests if test.HasField("deferred"))]


def is_deferred(step: Step) -> bool:
    """Whether some SQL of the step or of its tests is not known until the run, and so neither is all that it reads."""
    return any(template.cause for template in templates_of(step))


def reads_hidden_columns(sql: str) -> bool:
    """Whether a query may read where and when the lake stored a row, which differs between tables of equal rows."""
    return bool(_HIDDEN_COLUMN.search(sql))


def template_key(template: Deferred) -> str:
    return "/".join((template.model, *template.path))


def _within(message: Message, path: tuple[str, ...]) -> Iterator[SqlField]:
    for field, value in message.ListFields():
        if (field.name == "sql" or field.name.endswith("_sql")) and value:
            yield _field(message, (*path, field.name))
        elif isinstance(value, Message):
            yield from _within(value, (*path, field.name))
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for index, each in enumerate(value):
                yield from _within(each, (*path, field.name, getattr(each, "name", str(index))))


def _field(message: Message, path: tuple[str, ...]) -> SqlField:
    return SqlField(path, getattr(message, path[-1]), lambda sql: setattr(message, path[-1], sql))


def _relation(relations: MutableMapping[str, str], path: tuple[str, ...]) -> SqlField:
    name = path[-1]
    return SqlField(path, _FROM + relations[name], lambda sql: relations.update({name: sql.removeprefix(_FROM)}))
