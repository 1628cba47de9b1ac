"""Vets all the SQL that users write: models, tests, their further queries and ad hoc queries."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lakemill.step_sql import reads_hidden_columns
from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.manifest_pb2 import SourceKind
from lakemill.v1.step_pb2 import TableShape
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_planner import limits
from lakemill_planner.memo import digest
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.sql import ast, policy
from lakemill_planner.sql.ast import Call, Name, Parsed
from lakemill_planner.sql.cursor import Cursor
from lakemill_planner.sql.definitions import Definitions, Macro, extension
from lakemill_planner.sql.rewriting import column_edits
from lakemill_planner.sql.text import Edit, Moves, edited, end_of_name, line_at, tidy
from lakemill_planner.sql.volatility import volatility


@dataclass(frozen=True)
class Scope:
    """Says what the names in a query mean."""

    settings: LakeSettings
    folder: str = ""
    # The schema of a bare name, unless `bare_names` has the table.
    schema: str = "main"
    bare_names: dict[str, Table] = field(default_factory=dict)
    # The database names that mean the lake, in lower case. A dbt project has one of its own.
    lake_names: frozenset[str] = frozenset({ALIAS})
    attached: frozenset[str] = frozenset()
    # Built-in functions whose names a macro of the lake has taken.
    shadowed: frozenset[str] = frozenset()
    definitions: Definitions = field(default_factory=Definitions)
    # What the project itself calls the lake.
    database: str = ALIAS


class Read(NamedTuple):
    """Describes one table, file or function that a query reads, as it is written."""

    raw: str
    kind: SourceKind.ValueType
    table: Table | None
    line: int


@dataclass
class Query:
    """Holds a query that reaches only what it may, with lake tables as schema.table and files by absolute path."""

    parsed: Parsed
    sql: str = ""
    hash: str = ""
    reads: list[Read] = field(default_factory=list)
    # The lake's tables and views, each with the line that first names it.
    tables: dict[Table, int] = field(default_factory=dict)
    # Paths, patterns and URLs.
    files: list[str] = field(default_factory=list)
    # What it reads beside `tables`, if anything.
    outside: str = ""
    # It reads something whose columns may change without a sign: a database, a URL, a computed path.
    reads_unseen: bool = False
    # Why empty copies of its tables are not enough to bind it.
    unbindable: str = ""
    volatility: str = ""
    # Why only the run can render it, if it is so. `sql` is then a guess, and `hash` covers the template.
    deferral: str = ""
    # What its template was told of tables. It holds only while they are so.
    shapes: list[TableShape] = field(default_factory=list)
    # What it was vetted with, the macros of those that it calls, and the extensions that it needs.
    definitions: Definitions = field(default_factory=Definitions)
    macros: list[Macro] = field(default_factory=list)
    extensions: frozenset[str] = frozenset()
    # It reads a temporary table or a variable, which a hook has made for the one step.
    reads_session: bool = False
    # Where `sql` names the lake's tables, in order. It is empty if the query could tell them from copies.
    mentions: list[tuple[Name, int, Table]] = field(default_factory=list)

    def need(self, name: str, scope: Scope) -> None:
        """Adds an extension that DuckDB would load by itself, so that a project need not list it."""
        extension(name, scope.settings.engine)
        self.extensions |= {name}


def prepared(text: str) -> str:
    """What to hand to the parser, and then to `vet`."""
    if len(text) > limits.TEXT_BYTES:
        raise ProjectError("limit_exceeded", f"the query is longer than {limits.TEXT_BYTES // 2**20} MiB")
    if "\0" in text or (not text.isascii() and re.search("[\ud800-\udfff]", text)):
        raise ProjectError("syntax_error", "the query holds a NUL or a broken character", "remove it")
    return tidy(text)


def vet(sql: str, parsed: Parsed, scope: Scope) -> Query:
    """An error's place holds only the line within the query."""
    if (named := scope.definitions.with_stored_names(sql, parsed, scope.lake_names)) != sql:
        sql, parsed = named, ast.parse(named)
    return _Vetting(sql, parsed, scope).query()


def vet_text(text: str, scope: Scope) -> Query:
    """Parses and vets one query. Many are quicker parsed in a batch."""
    sql = prepared(text)
    return vet(sql, ast.parse(sql), scope)


def those_that_pass(texts: Iterable[str], scope: Scope) -> Iterator[Query]:
    """Parses and vets some queries in one batch, and leaves out those that are refused."""
    queries = []
    for text in texts:
        with contextlib.suppress(ProjectError):
            queries.append(prepared(text))
    for sql, parsed in zip(queries, ast.parse_each(queries), strict=True):
        with contextlib.suppress(ProjectError):
            if isinstance(parsed, Parsed):
                yield vet(sql, parsed, scope)


