"""`load` brings files into the lake, and `drop` removes such a table."""

from collections.abc import Iterator
from typing import Any

import click

from lakemill.v1 import lake_pb2 as pb
from lakemill.v1.step_pb2 import TableName
from lakemill_cli import loading
from lakemill_cli.app import App, command
from lakemill_cli.arguments import PAIR, TABLE
from lakemill_cli.listing import Listing, shown
from lakemill_cli.text import counted, indented


@command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--table", type=TABLE, help="Where the rows go. For a DuckDB file: the one table to copy.")
@click.option("--schema", default="", help="For a DuckDB file: copy its tables into this schema, not their own.")
@click.option("--append", is_flag=True, help="Add to the table if it exists.")
@click.option("--replace", is_flag=True, help="Replace the table if it exists.")
@click.option("--add-columns", is_flag=True, help="With --append: take new columns, and leave missing ones NULL.")
@click.option("--skip-loaded", is_flag=True, help="Leave out the files that the table already has.")
@click.option("--allow-repeats", is_flag=True, help="Load a file even if the table already has it.")
@click.option("--input-format", type=click.Choice(["csv", "parquet", "json", "excel"]), help="Whatever the names say.")
@click.option("--sheet", help="Excel: the sheet's name, if there are several.")
@click.option("--column-type", "column_types", type=PAIR, multiple=True, help="CSV: a column's type, as zip=VARCHAR.")
@click.option("--null-value", "null_values", multiple=True, help="CSV: a value that means NULL, such as NA.")
@click.option("--no-header", is_flag=True, help="CSV: the first line is a row.")
@click.option("--columns", metavar="A,B,...", help="CSV: the names for a file that has no header.")
@click.option("--delimiter", help="CSV: the character between fields. '\\t' for a tab.")
@click.option("--escape", type=click.Choice(['"', "\\"]), help="CSV: what stands before a quote inside quotes.")
@click.option("--date-format", help="CSV: how dates are written, such as %d/%m/%Y.")
@click.option("--decimal-separator", type=click.Choice([".", ","]), help="CSV: what starts a number's decimals.")
@click.option("--encoding", help="CSV: utf-8, utf-16 or latin-1.")
def load(
    app: App,
    paths: tuple[str, ...],
    table: TableName | None,
    schema: str,
    append: bool,
    replace: bool,
    skip_loaded: bool,
    allow_repeats: bool,
    input_format: str | None,
    column_types: tuple[tuple[str, str], ...],
    columns: str | None,
    **header_fields: Any,
) -> None:
    """Load files into the lake in one commit. A PATH is a file, a folder, a glob, or '-' for stdin.

    A name's ending says whether it is CSV, Parquet, JSON, Excel or a DuckDB file, and gzip and zstd are unpacked. The
    options for CSV also serve Excel. What is not given is detected, and what is ambiguous is refused. So is a table
    that exists, unless --append or --replace says what to do, and a file that the table already has.
    """
    for names, both in {
        "--append or --replace": append and replace,
        "--table SCHEMA.TABLE or --schema": table and schema,
        "--skip-loaded or --allow-repeats": skip_loaded and allow_repeats,
    }.items():
        if both:
            raise click.UsageError(f"give {names}, not both")
    if header_fields["add_columns"] and not append:
        raise click.UsageError("--add-columns needs --append")
    header = pb.LoadHeader(
        table=table or TableName(schema=schema),
        mode=pb.LOAD_MODE_APPEND if append else pb.LOAD_MODE_REPLACE if replace else pb.LOAD_MODE_UNSPECIFIED,
        repeats=pb.REPEATS_SKIP if skip_loaded else pb.REPEATS_LOAD if allow_repeats else pb.REPEATS_UNSPECIFIED,
        format=pb.FileFormat.Value(f"FILE_FORMAT_{(input_format or 'unspecified').upper()}"),
        column_types=dict(column_types),
        column_names=[name.strip() for name in columns.split(",")] if columns else None,
        **header_fields,
    )
    response = loading.load(app.client, paths, header, app.out.note)
    app.out.note(*(f"warning: {warning}" for warning in response.warnings))
    listing = Listing(("table", "rows", "columns"), [(x.table, x.rows, len(x.columns)) for x in response.tables])
    app.out.result(response, listing, _loaded(response))


@command()
@click.argument("table", type=TABLE)
def drop(app: App, table: TableName) -> None:
    """Drop TABLE, as SCHEMA.TABLE, unless a project builds it. Those go with `prune`."""
    response = app.client.lake.DropTable(pb.DropTableRequest(table=table))
    app.out.note(*(f"warning: the project {project} reads {shown(table)}" for project in response.readers))
    app.out.result(response, Listing(("table",), [(table,)]), [f"Dropped {shown(table)}"])


def _loaded(response: pb.LoadResponse) -> Iterator[str]:
    for each in response.tables:
        origin = f" from {counted(len(each.files), 'file')}" * (len(each.files) + len(each.skipped_files) > 1)
        skipped = f", and skipped {counted(len(each.skipped_files), 'file')} that it has" * bool(each.skipped_files)
        yield f"Loaded {counted(each.rows, 'row')}{origin} into {shown(each.table)}{skipped}"
        yield indented(", ".join(f"{column.name} {column.type}" for column in each.columns))
