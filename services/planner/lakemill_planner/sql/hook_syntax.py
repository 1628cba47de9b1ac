"""Takes the statements of a hook apart, into those that Lakemill knows. Any other is refused.

Whatever can read a table is set aside as a whole query, for `hook_vetting`. Nothing here knows what a name means.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from lakemill.tables import fold, identifier, literal
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.hooks_pb2 import HookStatement
from lakemill_common.session_setup import EXPRESSION_PREFIX
from lakemill_planner.problems import unsupported
from lakemill_planner.sql import policy
from lakemill_planner.sql.ast import Call
from lakemill_planner.sql.cursor import Cursor, split


class Action(NamedTuple):
    """Holds a statement that a session runs, with its query as it was written."""

    statement: HookStatement
    # The name of the table that it writes, as written.
    target: tuple[str, ...] = ()
    is_temporary: bool = False


class Load(NamedTuple):
    """Asks for an extension. A session has it from its start."""

    extension: str


class MacroText(NamedTuple):
    """Holds the definition of a macro."""

    name: tuple[str, ...]
    is_temporary: bool
    gives_table: bool
    # Each has its parameters, and a query.
    overloads: tuple[tuple[tuple[str, ...], str], ...]


Reading = Action | Load | MacroText

_QUERY_WORDS = ("select", "from", "with", "values", "table", "(", "pivot", "unpivot", "show", "describe", "summarize")
_NO_INDEXES, _UPKEEP = "the lake has no indexes", "`lakemill maintain` does the lake's upkeep"
_ONE_TRANSACTION, _NO_KEYS = "a hook runs in its step's transaction", "the lake has no keys or checks: use a test"
# The statements that mean nothing on a lake, by their first words, and why.
_IDLE = {
    **dict.fromkeys(("grant", "revoke", "alter default privileges"), "tokens decide who may read the lake"),
    **dict.fromkeys(("create index", "create unique index", "drop index", "reindex"), _NO_INDEXES),
    **dict.fromkeys(("analyze", "analyse", "vacuum", "checkpoint", "force checkpoint"), _UPKEEP),
    **dict.fromkeys(("begin", "start transaction", "commit", "end"), _ONE_TRANSACTION),
    "create schema": "a schema is created with its first table",
    **dict.fromkeys(("drop macro", "drop function"), "a project has the macros that its hooks define"),
}
_HINTS = {
    "attach": "list the database under `attach`",
    "merge": "write it as a DELETE and an INSERT",
    "use": "name each table with its schema",
}
_HINT = "a hook may query, write tables, export, define macros, load extensions and change settings"
_QUIET_PRAGMA = re.compile(r"(enable|disable)_(print_)?(progress_bar|object_cache|checkpoint_on_shutdown)")
_CONSTRAINTS = ("constraint", "primary", "unique", "foreign", "check")


def is_query(script: str) -> bool:
    return [Cursor(each).word in _QUERY_WORDS for each in split(script)] == [True]


def read(statement: str) -> Reading:
    cursor = Cursor(statement)
    if cursor.word in _QUERY_WORDS:
        return Action(HookStatement(effect=HookStatement.EFFECT_QUERY, sql=statement))
    if idle := cursor.take(*_IDLE):
        return passed_over(idle.upper(), _IDLE[idle])
    if not (verb := cursor.take(*_READERS)):
        raise unsupported(f"{cursor.word.upper()} in a hook", _HINTS.get(cursor.word, _HINT))
    return _READERS[verb](cursor)


def passed_over(what: str, why: str) -> Action:
    return Action(HookStatement(effect=HookStatement.EFFECT_NOTE, note=f"{what} in a hook has no effect: {why}"))


def _load(cursor: Cursor) -> Load:
    name = fold(".".join(cursor.name()))
    if cursor.take("from") and fold(cursor.name_at(cursor.at)) != "core":
        raise policy.refusal(f"installing {name!r} from another repository", "use one of DuckDB's own extensions")
    return Load(name)


def _set(cursor: Cursor) -> Action:
    if cursor.take("variable"):
        name = cursor.name()[-1]
        cursor.expect("=", "to")
        statement = _ending_in(EXPRESSION_PREFIX, cursor, HookStatement.EFFECT_SET_VARIABLE)
        statement.head, statement.setting = f"SET VARIABLE {identifier(name)} =", name
        return Action(statement)
    cursor.take("global", "session", "local")
    if cursor.take("time zone"):
        name = "timezone"
    else:
        name = fold(cursor.name()[-1])
        cursor.expect("=", "to")
    value = None if cursor.take("default") else cursor.value()
    return Action(HookStatement(effect=HookStatement.EFFECT_SET, setting=name, value=value))


def _reset(cursor: Cursor) -> Action:
    if cursor.take("variable"):
        return passed_over("RESET VARIABLE", "a variable lasts until its step ends")
    cursor.take("global", "session", "local")
    name = "timezone" if cursor.take("time zone") else fold(cursor.name()[-1])
    return Action(HookStatement(effect=HookStatement.EFFECT_SET, setting=name))


def _pragma(cursor: Cursor) -> Action:
    if cursor.word_at(cursor.at + 1) == "=":
        return _set(cursor)
    if _QUIET_PRAGMA.fullmatch(cursor.word):
        return passed_over(f"PRAGMA {cursor.word}", "the runner sets up its sessions")
    raise unsupported(f"PRAGMA {cursor.word} in a hook", _HINT)


def _create(cursor: Cursor) -> Reading:
    replace = cursor.take("or replace")
    is_temporary = bool(cursor.take("temporary", "temp", "persistent"))
    if not (kind := cursor.take("table", "view", "macro", "function", "secret", "schema")):
        raise unsupported(f"CREATE {cursor.word.upper()} in a hook", "a hook may create tables, views and macros")
    if kind == "secret":
        return passed_over("CREATE SECRET", "sessions use the lake's own credentials")
    if kind == "schema":
        return passed_over("CREATE SCHEMA", _IDLE["create schema"])
    if_missing, name = cursor.take("if not exists"), cursor.name()
    if kind in ("macro", "function"):
        return _macro(cursor, name, is_temporary)
    effect = HookStatement.EFFECT_CREATE_VIEW if kind == "view" else HookStatement.EFFECT_CREATE_TABLE
    head = " ".join(filter(None, ("create", replace, "temp" * is_temporary, kind, if_missing))).upper()
    statement, columns = HookStatement(effect=effect, head=head), cursor.items() if cursor.word == "(" else []
    if cursor.take("as"):
        statement.middle, statement.sql = f"{_listed(columns)} AS", cursor.rest
    else:
        cursor.expect_end()
        kept = (
            columns
            if is_temporary
            else [_without_keys(each) for each in columns if Cursor(each).word not in _CONSTRAINTS]
        )
        statement.middle = _listed(kept)
        if kept != columns:
            statement.note = f"the keys of {name[-1]} have no effect: {_NO_KEYS}"
    return Action(statement, name, is_temporary)


def _without_keys(column: str) -> str:
    cursor = Cursor(column)
    cursor.at = 1
    before = column[: cursor.position] + cursor.until("primary", "unique")
    if not (key := cursor.take("primary key", "unique")):
        return column
    return f"{before}{'NOT NULL ' * (key != 'unique')}{cursor.rest}"


def _macro(cursor: Cursor, name: tuple[str, ...], is_temporary: bool) -> MacroText:
    overloads: list[tuple[tuple[str, ...], str]] = []
    while not overloads or cursor.take(","):
        parameters = tuple(cursor.items())
        cursor.expect("as")
        gives_table, start = bool(cursor.take("table")), cursor.position
        # A query has commas of its own, so only one in parentheses can be followed by another overload.
        cursor.until(*([","] if cursor.word == "(" or not gives_table else []))
        overloads.append((parameters, EXPRESSION_PREFIX * (not gives_table) + cursor.text[start : cursor.position]))
    cursor.expect_end()
    return MacroText(name, is_temporary, gives_table, tuple(overloads))


def _insert(cursor: Cursor) -> Action:
    if cursor.word == "or" or re.search(r"\bon conflict\b", " ".join(token.word for token in cursor.tokens)):
        raise unsupported("an INSERT that handles conflicts", "the lake has no keys: DELETE the old rows first")
    cursor.expect("into")
    name, order = cursor.name(), cursor.take("by name", "by position")
    has_columns = cursor.word == "(" and cursor.word_at(cursor.at + 1) not in _QUERY_WORDS
    middle = f"{order.upper()} {_listed(cursor.items() if has_columns else [])}".strip()
    effect = HookStatement.EFFECT_CHANGE_ROWS
    return Action(HookStatement(effect=effect, head="INSERT INTO", middle=middle, sql=cursor.rest), name)


def _update(cursor: Cursor) -> Action:
    name, alias = cursor.name(), _plain(cursor.until("set"))
    cursor.expect("set")
    statement = _ending_in(EXPRESSION_PREFIX, cursor, HookStatement.EFFECT_CHANGE_ROWS)
    statement.head, statement.middle = "UPDATE", f"{alias}SET"
    return Action(statement, name)


def _delete(cursor: Cursor) -> Action:
    name, alias = cursor.name(), _plain(cursor.until("using", "where"))
    using = cursor.take("using")
    statement = _ending_in("SELECT 1 FROM " if using else "SELECT 1 ", cursor, HookStatement.EFFECT_CHANGE_ROWS)
    statement.head, statement.middle = "DELETE FROM", alias + using.upper()
    return Action(statement, name)


def _truncate(cursor: Cursor) -> Action:
    cursor.take("table")
    name = cursor.name()
    cursor.expect_end()
    return Action(HookStatement(effect=HookStatement.EFFECT_CHANGE_ROWS, head="DELETE FROM"), name)


def _drop(cursor: Cursor) -> Action:
    if not (kind := cursor.take("table", "view")):
        raise unsupported(f"DROP {cursor.word.upper()} in a hook", "a hook may drop the tables and views of hooks")
    head, name = f"drop {kind} {cursor.take('if exists')}".strip().upper(), cursor.name()
    cursor.take("cascade", "restrict")
    cursor.expect_end()
    return Action(HookStatement(effect=HookStatement.EFFECT_DROP, head=head), name)


def _alter(cursor: Cursor) -> Action:
    head, name = f"alter table {cursor.take('if exists')}".strip().upper(), cursor.name()
    if cursor.take(*(f"add {word}" for word in _CONSTRAINTS), "drop constraint"):
        return passed_over("a constraint", _NO_KEYS)
    if cursor.take("owner"):
        return passed_over("OWNER TO", _IDLE["grant"])
    if cursor.take("rename to"):
        raise unsupported("renaming a table in a hook", "create it under the name that it is to have")
    return Action(HookStatement(effect=HookStatement.EFFECT_ALTER, head=head, middle=_plain(cursor.rest)), name)


def _comment(cursor: Cursor) -> Action:
    kind, name = cursor.expect("table", "view", "column"), cursor.name()
    cursor.expect("is")
    text = "NULL" if cursor.take("null") else literal(cursor.value())
    table, column = (name[:-1], f".{identifier(name[-1])} ") if kind == "column" else (name, "")
    head, middle = f"COMMENT ON {kind.upper()}", f"{column}IS {text}"
    return Action(HookStatement(effect=HookStatement.EFFECT_COMMENT, head=head, middle=middle), table or name)


def _copy(cursor: Cursor) -> Action:
    if cursor.take("("):
        sql = cursor.until()
        cursor.expect(")")
    else:
        table = ".".join(map(identifier, cursor.name()))
        sql = f"SELECT {','.join(cursor.items()) if cursor.word == '(' else '*'} FROM {table}"
    if cursor.take("from"):
        raise unsupported("COPY ... FROM in a hook", "write INSERT INTO ... FROM read_csv(...)")
    cursor.expect("to")
    if cursor.word != "'":
        raise policy.refusal("a computed path in COPY", "write the path as a plain string")
    path = cursor.name_at(cursor.at)
    cursor.at += 1
    cursor.take("with")
    options = cursor.items() if cursor.word == "(" else []
    cursor.expect_end()
    return Action(HookStatement(effect=HookStatement.EFFECT_EXPORT, export=_export(sql, path, options)))


def _export(sql: str, path: str, options: list[str]) -> Export:
    export, kept = Export(sql=sql, path=path), []
    for option in options:
        cursor = Cursor(option)
        name, value = fold(cursor.name_at(0)), fold(cursor.name_at(1))
        is_on = value != "false" and cursor.word_at(1) != "0"
        if name in ("overwrite", "overwrite_or_ignore"):
            export.adds_to_folder |= is_on
            export.clears_folder |= is_on and name == "overwrite"
        elif name == "append" and is_on:
            hint = "an export that is done again after a crash would add its rows twice: use OVERWRITE_OR_IGNORE"
            raise unsupported("APPEND in COPY", hint)
        elif name in ("filename_pattern", "file_extension") and not re.fullmatch(r"\s*\w+\s+'?[\w{}.-]*'?\s*", option):
            raise policy.refusal(f"this {name.upper()}", "write a plain name, without a folder")
        else:
            kept.append(option)
    export.options = _listed(kept)
    return export


def _ending_in(prefix: str, cursor: Cursor, effect: HookStatement.Effect.ValueType) -> HookStatement:
    """Makes a statement whose end is the rest of the text, which after the prefix is a query."""
    return HookStatement(effect=effect, sql=prefix + cursor.rest, skip=len(prefix))


def _listed(items: list[str]) -> str:
    return _plain(f"({', '.join(items)})") if items else ""


def _plain(text: str) -> str:
    """Returns a part that is not vetted as a query, having seen that it reads no table and calls nothing closed."""
    cursor = Cursor(text)
    if {"select", "from", "table", "returning"} & {token.word for token in cursor.tokens}:
        raise policy.refusal(f"a query in {' '.join(text.split())[:60]!r}", "write a plain value there")
    for name in cursor.called():
        policy.check_function(Call(name, 0, 0, None))
    return text


_READERS: dict[str, Callable[[Cursor], Reading]] = {
    **dict.fromkeys(("load", "install", "force install"), _load),
    "set": _set,
    "reset": _reset,
    "pragma": _pragma,
    "create": _create,
    "insert": _insert,
    "update": _update,
    "delete from": _delete,
    "truncate": _truncate,
    "drop": _drop,
    "alter table": _alter,
    "comment on": _comment,
    "copy": _copy,
}
