"""Vets the statements of hooks: what they read, as any query is vetted, and what they write."""

import dataclasses
import re
from typing import NamedTuple

import duckdb

from lakemill.hooks import SNAPSHOT_VARIABLE
from lakemill.tables import Table, fold, identifier, is_reserved
from lakemill.v1.hooks_pb2 import HookStatement, SqlMacro
from lakemill_common.engine_options import BUILT_IN_EXTENSIONS
from lakemill_common.session_setup import EXPRESSION_PREFIX, stored_name
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import ast, definitions, engine_settings, policy, rewriting, scratch, vetting
from lakemill_planner.sql.cursor import Cursor
from lakemill_planner.sql.definitions import Macro
from lakemill_planner.sql.hook_syntax import Action, MacroText, passed_over
from lakemill_planner.sql.text import edited, is_balanced
from lakemill_planner.sql.vetting import Query, Scope

_NESTED_TYPES = ("list", "array", "struct", "map", "union", "enum")
_EXCEL = re.compile(r"\.xlsx$|\bformat\s+'?xlsx\b", re.IGNORECASE)


class Vetted(NamedTuple):
    """Holds a statement that is ready for a session, and what it reads."""

    statement: HookStatement
    query: Query | None = None


def vet(action: Action, scope: Scope) -> Vetted:
    statement = HookStatement()
    statement.CopyFrom(action.statement)
    if statement.effect == HookStatement.EFFECT_SET:
        return Vetted(_setting(statement, scope))
    if statement.HasField("export"):
        return _export(statement, scope)
    if action.is_temporary or (len(action.target) == 1 and fold(action.target[0]) in scope.definitions.temporary):
        statement.table = action.target[-1]
    elif action.target:
        target = _table(action.target, scope)
        statement.schema, statement.table = target.schema, target.name
    if not statement.sql:
        return Vetted(statement)
    if statement.skip and statement.schema:
        # The table that is changed is not in the query, so a column cannot name it by its schema.
        names = {Table(statement.schema, statement.table): identifier(statement.table)}
        edits = rewriting.column_edits(statement.sql, ast.parse(statement.sql), names, scope.lake_names)
        statement.sql = edited(statement.sql, edits)
    query = vetting.vet_text(statement.sql, scope)
    statement.sql = query.sql
    return Vetted(statement, query)


def with_extension(scope: Scope, name: str) -> Scope:
    known = scope.definitions
    if name in BUILT_IN_EXTENSIONS or name in known.extensions:
        return scope
    return defining(scope, extensions={**known.extensions, name: definitions.extension(name, scope.settings.engine)})


def with_macro(scope: Scope, text: MacroText) -> Scope:
    """A macro can call only those that came before it, so one of the same name is the built-in or an earlier one."""
    stored, signatures, queries = SqlMacro(gives_table=text.gives_table), [], []
    for parameters, sql in text.overloads:
        declared = [_parameter(each, scope) for each in parameters]
        queries.append(query := _body(sql, scope))
        stored.overloads.add(parameters=", ".join(each for _, each, _ in declared), sql=query.sql)
        signatures.append({name: default for name, _, default in declared})
    shape = [(each.parameters, query.hash) for each, query in zip(stored.overloads, queries, strict=True)]
    stored.name = stored_name(fold(text.name[-1]), repr((text.gives_table, shape, signatures)))
    macro = Macro(
        stored,
        tuple(signatures),
        needs=tuple(each for query in queries for called in query.macros for each in (*called.needs, called.stored)),
        tables=tuple(table for query in queries for table in query.tables),
        files=tuple(file for query in queries for file in query.files),
        outside=max(query.outside for query in queries),
        reads_unseen=any(query.reads_unseen for query in queries),
        volatility=max(query.volatility for query in queries),
    )
    others = {key: each for key, each in scope.definitions.macros.items() if key != macro_key(text)}
    return defining(scope, macros={**others, macro_key(text): macro})


def macro_key(text: MacroText) -> tuple[str, str]:
    return fold(text.name[-2]) if len(text.name) > 1 else "main", fold(text.name[-1])


def defining(scope: Scope, **changes: object) -> Scope:
    return dataclasses.replace(scope, definitions=dataclasses.replace(scope.definitions, **changes))  # type: ignore[arg-type]


def _body(sql: str, scope: Scope) -> Query:
    if not is_balanced(sql):
        raise ProjectError("syntax_error", "the macro's parentheses do not match", "correct the SQL")
    return vetting.vet_text(sql, scope)


def _parameter(text: str, scope: Scope) -> tuple[str, str, str | None]:
    """Returns a parameter's name, its declaration and its default."""
    cursor = Cursor(text)
    name, kind = cursor.name()[-1], cursor.until(":", "=").strip()
    default = None
    if cursor.word:
        query = _body(EXPRESSION_PREFIX + cursor.rest.removeprefix(":=").removeprefix("=>").strip(), scope)
        if query.reads or query.macros:
            raise policy.refusal(f"this default of {name}", "write a plain value")
        default = query.sql.removeprefix(EXPRESSION_PREFIX) + "\n" * ("--" in query.sql)
    try:
        # A parameter of a nested type would make the whole lake unreadable. Without its type it takes the same values.
        kind = "" if not kind or scratch.type_named(kind).id in _NESTED_TYPES else str(scratch.type_named(kind))
    except (ValueError, duckdb.Error):
        raise ProjectError("bad_value", f"{kind!r} is not a type of DuckDB", f"correct the type of {name}") from None
    return fold(name), f"{identifier(name)} {kind}".strip(), default


def _setting(statement: HookStatement, scope: Scope) -> HookStatement:
    if engine_settings.is_harmless(statement.setting):
        return passed_over(f"SET {statement.setting}", "the runner decides it").statement
    value = statement.value if statement.HasField("value") else None
    name, value = engine_settings.checked(statement.setting, value, scope.settings.engine)
    return HookStatement(effect=statement.effect, setting=name, value=value)


def _table(name: tuple[str, ...], scope: Scope) -> Table:
    tables = vetting.vet_text(f"FROM {'.'.join(map(identifier, name))}", scope).tables
    if not tables or is_reserved((table := next(iter(tables))).schema):
        raise policy.refusal(f"writing to {'.'.join(name)}", "a hook may write to tables of the lake")
    return table


def _export(statement: HookStatement, scope: Scope) -> Vetted:
    export, query = statement.export, vetting.vet_text(statement.export.sql, scope)
    if query.reads_session:
        hint = "an export is written after the commit: read the lake's tables"
        raise policy.refusal("exporting a temporary table or a variable", hint)
    if _EXCEL.search(export.path) or _EXCEL.search(export.options):
        query.need("excel", scope)
    export.path = policy.export_path(export.path, scope.folder, scope.settings)
    at = f"AT (VERSION => getvariable('{SNAPSHOT_VARIABLE}'))"
    pinned = {table: f"(FROM {table.sql} {at})" for table in query.tables if not query.parsed.travels_in_time}
    export.sql = rewriting.reading_from(query.sql, pinned)
    return Vetted(statement, query)
