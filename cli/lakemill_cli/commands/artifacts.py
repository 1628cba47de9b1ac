"""`artifacts` writes the files from which other tools learn of a dbt project."""

from pathlib import Path

import click

from lakemill_cli.app import App, command
from lakemill_cli.artifacts import write
from lakemill_cli.listing import Listing


@command()
@click.argument("project")
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), default="target", help="The folder. Default: target."
)
@click.option("--run", "run_id", default="", metavar="RUN", help="Describe this run and its version.")
def artifacts(app: App, project: str, output: Path, run_id: str) -> None:
    """Write dbt's manifest.json, catalog.json, run_results.json and sources.json for PROJECT.

    They describe its current version, the lake's tables as they are, and production's latest build and freshness check.
    """
    paths = [str(path) for path in write(app.client, project, output, run_id)]
    app.out.result(
        {"files": paths}, Listing(("file",), [(path,) for path in paths]), [f"Wrote {each}" for each in paths]
    )
