"""`load`, `query` and `attach` reach the lake outside any run."""

import codecs
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import click

from lakemill.v1 import lake_pb2 as pb
from lakemill.v1.step_pb2 import Column, TableName
from lakemill_cli.app import App, command
from lakemill_cli.arguments import PAIR, TABLE
from lakemill_cli.listing import Listing, shown
from lakemill_cli.refusal import RefusalError
from lakemill_cli.text import counted, indented, safe_block
from lakemill_cli.views import rows

_CHUNK_BYTES = 2**20
ROW_FORMATS = {"table": pb.ROW_FORMAT_TEXT, "json": pb.ROW_FORMAT_JSON, "csv": pb.ROW_FORMAT_CSV}


@command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--table", type=TABLE, help="Where the rows go. For a DuckDB file: the one table to copy.")
@click.option("--schema", default="", help="For a DuckDB file: copy its tables into this schema, not their own.")
@click.option("--append", is_flag=True, help="Add to the table if it exists.")
@click.option("--replace", is_flag=True, help="Replace the table if it exists.")
@click.option("--column-type", "column_types", type=PAIR, multiple=True, help="CSV: a column's type, as zip=VARCHAR.")
@click.option("--delimiter", help="CSV: the character between fields. '\\t' for a tab.")
@click.option("--date-format", help="CSV: how dates are written, such as %d/%m/%Y.")
@click.option("--decimal-separator", type=click.Choice([".", ","]), help="CSV: what starts a number's decimals.")
@click.option("--encoding", help="CSV: utf-8, utf-16 or latin-1.")
def load(
    app: App,
    file: Path,
    table: TableName | None,
    schema: str,
    append: bool,
    replace: bool,
    column_types: tuple[tuple[str, str], ...],
    delimiter: str | None,
    date_format: str | None,
    decimal_separator: str | None,
    encoding: str | None,
) -> None:
    """Load FILE into the lake in one commit. Its ending says whether it is CSV, Parquet, JSON or a DuckDB file.

    What is not given is detected, and what is ambiguous is refused. So is a table that exists, unless --append or
    --replace says what to do.
    """
    if append and replace:
        raise click.UsageError("give --append or --replace, not both")
    if table and schema:
        raise click.UsageError("give --table SCHEMA.TABLE or --schema, not both")
    if not table and file.suffix.lower() not in (".duckdb", ".db", ".ddb"):
        raise click.UsageError("say where the rows go, with --table SCHEMA.TABLE")
    if not file.is_file():
        raise RefusalError(f"{file} is not a regular file: save the data to one first")
    with file.open("rb") as content:
        header = pb.LoadHeader(
            table=table or TableName(schema=schema),
            file_name=file.name,
            mode=pb.LOAD_MODE_APPEND if append else pb.LOAD_MODE_REPLACE if replace else pb.LOAD_MODE_UNSPECIFIED,
            size=os.fstat(content.fileno()).st_size,
            column_types=dict(column_types),
            delimiter=(delimiter or "").replace("\\t", "\t"),
            date_format=date_format or "",
            decimal_separator=decimal_separator or "",
            encoding=encoding or "",
        )
        response = app.client.lake.Load(_parts(header, content))
    app.out.note(*(f"warning: {warning}" for warning in response.warnings))
    listing = Listing(("table", "rows", "columns"), [(x.table, x.rows, len(x.columns)) for x in response.tables])
    app.out.result(response, listing, _loaded(response))


# A query may well start with a comment, which looks like an option.
@command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("sql")
@click.option("--limit", type=click.IntRange(1, 2**62), metavar="N", help="At most this many rows.")
@click.option("--project", default="", help="Whose models ref() names. By default, the current folder's project.")
@click.option("--env", "environment", default="", metavar="NAME", help="Read this environment's own tables.")
def query(app: App, sql: str, limit: int | None, project: str, environment: str) -> None:
    """Run one read-only query, and stream its rows. '-' reads the query from stdin.

    It may hold {{ ref('model') }} and {{ source('source', 'table') }}, and may start with EXPLAIN or EXPLAIN ANALYZE.
    """
    if sql == "-":
        sql = sys.stdin.buffer.read().decode("utf-8-sig")
    request = pb.QueryRequest(
        sql=sql,
        format=ROW_FORMATS[app.out.format],
        limit=limit or 0,
        folder=str(Path.cwd()),
        project=project,
        environment=environment,
    )
    responses = app.client.lake.Query(request)
    first = next(responses)
    print_rows(app, first.columns, (each.data for each in itertools.chain([first], responses)), first.is_plan)


def print_rows(app: App, columns: Sequence[Column], chunks: Iterable[bytes], is_plan: bool) -> None:
    """Prints a result that came in the format which `ROW_FORMATS` gives for the app's."""
    app.out.has_begun = True
    if app.out.format == "table":
        sys.stdout.writelines(rows.drawing(chunks) if is_plan else rows.table(columns, chunks))
    elif sys.stdout.isatty():
        sys.stdout.writelines(map(safe_block, codecs.iterdecode(chunks, "utf-8")))
    else:
        sys.stdout.buffer.writelines(chunks)


@command()
@click.option("--writable", is_flag=True, help="Let the client write too, as a loader must.")
def attach(app: App, writable: bool) -> None:
    """Print the SQL with which any DuckDB client opens the lake. For admins: it may hold credentials."""
    response = app.client.lake.GetAttachSql(pb.GetAttachSqlRequest(writable=writable))
    app.out.result(response, Listing(("sql",), [(response.sql,)]), [response.sql.rstrip()])


def _parts(header: pb.LoadHeader, content: BinaryIO) -> Iterator[pb.LoadRequest]:
    yield pb.LoadRequest(header=header)
    while chunk := content.read(_CHUNK_BYTES):
        yield pb.LoadRequest(data=chunk)


def _loaded(response: pb.LoadResponse) -> Iterator[str]:
    for each in response.tables:
        yield f"Loaded {counted(each.rows, 'row')} into {shown(each.table)}"
        yield indented(", ".join(f"{column.name} {column.type}" for column in each.columns))
