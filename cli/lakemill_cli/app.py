"""This module gives each command its `App`, and turns errors into messages and exit codes."""

import functools
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from lakemill.errors import LakemillError, Reason
from lakemill_cli.local_stack import LocalStack
from lakemill_cli.output import Output

if TYPE_CHECKING:
    from lakemill_cli.client import Client

CHECK_FAILED, REFUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


class App:
    """An app gives a command its output, and a connection to the catalog that opens at first use."""

    def __init__(self, out: Output, server: str) -> None:
        self.out = out
        # Empty for the local stack.
        self.server = server

    @functools.cached_property
    def client(self) -> "Client":
        return click.get_current_context().with_resource(self.connect())

    def connect(self) -> "Client":
        stack = None if self.server else LocalStack.of_user()
        if stack:
            stack.launch()
        # Imported only now, so that a stack that was stopped starts meanwhile.
        from lakemill_cli.client import Client

        return Client(self.server, note=self.out.note, stack=stack)


def command(
    name: str | None = None, *, formats: Sequence[str] = ("table", "json", "csv"), **settings: Any
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Makes a command of a function that takes an `App` first and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(output_format: str | None, server: str | None, debug: bool, **arguments: Any) -> None:
            before_command = click.get_current_context().find_root().params
            out = Output(output_format or before_command.get("output_format") or "table")
            app = App(out, server or before_command.get("server") or os.environ.get("LAKEMILL_SERVER", ""))
            try:
                status = function(app, **arguments)
                sys.stdout.flush()
            except KeyboardInterrupt:
                status = INTERRUPTED
            except BrokenPipeError:
                status = PIPE_CLOSED
            except (click.ClickException, click.Abort):
                raise
            except Exception as error:
                if debug or before_command.get("debug"):
                    traceback.print_exc()
                _report(out, error)
            sys.exit(status or 0)

        made: click.Command = click.command(name, **settings)(run)
        made.params += [
            click.Option(["--format", "output_format"], type=click.Choice(formats), help="How to print the result."),
            click.Option(["--server"], metavar="ADDRESS", help="A catalog to use in place of the local stack."),
            click.Option(["--debug"], is_flag=True, help="Show tracebacks."),
        ]
        return made

    return decorate


def _report(out: Output, error: Exception) -> NoReturn:
    match error:
        case LakemillError():
            failure = error
        case OSError(filename=str(filename)):
            failure = LakemillError(Reason.INVALID_ARGUMENT, f"{filename}: {error.strerror}")
        case OSError() | UnicodeError():
            failure = LakemillError(Reason.INVALID_ARGUMENT, str(error))
        case _:
            failure = LakemillError(Reason.INTERNAL, f"unexpected {error!r}: --debug shows where")
    out.error(failure.reason, failure.message, failure.diagnostics)
    sys.exit(REFUSED)
