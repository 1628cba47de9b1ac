"""`diff` compares two tables, a table and its past, or an environment and production."""

from collections.abc import Sequence

import click

from lakemill.tables import Table
from lakemill.v1.lake_pb2 import DiffRequest, DiffSide
from lakemill.v1.projects_pb2 import GetProjectRequest
from lakemill.v1.runs_pb2 import Environment
from lakemill_cli import comparing
from lakemill_cli.app import CHECK_FAILED, App, command
from lakemill_cli.arguments import parse_side
from lakemill_cli.comparing import Comparison
from lakemill_cli.refusal import RefusalError
from lakemill_cli.views import diffs

_PRODUCTION = ("production", "prod")


@command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="[B]", default="")
@click.option("--key", multiple=True, metavar="COLUMNS", help="Match rows by these columns, to tell which changed.")
@click.option("--samples", type=click.IntRange(1, 1000), metavar="N", help="Show this many rows of each kind.")
@click.option("--project", default="", help="Whose environment, if several projects have one of that name.")
@click.option("--table", default="", metavar="SCHEMA.TABLE", help="With an environment: only this table.")
def diff(app: App, before: str, after: str, key: tuple[str, ...], samples: int | None, project: str, table: str) -> int:
    """Compare A with B, exactly. Exits 1 if they differ.

    \b
    lakemill diff marts.orders legacy.orders --key order_id   two tables
    lakemill diff marts.orders@41                             a lake snapshot, and now
    lakemill diff 'marts.orders@2026-03-31 09:00'             a time in UTC, and now
    lakemill diff production dev                              production, and an environment
    """
    columns = [column.strip() for each in key for column in each.split(",")]
    if after.lower() in _PRODUCTION:
        before, after = after, before
    if after and before.lower() in _PRODUCTION:
        comparisons = _compare_environment(app, _environment(app, project, after), table, columns, samples or 0)
        identical = all(each.verdict == "identical" for each in comparisons)
        data = {"identical": identical, "tables": [each.to_json() for each in comparisons]}
        app.out.result(data, diffs.counts(comparisons), diffs.report(comparisons) if comparisons else None)
        return 0 if identical else CHECK_FAILED
    old = _side(before)
    if not after and not old.WhichOneof("past"):
        raise click.UsageError(f"compare {before} with what? Name a second table or an environment, or add @SNAPSHOT")
    new = _side(after) if after else DiffSide(table=old.table)
    request = DiffRequest(before=old, after=new, key=columns, sample_size=samples or 0)
    response = app.client.lake.Diff(request)
    comparisons = [Comparison(request, response)]
    app.out.result(response, diffs.counts(comparisons), diffs.report(comparisons))
    return 0 if response.identical else CHECK_FAILED


def _side(text: str) -> DiffSide:
    try:
        return parse_side(text)
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _environment(app: App, project: str, name: str) -> Environment:
    found = comparing.find_environments(app.client, project, name)
    if not found:
        raise RefusalError(f"there is no environment {name!r}: 'lakemill env list' shows those that exist")
    if len(found) > 1:
        raise RefusalError(f"{', '.join(x.project for x in found)} each have an environment {name!r}: add --project")
    return found[0]


def _compare_environment(
    app: App, environment: Environment, only: str, key: Sequence[str], samples: int
) -> list[Comparison]:
    tables = {comparing.in_production(environment, table): table for table in environment.tables}
    if only:
        if (wanted := Table.of(_side(only).table)) not in tables:
            raise RefusalError(f"{environment.name} has not built {wanted}: it reads that table from production")
        tables = {wanted: tables[wanted]}
    models = app.client.projects.GetProject(GetProjectRequest(project=environment.project)).models
    keys = comparing.natural_keys(model.step for model in models)
    return [
        comparing.against_production(app.client, environment, table, key or keys.get(name, ()), samples)
        for name, table in tables.items()
    ]
