"""Holds what a project defines for its queries: extensions, settings, macros and temporary tables."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import duckdb

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.hooks_pb2 import SqlMacro
from lakemill_common.engine_options import EngineOptions
from lakemill_common.extensions import ExtensionError, file_of
from lakemill_planner.memo import digest
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import scratch
from lakemill_planner.sql.ast import Parsed
from lakemill_planner.sql.cursor import Cursor
from lakemill_planner.sql.text import Edit, edited


@dataclass(frozen=True)
class Macro:
    """Holds a vetted macro, with what a call of it adds to a query."""

    stored: SqlMacro
    # For each overload, the names of its parameters in order, each with its default or None.
    signatures: tuple[Mapping[str, str | None], ...]
    # The macros that it calls, directly or not.
    needs: tuple[SqlMacro, ...]
    tables: tuple[Table, ...]
    files: tuple[str, ...]
    outside: str
    reads_unseen: bool
    volatility: str


# The functions of an extension, each with whether it always gives the same result for the same arguments.
Extension = Mapping[str, bool]


@dataclass(frozen=True)
class Definitions:
    """Says what a query can use beyond DuckDB's own functions and the lake's tables."""

    extensions: Mapping[str, Extension] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    # By their schema, which may be empty, and their name, in lower case.
    macros: Mapping[tuple[str, str], Macro] = field(default_factory=dict)
    # The names, in lower case, of the temporary tables that a model's hooks make.
    temporary: frozenset[str] = frozenset()
    # A model's hooks set variables, whose types only the run knows.
    has_variables: bool = False

    @functools.cached_property
    def stamp(self) -> str:
        macros = sorted((key, macro.stored.name) for key, macro in self.macros.items())
        return digest(repr((sorted(self.extensions), sorted(self.settings.items()), macros)))

    @functools.cached_property
    def by_stored_name(self) -> dict[str, Macro]:
        return {fold(macro.stored.name): macro for macro in self.macros.values()}

    @functools.cached_property
    def stored(self) -> dict[str, SqlMacro]:
        return {each.name: each for macro in self.macros.values() for each in (*macro.needs, macro.stored)}

    def is_stable(self, function: str) -> bool:
        """Whether an extension says that it is, or it is a macro, whose volatility is told apart."""
        return function in self.by_stored_name or any(each.get(function) for each in self.extensions.values())

    def with_stored_names(self, sql: str, parsed: Parsed, databases: frozenset[str]) -> str:
        """Returns the query with each macro called by its stored name, and given every argument.

        DuckLake cannot keep a default: NULL fails the commit, and a list makes the whole lake unreadable.
        """
        called = {call.name for call in (*parsed.functions, *parsed.table_functions)} if self.macros else set()
        by_name = {name: macro for (_, name), macro in self.macros.items() if name in called}
        if not by_name:
            return sql
        cursor, edits = Cursor(sql), []
        for index in range(len(cursor.tokens)):
            if cursor.word_at(index + 1) != "(" or (name := fold(cursor.name_at(index))) not in by_name:
                continue
            first, macro = index, by_name[name]
            qualifier = fold(cursor.name_at(index - 2)) if cursor.word_at(index - 1) == "." else None
            if qualifier and (qualifier in ("main", *databases) or (qualifier, name) in self.macros):
                first = index - (4 if cursor.word_at(index - 3) == "." else 2)
                macro, qualifier = self.macros.get((qualifier, name), macro), None
            cursor.at = index + 1
            edits.append(Edit(cursor.start_of(first), cursor.position, identifier(macro.stored.name)))
            arguments = cursor.items()
            # Any other qualifier is the first argument, as in `price.with_tax()`.
            if defaults := _defaults(macro, arguments, chained=qualifier is not None):
                end = cursor.start_of(cursor.at - 1)
                edits.append(Edit(end, end, ", " * bool(arguments) + ", ".join(defaults)))
        return edited(sql, edits)


def extension(name: str, options: EngineOptions) -> Extension:
    """Raises ProjectError if it is not allowed, or cannot be had."""
    try:
        return _loaded(file_of(name, options))
    except ExtensionError as error:
        raise ProjectError("not_allowed", error.message, error.hint) from None
    except duckdb.Error as error:
        raise ProjectError("not_allowed", f"the extension {name!r} cannot be loaded: {error}") from None


@functools.cache
def _loaded(file: str) -> Extension:
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.execute(f"LOAD {literal(file)}")
        stable = "bool_and(coalesce(stability, 'CONSISTENT') = 'CONSISTENT')"
        found = connection.execute(
            f"SELECT lower(function_name), {stable} FROM duckdb_functions() GROUP BY 1"
        ).fetchall()
    return {name: is_stable for name, is_stable in found if name not in scratch.built_in_functions()}


def _defaults(macro: Macro, arguments: list[str], chained: bool) -> list[str]:
    """Returns the arguments that a call leaves out. It goes by the first overload that the call can mean."""
    cursors = [Cursor(each) for each in arguments]
    named = {fold(each.name_at(0)) for each in cursors if each.text[each.start_of(1) :].startswith((":=", "=>"))}
    for signature in macro.signatures:
        left = list(signature)[len(arguments) - len(named) + chained :]
        missing = [name for name in left if name not in named]
        if len(arguments) + chained <= len(signature) and all(signature[name] for name in missing):
            return [f"{identifier(name)} := {signature[name]}" for name in missing]
    return []
