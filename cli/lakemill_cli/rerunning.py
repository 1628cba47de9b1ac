"""This module gives a command `--watch`, which runs it again each time that a file of the project is saved."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lakemill.errors import LakemillError
from lakemill_cli.app import INTERRUPTED, App
from lakemill_cli.folder import file_stamps
from lakemill_cli.output import Output

# Notifications would miss saves on shared and mounted folders, and a look at 1,000 files takes about 10 ms.
_POLL_SECONDS = 0.2


def on_save(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Adds the option. It stands above `options.source`, so that each round reads the folder anew."""

    @click.option("--watch", is_flag=True, help="Run again each time that a file is saved, until Ctrl-C.")
    @functools.wraps(function)
    def repeat(app: App, watch: bool, **values: Any) -> int | None:
        folder = Path(values["folder"])
        if not (watch and folder.is_dir()):
            return function(app, **values)
        while True:
            # The stamps are from before the round, so a save during it starts another.
            seen = _stamps(folder)
            try:
                if function(app, **values) == INTERRUPTED:
                    return INTERRUPTED
            except LakemillError as error:
                app.out.error(error.reason, error.message, error.diagnostics)
            except FileNotFoundError as error:
                app.out.note(f"error: {error.filename}: {error.strerror}")
            sys.stdout.flush()
            app.out.note("", "waiting: save a file to run this again, or press Ctrl-C")
            while _stamps(folder) in (seen, None):
                time.sleep(_POLL_SECONDS)
            app.out = Output(app.out.format)

    return repeat


def _stamps(folder: Path) -> object:
    """Returns None while a file is missing, as it is for a moment when an editor replaces it."""
    with contextlib.suppress(FileNotFoundError):
        return file_stamps(folder.resolve())
    return None
