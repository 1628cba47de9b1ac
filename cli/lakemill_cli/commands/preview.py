"""`preview` shows a model's rows without building it."""

import click

from lakemill.v1.lake_pb2 import EXPLAIN_PLAN, EXPLAIN_UNSPECIFIED, PreviewRequest
from lakemill.v1.manifest_pb2 import ProjectSource, Selection
from lakemill_cli import comparing, options, rerunning
from lakemill_cli.app import App, command
from lakemill_cli.commands.lake import ROW_FORMATS, print_rows

_MOST_NAMED = 8


@command()
@rerunning.on_save
@options.source
@options.name
@options.selection
@options.environment
@click.option("--limit", type=click.IntRange(1, 2**62), metavar="N", help="Show this many rows, and not 10.")
@click.option("--explain", is_flag=True, help="Show DuckDB's plan of the query, and do not run it.")
def preview(
    app: App, source: ProjectSource, name: str, selection: Selection, environment: str, limit: int | None, explain: bool
) -> None:
    """Show the first rows of one model as DIR has it now. Writes nothing.

    Its ancestors that are edited or not built are computed along with it. The others are read from production, or
    from --env where that has built them.
    """
    request = PreviewRequest(
        source=source,
        project=name,
        selection=selection,
        environment=environment,
        limit=limit or 0,
        format=ROW_FORMATS[app.out.format],
        explain=EXPLAIN_PLAN if explain else EXPLAIN_UNSPECIFIED,
    )
    response = app.client.with_wanted_env(app.client.lake.Preview, request)
    app.out.warn(response.warnings)
    app.out.note(*comparing.sample_notes(app.client, name, environment))
    if inlined := response.inlined:
        more = f" and {len(inlined) - _MOST_NAMED:,} more" if len(inlined) > _MOST_NAMED else ""
        app.out.note(f"note: computed along with {response.model}: {', '.join(inlined[:_MOST_NAMED])}{more}")
    print_rows(app, response.columns, [response.data], is_plan=explain)
