"""Several commands share these groups of options. Each group reaches a command as one finished value."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lakemill.v1.manifest_pb2 import ProjectSource, Selection
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ProjectSettings
from lakemill.v1.runs_pb2 import RunOptions
from lakemill_cli.app import App
from lakemill_cli.arguments import EVENT_TIME, PAIR, TIME_LIMIT, VARIABLES
from lakemill_cli.folder import read_source
from lakemill_cli.profile import add_profile


class OptionGroup:
    """This decorator adds `params` to a command, and passes it `make(**their values)` as `argument`."""

    def __init__(self, argument: str, make: Callable[..., object], *params: click.Parameter) -> None:
        self._argument, self._make, self._params = argument, make, params

    def __call__(self, function: Callable[..., int | None]) -> Callable[..., int | None]:
        @functools.wraps(function)
        def gather(*args: Any, **values: Any) -> int | None:
            own = {param.name: values.pop(param.name) for param in self._params if param.name}
            return function(*args, **values, **{self._argument: self._make(**own)})

        vars(gather)["__click_params__"] = [*vars(function).get("__click_params__", []), *reversed(self._params)]
        return gather


def _option(names: str, help_text: str, **settings: Any) -> click.Option:
    return click.Option(names.split(), help=help_text, **settings)


def _flag(names: str, help_text: str) -> click.Option:
    return _option(names, help_text, is_flag=True)


def _variables(variables: tuple[tuple[str, str], ...], mapping: dict[str, str] | None) -> dict[str, str]:
    return (mapping or {}) | dict(variables)


def _source(
    folder: str, variables: tuple[tuple[str, str], ...], mapping: dict[str, str] | None, **profile: str | None
) -> ProjectSource:
    context = click.get_current_context()
    if not Path(folder).is_dir() and context.params.get("select"):
        context.fail(f"{folder!r} is not a folder. To select several models, quote them: --select 'a b'")
    return add_profile(read_source(Path(folder), _variables(variables, mapping)), **profile)


def _selection(select: tuple[str, ...], exclude: tuple[str, ...], selector: str | None) -> Selection:
    if selector is not None and select:
        raise click.UsageError("give --selector or --select, not both. To join them: --select 'selector:NAME orders'")
    return Selection(select=select if selector is None else [f"selector:{selector}"], exclude=exclude)


def _settings(clear_cron: bool, enable: bool, disabled: bool, **given: Any) -> ProjectSettings:
    if enable and disabled:
        raise click.UsageError("give --enable or --disabled, not both")
    if clear_cron and given["cron"]:
        raise click.UsageError("give --cron or --clear-cron, not both")
    given |= {"cron": "" if clear_cron else given["cron"], "enabled": enable if enable or disabled else None}
    return ProjectSettings(**given)


def _run_options(timeout: float | None, step_timeout: float | None, **given: Any) -> RunOptions:
    return RunOptions(run_timeout_seconds=timeout or 0, step_timeout_seconds=step_timeout or 0, **given)


_VARIABLES = (
    _option("--var variables", "Set a variable of the templates. The value is YAML.", type=PAIR, multiple=True),
    _option("--vars mapping", "Set several, as in dbt: '{days: 7, region: north}'.", type=VARIABLES),
)

variables = OptionGroup("variables", _variables, *_VARIABLES)

source = OptionGroup(
    "source",
    _source,
    click.Argument(["folder"], metavar="[DIR]", default=".", type=click.Path()),
    *_VARIABLES,
    _option("--target -t", "The dbt profile's target. It is kept until another is given. '' for the default."),
    _option("--profile", "The dbt profile, in place of the one that the project file names.", metavar="NAME"),
    _option("--profiles-dir", "The folder of dbt's profiles.yml, in place of DIR or ~/.dbt.", metavar="FOLDER"),
)

name = click.option("--name", default="", help="The project's name, in place of the project file's or the folder's.")

same_project = click.option(
    "--same-project", is_flag=True, help="DIR is a copy of the project of its name, although git does not show it."
)

selection = OptionGroup(
    "selection",
    _selection,
    _option(
        "--select -s", "Only these models: m, +m, m+, a folder, tag:t, source:s.", multiple=True, metavar="SELECTOR"
    ),
    _option("--exclude", "All but these models.", multiple=True, metavar="SELECTOR"),
    _option("--selector", "Only the models of this selector in selectors.yml.", metavar="NAME"),
)

settings = OptionGroup(
    "settings",
    _settings,
    _option("--description", "What the project is for. '' clears it."),
    _option("--display-name", "The name that the web page shows."),
    _option("--compute-profile", "The size of its sessions, such as small or large. 'default' resets it."),
    _option("--cron", "Run on this schedule, such as '0 * * * *'."),
    _option("--cron-timezone", "The schedule's time zone, such as Europe/Paris."),
    _flag("--clear-cron", "Remove the schedule."),
    _option("--full-refresh-cron", "Fully refresh on this schedule. '' clears it."),
    _option("--on-change/--no-on-change", "Run when a source table gets a new commit.", default=None),
    _flag("--enable", "Resume the schedule."),
    _flag("--disabled", "Pause the schedule."),
    _option("--failure-webhook", "POST to this URL when a run fails. '' clears it.", metavar="URL"),
    _option("--run-time-limit run_timeout_seconds", "The project's limit for a run. 0 for none.", type=TIME_LIMIT),
    _option("--step-time-limit step_timeout_seconds", "The project's limit for a step. 0 for none.", type=TIME_LIMIT),
)

# `source` and `settings` are filled in by the command.
applying = OptionGroup(
    "request",
    ApplyProjectRequest,
    _option("--name", "The project's name, in place of the project file's or the folder's."),
    _option("--default-schema", "The schema of models that name none."),
    _flag("--clear-vars", "Forget the variables that earlier applies stored."),
    _flag("--adopt", "Take over tables and exports that the project did not make, or a project from another folder."),
    _flag("--allow-breaking", "Go ahead although a contract breaks, or another project loses a column."),
    _option("--share-with", "Share a new project with this identity.", multiple=True, metavar="IDENTITY"),
)

_CHECKING = (
    _flag("--fail-fast", "Stop at the first failure."),
    _flag("--store-failures", "Keep each failed test's rows in a table."),
    _option("--threads", "Use up to this many sessions at once.", type=click.IntRange(1, 1024), metavar="N"),
    _option("--timeout", "Fail this run after so long, such as 30m.", type=TIME_LIMIT),
    _option("--step-timeout", "Fail a step of this run after so long.", type=TIME_LIMIT),
)

checking = OptionGroup("run_options", _run_options, *_CHECKING)

building = OptionGroup(
    "run_options",
    _run_options,
    _flag("--full-refresh", "Rebuild incremental models from scratch."),
    _flag("--force", "Rebuild models although nothing has changed."),
    _flag("--atomic", "Commit all the models or none."),
    _option("--event-time-start", "Microbatch models compute the batches from this time on, in UTC.", type=EVENT_TIME),
    _option("--event-time-end", "They stop before this time.", type=EVENT_TIME),
    *_CHECKING,
)


def run(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Adds the argument RUN, which reaches the command as `run_id`."""

    @functools.wraps(function)
    def resolve(app: App, run: str, **values: Any) -> int | None:
        return function(app, run_id=app.client.run_id(run), **values)

    return click.argument("run")(resolve)


environment = click.option("--env", "environment", default="", metavar="NAME", help="An environment, not production.")

run_results = click.option(
    "--run-results",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the outcome to this file, in the shape of dbt's run_results.json.",
)

waiting = click.option("--wait/--no-wait", default=True, help="Wait for the run to end. On by default.")
