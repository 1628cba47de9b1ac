"""`init` writes a new project from a template."""

import json
import shlex
from pathlib import Path

import click

from lakemill_cli.app import App, command
from lakemill_cli.listing import Listing
from lakemill_cli.refusal import RefusalError

_TEMPLATES = Path(__file__).parent.parent / "templates"
# DuckDB would take these for a database or for its own schemas.
_TAKEN = ("lake", "memory", "system", "temp", "information_schema", "pg_catalog")


@command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--template",
    type=click.Choice(["starter", "incremental-python"]),
    default="starter",
    help="starter: seeds, models and tests. incremental-python: a Python model that takes only new loads.",
)
def init(app: App, folder: Path, template: str) -> None:
    """Write a small project that builds as it is into DIR. It overwrites nothing."""
    name, origin = folder.resolve().name, _TEMPLATES / template
    files = {
        path.relative_to(origin).as_posix(): path.read_text("utf-8")
        for path in sorted(origin.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    # A schema of its own, so that two starter projects never claim the same table. JSON strings are YAML too.
    files["lakemill.yml"] = f"name: {json.dumps(name)}\ndefault_schema: {json.dumps(_schema_for(name))}\n"
    if taken := [path for path in (*files, "dbt_project.yml") if (folder / path).exists()]:
        raise RefusalError(f"{folder / taken[0]} exists already: name a new folder, or build this one as it is")
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content, "utf-8")
    prose = [*(f"Wrote {folder / path}" for path in files), "", f"Next: lakemill build {shlex.quote(str(folder))}"]
    app.out.result({"folder": str(folder.resolve()), "files": list(files)}, Listing(("file",), zip(files)), prose)


def _schema_for(name: str) -> str:
    """Makes a schema's name from the folder's, if possible one that needs no quotes in SQL."""
    plain = "".join(char if char.isalnum() else "_" for char in name.lower()).strip("_")
    return plain if plain[:1].isalpha() and plain not in _TAKEN else f"project_{plain}"
