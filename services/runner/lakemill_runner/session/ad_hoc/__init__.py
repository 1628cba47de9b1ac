"""Answers a query outside any run: with its rows, with DuckDB's plan of it, or for a template that asked."""

from collections.abc import Callable

import duckdb

from lakemill.tables import identifier, literal
from lakemill.v1.lake_pb2 import EXPLAIN_ANALYZE, QueryRequest, QueryResponse
from lakemill_common import listings
from lakemill_common.csvfile import select_seed
from lakemill_runner.session.ad_hoc import streaming
from lakemill_runner.session.templates import answer_query
from lakemill_runner.session.unit_of_work import UnitOfWork, execute


def answer(work: UnitOfWork, request: QueryRequest, send: Callable[[QueryResponse], None]) -> int:
    """Returns the number of rows. The transaction's rollback removes the seeds and the macros again."""
    connection = work.lake.connection
    for name, seed in request.seeds.items():
        work.stage(identifier(name), select_seed(seed, work.scratch).sql)
    work.database.macros.define(request.sql, connection.execute)
    if request.for_template:
        found = answer_query(work, request.sql)
        send(QueryResponse(columns=found.columns, data=found.rows_json.encode()))
        return 0
    for statement in listings.HIDING_SQL if listings.may_list(request.sql) else ():
        connection.execute(statement)
    if not request.explain:
        return _stream(work, request, send)
    explain = "EXPLAIN ANALYZE" if request.explain == EXPLAIN_ANALYZE else "EXPLAIN"
    *_, (_, drawing) = execute(connection, f"{explain} FROM (\n{request.sql}\n)", duckdb.DuckDBPyConnection.fetchall)
    lines = drawing.strip("\n").split("\n")
    request.sql, request.limit = f"SELECT unnest([{', '.join(map(literal, lines))}]) AS plan", len(lines)

    def send_as_plan(part: QueryResponse) -> None:
        part.is_plan = bool(part.columns)
        send(part)

    return _stream(work, request, send_as_plan)


def _stream(work: UnitOfWork, request: QueryRequest, send: Callable[[QueryResponse], None]) -> int:
    if request.file_name:
        return streaming.stream_file(work, request, send)
    return streaming.stream(work.lake.connection, request, send)
