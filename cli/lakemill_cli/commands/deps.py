"""`deps` installs the dbt packages that a project declares."""

from pathlib import Path

import click

from lakemill_cli import options
from lakemill_cli.app import App, command
from lakemill_cli.deps.installing import install
from lakemill_cli.listing import Listing

_ADDRESS_KEYS = ("package", "git", "local", "tarball")


@command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--upgrade", is_flag=True, help="Choose the newest versions again, whatever package-lock.yml says.")
@click.option("--lock", is_flag=True, help="Write package-lock.yml, and install nothing.")
@options.variables
def deps(app: App, folder: Path, upgrade: bool, lock: bool, variables: dict[str, str]) -> None:
    """Install the packages of DIR's packages.yml, and those that they need, at the versions of package-lock.yml."""
    entries = install(folder.resolve(), variables, upgrade=upgrade, lock_only=lock)
    rows = ((each["name"], _first(each, _ADDRESS_KEYS), _first(each, ("version", "revision"))) for each in entries)
    listing = Listing(("package", "from", "version"), rows, f"{folder / 'packages.yml'} declares no packages")
    app.out.result({"packages": entries}, listing)


def _first(entry: dict[str, str], keys: tuple[str, ...]) -> str:
    return next((entry[key] for key in keys if key in entry), "")
