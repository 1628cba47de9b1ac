"""Gives a DuckDB connection a project's settings and macros, for the planner and the runner alike."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping

import duckdb

from lakemill.tables import identifier, literal
from lakemill.v1.hooks_pb2 import SqlMacro
from lakemill_common import doubles
from lakemill_common.lake_settings import ALIAS

# What Lakemill runs with. DuckDB's RESET would go back to the machine's zone and locale.
DEFAULTS = {"timezone": "UTC", "calendar": "gregorian"}
# What a scalar macro's expression follows in its `sql`.
EXPRESSION_PREFIX = "SELECT "

_HASH_DIGITS = 16
_STORED_NAME = re.compile(rf'"(\w+__[0-9a-f]{{{_HASH_DIGITS}}})"')


class SessionSettings:
    """Keeps a connection's settings at those last asked for. They do not reach DuckLake's own connections."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self.current: dict[str, str] = {}

    def apply(self, wanted: Mapping[str, str]) -> None:
        for name in self.current.keys() - wanted.keys():
            back = (
                f"SET SESSION {name} = '{DEFAULTS[name]}'" if name in DEFAULTS else f"RESET SESSION {identifier(name)}"
            )
            self._connection.execute(back)
            del self.current[name]
        for name, value in wanted.items():
            if self.current.get(name) != value:
                self._connection.execute(f"SET SESSION {identifier(name)} = {literal(value)}")
                self.current[name] = value


class SqlMacros:
    """Creates the macros that a query calls, just before it runs.

    A macro's name holds a hash of its definition. So an edit, an environment or another project never changes what an
    existing view calls, and a view that is rolled back finds its old macro.
    """

    def __init__(self, macros: Iterable[SqlMacro]) -> None:
        self._by_name = {macro.name: macro for macro in macros}

    def define(self, sql: str, execute: Callable[[str], object]) -> None:
        """Creates them for the session alone."""
        for name in self._called(sql):
            self.define(definition := _definition(self._by_name[name]), execute)
            execute(f"CREATE OR REPLACE TEMP MACRO {identifier(name)}{definition}")

    def store(self, sql: str, execute: Callable[[str], object]) -> str:
        """Creates them in the lake, for every reader of a view, and returns the query as the lake must get it."""
        for name in self._called(sql):
            definition = self.store(_definition(self._by_name[name]), execute)
            # In an environment the definition names other tables than it was planned with.
            stored = identifier(stored_name(name.rpartition("__")[0], f"lake {definition}"))
            execute(f"CREATE MACRO IF NOT EXISTS {ALIAS}.main.{stored}{definition}")
            sql = sql.replace(identifier(name), stored)
        return doubles.spelt_out(sql)

    def _called(self, sql: str) -> list[str]:
        found = _STORED_NAME.findall(sql) if self._by_name else ()
        return [name for name in dict.fromkeys(found) if name in self._by_name]


def stored_name(name: str, definition: str) -> str:
    word = re.sub(r"\W", "_", name)
    return f"{word}__{hashlib.sha256(definition.encode()).hexdigest()[:_HASH_DIGITS]}"


def _definition(macro: SqlMacro) -> str:
    def body(sql: str) -> str:
        return f"TABLE (\n{sql}\n)" if macro.gives_table else f"(\n{sql.removeprefix(EXPRESSION_PREFIX)}\n)"

    return ", ".join(f"({each.parameters}) AS {body(each.sql)}" for each in macro.overloads)
