"""Which input columns a query's output columns come from. This is the only use of sqlglot."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence

import sqlglot
from sqlglot import exp
from sqlglot.lineage import lineage
from sqlglot.optimizer.pushdown_projections import pushdown_projections
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import build_scope, traverse_scope

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Step
from lakemill_planner.sql import ast

Columns = Mapping[Table, Sequence[str]]

logging.getLogger("sqlglot").setLevel(logging.ERROR)


class UntraceableError(Exception):
    """sqlglot does not follow all that DuckDB accepts."""


def origins(sql: str, outputs: Sequence[str], columns: Columns) -> dict[str, set[tuple[Table, str]]]:
    """For each output column. `outputs` holds their names as DuckDB gives them, or nothing when unknown."""
    try:
        query = _qualified(sql, columns)
        names, scope = query.named_selects, build_scope(query)
        if query.is_star or (outputs and len(names) != len(outputs)):
            raise UntraceableError("not all of its columns are known")
        # sqlglot has names of its own for unnamed columns, so these go by position.
        by_name = {fold(name): name for name in outputs}
        actual = [by_name.get(fold(name)) or (outputs[at] if outputs else name) for at, name in enumerate(names)]
        return {
            output: set(
                _leaves(
                    lineage(
                        exp.column(name, quoted=True),
                        query,
                        {},
                        dialect="duckdb",
                        scope=scope,
                        copy=False,
                        trim_selects=False,
                    )
                )
            )
            for output, name in zip(actual, names, strict=True)
        }
    except UntraceableError:
        raise
    except Exception as error:  # On syntax that it does not expect, sqlglot raises more than its own errors.
        raise UntraceableError(str(error).partition("\n")[0]) from error


def columns_read(step: Step, table: Table, columns: Columns) -> set[str] | None:
    """In lower case, filters and joins included. None when it may be any of them."""
    if not step.sql:
        return None
    incremental = step.incremental
    queries = filter(None, (step.sql, incremental.sql, incremental.delta_keys_sql, incremental.loads_sql))
    found = [_columns_read(sql, table, columns) for sql in queries]
    return None if None in found else {name for names in found for name in names or ()}


def _columns_read(sql: str, table: Table, columns: Columns) -> set[str] | None:
    parsed = ast.parse(sql)
    # This leaves out what a `*` fetches and nothing uses, and another table's column of the same name.
    with contextlib.suppress(Exception):
        query = pushdown_projections(_qualified(sql, columns, strict=True))
        if not (parsed.degraded or query.is_star or query.find(exp.Columns, exp.Pivot)):
            return {
                fold(column.name)
                for scope in traverse_scope(query)
                for column in scope.columns
                if isinstance(source := scope.sources.get(column.table), exp.Table)
                and Table(source.db, source.name) == table
            }
    return None if parsed.has_star or parsed.degraded else parsed.column_names


def _qualified(sql: str, columns: Columns, *, strict: bool = False) -> exp.Query:
    schema: dict[str, dict[str, dict[str, str]]] = {}
    for table, names in columns.items():
        if names:
            schema.setdefault(_quoted(table.schema), {})[_quoted(table.name)] = dict.fromkeys(
                map(_quoted, names), "unknown"
            )
    query = qualify(_parsed(sql), dialect="duckdb", schema=dict(schema), validate_qualify_columns=strict)
    if not isinstance(query, exp.Query):
        raise UntraceableError("it is not a plain query")
    return query


def _parsed(sql: str) -> exp.Expr:
    tree = sqlglot.parse_one(sql, read="duckdb")
    # In `name.upper()`, sqlglot takes `name` for the function's schema.
    for call in list(tree.find_all(exp.Dot)):
        parts = list(call.this.flatten()) if isinstance(call.this, exp.Dot) else [call.this]
        if (
            isinstance(call.expression, exp.Func)
            and len(parts) < 3
            and all(isinstance(each, exp.Identifier) for each in parts)
        ):
            call.set("this", exp.Column(this=parts[-1], table=parts[0] if len(parts) == 2 else None))
    return tree


def _quoted(name: str) -> str:
    return exp.to_identifier(fold(name), quoted=True).sql("duckdb")


def _leaves(root: sqlglot.lineage.Node) -> Iterator[tuple[Table, str]]:
    for node in root.walk():
        if isinstance(table := node.expression, exp.Table) and table.db and not table.catalog:
            yield Table(table.db, table.name), exp.to_column(node.name, dialect="duckdb").name
