"""`query` and `attach` reach the lake outside any run."""

import codecs
import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from lakemill.v1 import lake_pb2 as pb
from lakemill.v1.step_pb2 import Column
from lakemill_cli import comparing
from lakemill_cli.app import App, command
from lakemill_cli.listing import Listing
from lakemill_cli.text import counted, safe_block
from lakemill_cli.views import rows

ROW_FORMATS = {"table": pb.ROW_FORMAT_TEXT, "json": pb.ROW_FORMAT_JSON, "csv": pb.ROW_FORMAT_CSV}


# A query may well start with a comment, which looks like an option.
@command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("sql")
@click.option("--limit", type=click.IntRange(1, 2**62), metavar="N", help="At most this many rows.")
@click.option("--project", default="", help="Whose models ref() names. By default, the current folder's project.")
@click.option("--env", "environment", default="", metavar="NAME", help="Read this environment's own tables.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the rows to this file: .parquet, .csv, .tsv, .json, .jsonl or .xlsx.",
)
def query(app: App, sql: str, limit: int | None, project: str, environment: str, output: Path | None) -> None:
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
        file_name=output.name if output else "",
    )
    responses = app.client.lake.Query(request)
    first = next(responses)
    app.out.note(*comparing.sample_notes(app.client, project, environment))
    chunks = (each.data for each in itertools.chain([first], responses))
    if not output:
        print_rows(app, first.columns, chunks, first.is_plan)
        return
    _save(output, chunks)
    listing, said = Listing(("file", "rows"), [(str(output), first.rows)]), f"Wrote {counted(first.rows, 'row')}"
    app.out.result({"file": str(output), "rows": first.rows}, listing, [f"{said} to {output}"])


def _save(path: Path, chunks: Iterable[bytes]) -> None:
    """A query may fail after its first bytes, so the file takes its name only once it is whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            file.writelines(chunks)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