class _Vetting:
    def __init__(self, sql: str, parsed: Parsed, scope: Scope) -> None:
        self._sql, self._scope, self._query = sql, scope, Query(parsed)
        self._edits: list[Edit] = []
        self._at = 0
        self._query.definitions, self._query.extensions = scope.definitions, frozenset(scope.definitions.extensions)

    def query(self) -> Query:
        query, parsed = self._query, self._query.parsed
        try:
            self._check_all()
        except ProjectError as error:
            error.place = Place("", self._line)
            raise
        if parsed.long_columns:
            renamed = {table: table.sql for table in query.tables}
            self._edits += column_edits(self._sql, parsed, renamed, self._scope.lake_names)
        query.sql = edited(self._sql, self._edits)
        is_opaque = parsed.long_columns or parsed.degraded or parsed.shows_tables or reads_hidden_columns(query.sql)
        query.mentions = [] if is_opaque else self._mentions_after_edits()
        macros = sorted(self._scope.shadowed & {call.name for call in (*parsed.functions, *parsed.table_functions)})
        # The lake's macros are in the hash, so that dropping one is a change too.
        query.hash = digest(parsed.hash, *(table.sql for table in query.tables), *query.files, *macros)
        known = self._scope.definitions
        unknown = replace(parsed, functions=[call for call in parsed.functions if not known.is_stable(call.name)])
        causes = (volatility(unknown, macros), *(macro.volatility for macro in query.macros))
        query.volatility = next(filter(None, causes), "") or (query.outside and f"reads {query.outside}")
        if query.reads_session:
            query.unbindable = "it reads a temporary table or a variable that a hook makes"
        if parsed.degraded or parsed.travels_in_time:
            query.unbindable = parsed.degraded or "it reads a table's past"
        return query

    def _mentions_after_edits(self) -> list[tuple[Name, int, Table]]:
        moved = Moves(self._edits)
        mentions = sorted(self._query.mentions, key=lambda mention: mention[0].start)
        return [(name._replace(start=moved(name.start)), moved(end), table) for name, end, table in mentions]

    def _check_all(self) -> None:
        parsed = self._query.parsed
        for call in parsed.functions:
            self._at = call.start
            policy.check_function(call)
            self._query.reads_session |= call.name == "getvariable" and self._scope.definitions.has_variables
            self._macro(call)
        for cte in parsed.ctes if parsed.degraded else ():
            policy.check_cte_beside_pivot(cte)
        for listing in parsed.listings:
            policy.check_listing(listing.parts[0])
            self._query.outside = "the list of tables"
        for name in parsed.tables:
            self._at = name.start
            self._table(name)
        for call in parsed.table_functions:
            self._at = call.start
            if not self._macro(call):
                self._table_function(call)
        calls = {call.name for call in parsed.table_functions}
        if "read_xlsx" in calls or any(fold(path).endswith(".xlsx") for path in self._query.files):
            self._query.need("excel", self._scope)

    def _macro(self, call: Call) -> bool:
        """Says whether it is a call of a hook's macro. The query then reads whatever the macro does."""
        query = self._query
        if macro := self._scope.definitions.by_stored_name.get(call.name):
            query.macros.append(macro)
            query.files += macro.files
            query.outside, query.reads_unseen = query.outside or macro.outside, query.reads_unseen or macro.reads_unseen
            for table in macro.tables:
                query.reads.append(Read(str(table), SourceKind.SOURCE_KIND_TABLE, table, self._line))
                query.tables.setdefault(table, self._line)
        return macro is not None

    def _table(self, name: Name) -> None:
        end = end_of_name(self._sql, name.start, name.parts)
        if end is None:
            hint = "write the name plainly or in double quotes"
            raise policy.refusal(f"this spelling of {'.'.join(name.parts)}", hint)
        raw, first, scope = self._sql[name.start : end], fold(name.parts[0]), self._scope
        if len(name.parts) == 1 and first in scope.definitions.temporary:
            self._query.reads_session = True
            self._edits.append(Edit(name.start, end, f"temp.main.{identifier(name.parts[0])}"))
        elif policy.names_a_file(name.parts):
            self._file(".".join(name.parts), name.start, end)
        elif policy.is_system_view(name.parts[1:] if self._is_in_memory(name) else name.parts):
            self._query.outside = f"the system view {raw}"
            self._rename_lake(name, end)
        elif len(name.parts) > 1 and first in scope.attached:
            table = Table(*name.parts[1:]) if len(name.parts) == 3 else Table("main", name.parts[1])
            self._query.reads.append(Read(raw, SourceKind.SOURCE_KIND_ATTACHED, table, self._line))
            self._query.outside, self._query.reads_unseen = f"the attached database {name.parts[0]}", True
        else:
            table = self._lake_table(name.parts)
            self._query.reads.append(Read(raw, SourceKind.SOURCE_KIND_TABLE, table, self._line))
            self._query.tables.setdefault(table, self._line)
            self._query.mentions.append((name, end, table))
            if name.parts != (table.schema, table.name):
                # The name may mean something else once its database is dropped from it.
                if policy.is_system_view((table.schema, table.name)) or policy.names_a_file((table.schema, table.name)):
                    raise policy.refusal(raw)
                self._edits.append(Edit(name.start, end, table.sql))

    def _is_in_memory(self, name: Name) -> bool:
        """dbt-duckdb names a database with no file `memory`. In such a project the name means the lake."""
        is_named = len(name.parts) == 3 and fold(name.parts[0]) == fold(self._scope.database) == "memory"
        return is_named and not policy.is_system_view(name.parts[1:])

    def _rename_lake(self, name: Name, end: int) -> None:
        """A project that has a name of its own for the lake looks for that name in the information schema."""
        database, (*qualifiers, view) = self._scope.database, map(fold, name.parts)
        if database != ALIAS and qualifiers[-1:] == ["information_schema"]:
            column = "catalog_name" if view == "schemata" else "table_catalog"
            renamed = f"CASE {column} WHEN {literal(ALIAS)} THEN {literal(database)} ELSE {column} END AS {column}"
            rows = f"(SELECT * REPLACE ({renamed}) FROM information_schema.{view})"
            self._edits.append(Edit(name.start, end, rows if name.has_alias else f"{rows} AS {view}"))

    def _lake_table(self, parts: tuple[str, ...]) -> Table:
        scope = self._scope
        if len(parts) == 1:
            return scope.bare_names.get(fold(parts[0])) or Table(scope.schema, parts[0])
        if len(parts) == 2:
            return Table("main" if fold(parts[0]) == ALIAS else parts[0], parts[1])
        if fold(parts[0]) not in scope.lake_names:
            hint = "name a table of the lake as schema.table, or list the database under `attach`"
            raise ProjectError("unknown_database", f"there is no database named {parts[0]!r}", hint)
        return Table(parts[1], parts[2])

    def _table_function(self, call: Call) -> None:
        query = self._query
        if call.name in policy.FILE_FUNCTIONS:
            self._files(call)
            if call.name == "st_read":
                self._limit_drivers(call)
            return
        if call.name in policy.CATALOG_FUNCTIONS:
            query.outside = f"{call.name}()"
        elif call.name in policy.HISTORY_FUNCTIONS:
            query.outside, query.unbindable = "the lake's history", "it reads the lake's history"
        elif call.name not in policy.PURE_FUNCTIONS:
            raise policy.refusal(f"the table function {call.name}()")
        query.reads.append(Read(f"{call.name}()", SourceKind.SOURCE_KIND_FUNCTION, None, self._line))

    def _limit_drivers(self, call: Call) -> None:
        """Gives the call Lakemill's list of GDAL's drivers, in place of any of its own."""
        cursor = Cursor(self._sql[call.start :])
        cursor.name()
        cursor.expect("(")
        cursor.until(",")
        while cursor.word == ",":
            start, is_own_list = cursor.position, fold(cursor.name_at(cursor.at + 1)) == "allowed_drivers"
            cursor.at += 1
            cursor.until(",")
            if is_own_list:
                self._edits.append(Edit(call.start + start, call.start + cursor.position, ""))
        end, drivers = call.start + cursor.position, ", ".join(map(literal, policy.GDAL_DRIVERS))
        self._edits.append(Edit(end, end, f", allowed_drivers := [{drivers}]"))

    def _files(self, call: Call) -> None:
        ends = [end_of_name(self._sql, each.start, each.parts) for each in call.literals or ()]
        if call.literals and all(ends):
            for each, end in zip(call.literals, ends, strict=True):
                self._file(each.parts[0], each.start, end or 0)
        elif self._scope.settings.local_files:
            self._query.reads.append(Read(f"{call.name}()", SourceKind.SOURCE_KIND_FILE, None, self._line))
            self._query.outside, self._query.reads_unseen = "files", True
        else:
            raise policy.refusal(f"a computed path in {call.name}()", "write the path as a plain string")

    def _file(self, written: str, start: int, end: int) -> None:
        path = policy.open_path(written, self._scope.folder, self._scope.settings)
        self._edits.append(Edit(start, end, literal(path)))
        self._query.files.append(path)
        self._query.reads.append(Read(written, SourceKind.SOURCE_KIND_FILE, None, self._line))
        self._query.outside = f"the file {written}"
        self._query.reads_unseen |= policy.is_url(path)

    @property
    def _line(self) -> int:
        return line_at(self._sql, self._at)
