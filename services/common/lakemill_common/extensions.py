"""Finds the files of the extensions that projects ask for."""

import contextlib
from pathlib import Path

import duckdb

from lakemill.extension_files import extension_file, is_installed
from lakemill.tables import literal
from lakemill_common.engine_options import EngineOptions


class ExtensionError(Exception):
    """An extension is not allowed, or cannot be had."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(f"{message}: {hint}")
        self.message, self.hint = message, hint


def file_of(extension: str, options: EngineOptions, *, download: bool = True) -> str:
    """Returns the file to load: a wheel's, else one that DuckDB has installed. DuckDB checks its signature."""
    if extension not in options.extensions:
        hint = "have it listed in LAKEMILL_ALLOWED_EXTENSIONS"
        raise ExtensionError(f"the extension {extension!r} is not allowed", hint)
    if is_installed(extension):
        return extension_file(extension)
    config = {"autoinstall_known_extensions": False} | (
        {"extension_directory": options.directory} if options.directory else {}
    )
    hint = f"install the Python package duckdb-extension-{extension}=={duckdb.__version__} beside Lakemill"
    with duckdb.connect(config=config) as connection:  # type: ignore[arg-type]
        listing = f"SELECT install_path FROM duckdb_extensions() WHERE extension_name = {literal(extension)}"
        if options.repository and download:
            source = "core" if options.repository == "core" else literal(options.repository)
            try:
                connection.execute(f"INSTALL {literal(extension)} FROM {source}")
            except duckdb.Error as error:
                cause = str(error).partition("\n")[0]
                raise ExtensionError(f"the extension {extension!r} cannot be downloaded ({cause})", hint) from None
        paths = [path for (path,) in connection.execute(listing).fetchall() if Path(path).is_file()]
    if not paths:
        hint += ", or set LAKEMILL_EXTENSION_REPOSITORY=core to let DuckDB download it"
        raise ExtensionError(f"the extension {extension!r} is not installed", hint)
    return str(paths[0])


def at_hand(options: EngineOptions) -> list[str]:
    """Returns the allowed extensions that need no download."""
    found = []
    for extension in options.extensions:
        with contextlib.suppress(ExtensionError):
            file_of(extension, options, download=False)
            found.append(extension)
    return found
