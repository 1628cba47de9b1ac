"""This module shows a run's progress on stderr."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lakemill.v1.runs_pb2 import STEP_STATE_PENDING, STEP_STATE_RUNNING, STEP_STATE_STAGED, STEP_STATE_UNCHANGED, Run
from lakemill_cli.output import Output, for_terminal
from lakemill_cli.text import safe_line, some_of
from lakemill_cli.views.runs import step_line

if TYPE_CHECKING:
    import rich.progress

_UNDER_WAY = (STEP_STATE_PENDING, STEP_STATE_RUNNING, STEP_STATE_STAGED)
# A shorter wait, as for the runner of a stack that has just started, is no news.
_QUIET_WAIT_SECONDS = 1.0


class Progress:
    """This prints a line for each step that ends or has done more batches, and says what a queued run waits for."""

    def __init__(self, out: Output) -> None:
        self._out = out
        self._states: dict[str, int] = {}
        self._batches: dict[str, int] = {}
        self._waiting_for = ""
        self._announcement: threading.Timer | None = None

    def update(self, run: Run) -> None:
        """A step may be sent again, after a reconnection and at the end, and is told only once."""
        self.wait_for(run.waiting_for)
        lines = []
        for step in run.steps:
            if self._states.get(step.model) != step.state:
                self._states[step.model] = step.state
                # Unchanged steps are only counted: a thousand of them would bury the one that was built.
                if step.state not in (*_UNDER_WAY, STEP_STATE_UNCHANGED):
                    lines.append(step_line(step))
            if step.state == STEP_STATE_RUNNING and step.batches.done > self._batches.get(step.model, 0):
                self._batches[step.model] = step.batches.done
                lines.append(step_line(step))
        if lines:
            self.say(*lines)

    def wait_for(self, what: str) -> None:
        if what == self._waiting_for:
            return
        if self._announcement:
            self._announcement.cancel()
        self._waiting_for = what
        if what:
            self._announcement = threading.Timer(_QUIET_WAIT_SECONDS, self.say, [f"waiting: {what}"])
            self._announcement.daemon = True
            self._announcement.start()

    def say(self, *lines: str) -> None:
        self._out.note(*lines)


class LiveProgress(Progress):
    """On a terminal, this also keeps a live bar below the lines."""

    def __init__(self, out: Output, bar: "rich.progress.Progress") -> None:
        super().__init__(out)
        self._bar = bar
        self._task = bar.add_task("queued", total=None)

    def update(self, run: Run) -> None:
        super().update(run)
        running = [model for model, state in self._states.items() if state == STEP_STATE_RUNNING]
        done = sum(state not in (STEP_STATE_PENDING, STEP_STATE_RUNNING) for state in self._states.values())
        doing = some_of(running, 3) or ("committing" if STEP_STATE_STAGED in self._states.values() else "")
        description = safe_line(doing or run.waiting_for)
        self._bar.update(self._task, total=run.counts.total or None, completed=done, description=description)

    def say(self, *lines: str) -> None:
        from rich.text import Text

        self._bar.console.print(Text.from_ansi(for_terminal("\n".join(lines), sys.stderr)), soft_wrap=True)


@contextlib.contextmanager
def progress_for(out: Output) -> Iterator[Progress]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield Progress(out)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(24),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield LiveProgress(out, bar)
