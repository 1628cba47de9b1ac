"""Provides `run_query`, `statement` and `load_result`, whose results are agate tables as in dbt."""

import datetime
import io
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from lakemill_planner.problems import unsupported
from lakemill_planner.render.inquiry import Rows
from lakemill_planner.render.renderer import Renderer

if TYPE_CHECKING:
    import agate

# dbt's macros end and start transactions. Here a step has one, whatever they say.
_TRANSACTION_WORDS = ("begin", "commit", "begin transaction")


class NoResult:
    """Stands for a result while `execute` is false. It is empty, and whatever is asked of it gives it again."""

    def _itself(self, *_args: Any, **_kwargs: Any) -> "NoResult":
        return self

    def __getattr__(self, name: str) -> "NoResult":
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __str__(self) -> str:
        return "NULL"

    __call__ = __getitem__ = __lt__ = __le__ = __gt__ = __ge__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = __mod__ = _itself
    __int__ = __index__ = __len__


class Response(dict[str, Any]):
    """Says how a statement went, as dbt's `AdapterResponse` does."""

    def __str__(self) -> str:
        return str(self["_message"])


class Statements:
    """Runs the queries of a renderer's templates, and keeps their results by name."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def names(self) -> dict[str, Any]:
        own = ("run_query", "statement", "load_result", "store_result", "get_columns_in_query")
        return {name: getattr(self, name) for name in own}

    def rows(self, sql: Any) -> Rows:
        text = self._renderer.as_sql(sql)
        if not self._renderer.executes or text.strip(" \t\r\n;").lower() in ("", *_TRANSACTION_WORDS):
            return Rows((), [])
        return self._renderer.inquiry.query(text)

    def execute(self, sql: Any, auto_begin: bool = False, fetch: bool = False, limit: int | None = None) -> Any:
        response = Response(_message="OK", code=None, rows_affected=None)
        if not self._renderer.executes:
            return response, NoResult()
        columns, rows = self.rows(sql)
        table = _table(Rows(columns, rows[: limit or None]) if fetch else Rows((), []))
        table.print_table = lambda *args, **kwargs: self._print(table, *args, **kwargs)
        return response, table

    def run_query(self, sql: Any) -> Any:
        return self.execute(sql, fetch=True)[1]

    def statement(
        self,
        name: str | None = None,
        fetch_result: bool = False,
        auto_begin: bool = True,
        language: str = "sql",
        *,
        caller: Callable[[], str],
    ) -> str:
        if language != "sql":
            raise unsupported(f"a statement in {language}", "write a Python model")
        if not self._renderer.executes:
            return ""
        response, table = self.execute(caller(), fetch=fetch_result)
        return self.store_result(name, response, table) if name else ""

    def store_result(self, name: str, response: Any, agate_table: Any = None) -> str:
        table = _table(Rows((), [])) if agate_table is None else agate_table
        data = [row.values() for row in table.rows]
        self._renderer.inquiry.results[name] = {"response": response, "data": data, "table": table}
        return ""

    def load_result(self, name: str) -> Any:
        return self._renderer.inquiry.results.get(name) if self._renderer.executes else NoResult()

    def get_columns_in_query(self, select_sql: Any) -> list[str]:
        return _distinct([name for name, _ in self.shape_of(select_sql)])

    def shape_of(self, sql: Any) -> list[tuple[str, str]]:
        return list(self.rows(f"FROM (\n{str(sql).strip().rstrip(';')}\n) LIMIT 0").columns)

    def _print(self, table: Any, max_rows: int | None = 20, max_columns: int | None = 6, **options: Any) -> None:
        """The table goes to the run's log, where agate would print it."""
        type(table).print_table(table, max_rows, max_columns, **options | {"output": (output := io.StringIO())})
        self._renderer.inquiry.printed += output.getvalue().splitlines()


def _table(result: Rows) -> "agate.Table":
    """Whole numbers stay `int`, other numbers become `Decimal`, and text stays as it is."""
    import agate

    # agate's own type would make a `Decimal` of a whole number.
    class Integer(agate.DataType):  # type: ignore[misc]
        def cast(self, d: Any) -> Any:
            return d

    def type_of(index: int) -> Any:
        match next((row[index] for row in result.rows if row[index] is not None), 0):
            case bool():
                return agate.Boolean()
            case int():
                return Integer()
            case str():
                return agate.Text(cast_nulls=False)
            case datetime.datetime():
                return agate.DateTime()
            case datetime.date():
                return agate.Date()
        return agate.Number()

    names = _distinct([name for name, _ in result.columns])
    return agate.Table(result.rows, names, [type_of(index) for index in range(len(names))])


def _distinct(names: list[str]) -> list[str]:
    """The second column that is named `x` becomes `x_2`."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return distinct
