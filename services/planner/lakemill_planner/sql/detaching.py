"""This module rewrites a step's query so that it binds over empty tables, with no file, database or row at hand."""

import itertools
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from lakemill.tables import RESERVED_PREFIX, Table, fold, identifier, literal
from lakemill.v1.manifest_pb2 import SOURCE_KIND_ATTACHED, SOURCE_KIND_FILE, SourceKind
from lakemill_planner.sql import ast, policy
from lakemill_planner.sql.logical_plan import UntraceableError
from lakemill_planner.sql.pivots import StandIn
from lakemill_planner.sql.text import Edit, Token, edited, end_of_name, tokens

# In the name of a column that a PIVOT makes, this stands for any value of the data.
ANY_VALUE = "\x01"

_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_AFTER_PIVOT_COLUMNS = frozenset({"using", "group", "order", "limit", "offset", "union", "except", "intersect"})
_STARTS_QUERY = frozenset({"select", "from", "with", "values"})


class OutsideRead(NamedTuple):
    """An outside read is a place where a query reads files, or a table of an attached database."""

    # The text that follows FROM.
    sql: str
    kind: SourceKind.ValueType
    # A file has its path as the name, and no schema. An attached table has "alias.schema" as its schema.
    name: Table


class Detached(NamedTuple):
    """A detached query reads a stand-in table wherever the original reads something outside the lake."""

    sql: str
    stand_ins: dict[Table, OutsideRead]


def detached(sql: str, parsed: ast.Parsed, attached: Collection[str]) -> Detached:
    """`attached` holds the aliases of the project's databases, in lower case. `AT (VERSION => ...)` is dropped."""
    stand_ins, edits = {}, list(_time_travel(sql)) if parsed.travels_in_time else []
    for number, (start, alias, read) in enumerate(_outside_reads(sql, parsed, attached)):
        # A stand-in is named as DuckDB names the original, so that `alias.column` still binds.
        table = Table(f"{RESERVED_PREFIX}_outside_{number}", alias)
        stand_ins[table] = read
        edits.append(Edit(start, start + len(read.sql), table.sql))
    for column in parsed.long_columns:
        if fold(column.parts[0]) in attached and (end := end_of_name(sql, column.start, column.parts[:-1])):
            edits.append(Edit(column.start, end, identifier(column.parts[-2])))
    return Detached(edited(sql, edits), stand_ins)


def _outside_reads(sql: str, parsed: ast.Parsed, attached: Collection[str]) -> Iterator[tuple[int, str, OutsideRead]]:
    for parts, start, _ in parsed.tables:
        text = sql[start : end_of_name(sql, start, parts)]
        if policy.names_a_file(parts):
            alias = posixpath.basename(parts[0]).lstrip(".").partition(".")[0]
            yield start, alias, OutsideRead(text, SOURCE_KIND_FILE, Table("", parts[0]))
        elif len(parts) > 1 and fold(parts[0]) in attached:
            yield start, parts[-1], OutsideRead(text, SOURCE_KIND_ATTACHED, Table(".".join(parts[:-1]), parts[-1]))
    for call in parsed.table_functions:
        if call.name in policy.HISTORY_FUNCTIONS:
            raise UntraceableError("it reads the lake's history")
        if call.name in policy.FILE_FUNCTIONS:
            paths = ", ".join(each.parts[0] for each in call.literals or ()) or f"{call.name}()"
            text = sql[call.start : _end_of_parentheses(tokens(sql), call.start)]
            yield call.start, call.name, OutsideRead(text, SOURCE_KIND_FILE, Table("", paths))


def _time_travel(sql: str) -> Iterator[Edit]:
    found = tokens(sql)
    for at, opening, unit in zip(found, found[1:], found[2:], strict=False):
        if (at.word, opening.word) == ("at", "(") and unit.word in ("version", "timestamp"):
            yield Edit(at.start, _end_of_parentheses(found, at.start), "")


def _end_of_parentheses(found: list[Token], start: int) -> int:
    """Returns the position after the first pair of parentheses from `start` on."""
    return next(token.start + 1 for token in _same_level(found, start) if token.word == ")")


def _same_level(found: list[Token], start: int) -> Iterator[Token]:
    """Gives the tokens from `start` on, without what is inside brackets, and then an empty one where the level ends."""
    depth = 0
    for token in itertools.dropwhile(lambda each: each.start < start, found):
        before, depth = depth, depth + _DEPTH.get(token.word, 0)
        if depth < 0:
            yield Token(token.start, "")
            return
        if 0 in (before, depth):
            yield token


class OpenPivots:
    """This class gives a list of values to each PIVOT of a query that would take them from the data."""

    def __init__(self, sql: str) -> None:
        self._sql = f"({sql}\n)"
        self._places: list[tuple[int, int]] = []
        # The subqueries of `ON column IN (SELECT ...)`, which the lists replace.
        self.subqueries: list[str] = []
        found, stand_in = tokens(self._sql), StandIn(self._sql)
        # The stand-in has a SELECT in place of each PIVOT's ON.
        selects = {stand_in.original(each.start) for each in tokens(stand_in.sql) if each.word == "select"}
        for on in (each for each in found if each.word == "on" and each.start in selects):
            self._find_places(found, on)

    def listing(self, names: Collection[str]) -> str:
        """Returns the query with lists that give, among others, a column of each of those names."""
        values = ", ".join(map(literal, sorted({ANY_VALUE, *(value for name in names for value in _values_in(name))})))
        return edited(self._sql, (Edit(start, end, f" IN ({values}) ") for start, end in self._places))

    def _find_places(self, found: list[Token], on: Token) -> None:
        column: list[Token] = []
        for token in _same_level(found, on.start + len(on.word)):
            if token.word not in (",", "", *_AFTER_PIVOT_COLUMNS):
                column.append(token)
                continue
            if [each.word for each in column[-3:]] != ["in", "(", ")"]:
                self._places.append((token.start, token.start))
            elif found[found.index(column[-2]) + 1].word in _STARTS_QUERY:
                self._places.append((column[-3].start, token.start))
                self.subqueries.append(self._sql[column[-2].start : token.start])
            if token.word != ",":
                return
            column = []


def _values_in(name: str) -> Iterator[str]:
    """A PIVOT joins its values and its aggregate's name with underscores, which a value may hold too."""
    parts = name.split("_")
    return ("_".join(parts[start:end]) for start, end in itertools.combinations(range(len(parts) + 1), 2))


def could_be_named(column: str, name: str) -> bool:
    """Tells whether a column of a query with `ANY_VALUE` in its lists stands for the real column of that name."""
    return re.fullmatch(".*".join(map(re.escape, fold(column).split(ANY_VALUE))), fold(name), re.DOTALL) is not None
