"""These are the MCP tools. An agent reads each docstring, and each answer starts with what matters most."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from lakemill.durations import parse_event_time
from lakemill.errors import LakemillError, Reason
from lakemill.v1 import projects_pb2, runs_pb2
from lakemill.v1.lake_pb2 import EXPLAIN_PLAN, EXPLAIN_UNSPECIFIED, ROW_FORMAT_TEXT, PreviewRequest, QueryRequest
from lakemill.v1.manifest_pb2 import Changes, Selection
from lakemill.v1.runs_pb2 import CreateRunRequest, Run, RunOptions
from lakemill_cli import trials
from lakemill_cli.arguments import day_of, parse_moment
from lakemill_cli.client import Client
from lakemill_cli.folder import read_source
from lakemill_cli.listing import shown
from lakemill_cli.profile import add_profile
from lakemill_cli.text import counted, some_of
from lakemill_cli.views import plans, projects, rows, runs
from lakemill_cli.views.diagnostics import described
from lakemill_cli.views.lineage import Graph
from lakemill_cli.watching import ENDED

# Agents' hosts commonly give up on a call after a minute.
_WAIT_SECONDS = 50
_MAX_ROWS, _MAX_FAILED_RUNS = 200, 10
# What each `ci` whose run has not been seen to end would change, by the run's id.
_open_trials: dict[str, Changes] = {}


def list_projects(client: Client) -> Iterable[str]:
    """Lists the projects, with their last run and their schedule."""
    response = client.pages(client.projects.ListProjects, projects_pb2.ListProjectsRequest())
    return projects.projects(response.projects).lines()


def describe_project(client: Client, project: str, model: str = "") -> Iterable[str]:
    """Lists a project's models and their tables. With `model`, gives that model's columns, parents and SQL."""
    view = projects_pb2.MODEL_VIEW_FULL if model else projects_pb2.MODEL_VIEW_BASIC
    response = client.projects.GetProject(projects_pb2.GetProjectRequest(project=project, model=model, view=view))
    return projects.model_details(response.models[0]) if model else projects.details(response)


def plan_directory(client: Client, directory: str) -> Iterator[str]:
    """Checks the project files in a local directory, and says what they change and what is wrong. Writes nothing."""
    response = client.plan(directory)
    yield f"{counted(len(response.errors), 'error')}; {plans.tally(response.changes)}"
    yield from described((*response.errors, *response.warnings))
    yield from plans.consequences(response)
    yield from plans.changed_models(response.changes).lines()


def run_tests(client: Client, project: str, select: str = "") -> Iterable[str]:
    """Runs a project's tests against its tables as they are, and shows each failure with sample rows.

    `select` narrows it: "orders", "+orders" (and its ancestors), "orders+", "staging", "tag:daily".
    """
    return _run(client, CreateRunRequest(project=project, kind=runs_pb2.RUN_KIND_TEST, selection=_selection(select)))


def check_freshness(client: Client, project: str) -> Iterable[str]:
    """Says when each of a project's sources was last loaded, and whether that is within its limits."""
    return _run(client, CreateRunRequest(project=project, kind=runs_pb2.RUN_KIND_FRESHNESS))


def list_failures(client: Client, day: str = "yesterday", project: str = "") -> Iterator[str]:
    """Says which runs failed on a day, and why. `day` is "today", "yesterday" or a date such as 2026-03-31."""
    since, until = day_of(parse_moment(day))
    request = runs_pb2.ListRunsRequest(project=project, state=runs_pb2.RUN_STATE_FAILED)
    request.since.FromDatetime(since)
    request.until.FromDatetime(until)
    failed = client.pages(client.runs.ListRuns, request).runs
    cut = f"; the latest {_MAX_FAILED_RUNS} follow" if len(failed) > _MAX_FAILED_RUNS else ""
    yield f"{counted(len(failed), 'run')} failed on {since:%Y-%m-%d}{cut}."
    for each in failed[:_MAX_FAILED_RUNS]:
        run = client.get_run(each.id)
        yield from (f"{shown(run.create_time)} {runs.summary(run)}", *runs.problems(run))


def show_run(client: Client, run_id: str) -> Iterable[str]:
    """Says how a run is going or how it ended, with its failures."""
    return _outcome(client.get_run(run_id))


def trace_column(client: Client, column: str) -> Iterator[str]:
    """Shows the columns that feed `column` ("schema.table.column") and those that it feeds, across projects."""
    lineage = client.projects.GetLineage(projects_pb2.GetLineageRequest(column=column)).columns
    yield from described(lineage.warnings)
    yield from Graph.of_columns(lineage).tree()


def preview(
    client: Client, directory: str, model: str, limit: int = 10, environment: str = "", explain: bool = False
) -> Iterator[str]:
    """Gives the first rows (at most 200) of a model as the files in a local directory have it now. Writes nothing.

    Edited or unbuilt ancestors are computed along with it, and the others are read from production or `environment`.
    With `explain`, gives DuckDB's plan instead.
    """
    request = PreviewRequest(
        source=add_profile(read_source(Path(directory))),
        selection=_selection(model),
        environment=environment,
        limit=max(1, min(limit, _MAX_ROWS)),
        format=ROW_FORMAT_TEXT,
        explain=EXPLAIN_PLAN if explain else EXPLAIN_UNSPECIFIED,
    )
    response = client.with_wanted_env(client.lake.Preview, request)
    yield from described(response.warnings)
    if response.inlined:
        yield f"Computed along with it: {some_of(response.inlined)}"
    yield "".join(rows.drawing([response.data]) if explain else rows.table(response.columns, [response.data]))


def query(client: Client, sql: str, limit: int = 50, project: str = "", environment: str = "") -> Iterator[str]:
    """Runs one read-only DuckDB query on the lake, and gives up to `limit` rows (at most 200).

    With `project` it may hold {{ ref('model') }} and {{ source('source', 'table') }}, and with `environment` too it
    reads that environment's tables. It may start with EXPLAIN or EXPLAIN ANALYZE.
    """
    limit = max(1, min(limit, _MAX_ROWS))
    # One more than is shown, to learn whether there are more.
    request = QueryRequest(
        sql=sql,
        format=ROW_FORMAT_TEXT,
        limit=limit + 1,
        folder=str(Path.cwd()),
        project=project,
        environment=environment,
    )
    responses = list(client.lake.Query(request))
    if responses[0].is_plan:
        yield "".join(rows.drawing(each.data for each in responses))
        return
    lines = [line + b"\n" for line in b"".join(each.data for each in responses).splitlines()]
    if len(lines) > limit:
        yield f"The result has more than {counted(limit, 'row')}. These are the first."
    yield "".join(rows.table(responses[0].columns, lines[:limit]))


def run_model(client: Client, project: str, model: str, with_dependencies: bool = True) -> Iterable[str]:
    """Builds and tests one model in production, after the models that it depends on. Unchanged ones are skipped."""
    return _run(client, CreateRunRequest(project=project, selection=_selection("+" * with_dependencies + model)))


def run_folder(client: Client, project: str, folder: str = "") -> Iterable[str]:
    """Builds and tests, in production, the models in one folder of a project, such as "staging". Empty for all."""
    return _run(client, CreateRunRequest(project=project, selection=_selection(folder)))


def full_refresh(client: Client, project: str, model: str) -> Iterable[str]:
    """Rebuilds one model's table from scratch in production. Rows that its sources no longer hold are lost."""
    # A name that is really a selector must not refresh half of the project.
    client.projects.GetProject(projects_pb2.GetProjectRequest(project=project, model=model))
    options = RunOptions(full_refresh=True, force=True)
    return _run(client, CreateRunRequest(project=project, selection=_selection(model), options=options))


def backfill(client: Client, project: str, select: str, start: str, end: str) -> Iterable[str]:
    """Computes a range of time of incremental models again in production, and replaces just that range.

    `start` is in the range and `end` is not: dates or times such as 2026-03-01, in UTC. `select` is "orders", or
    "orders+" to go on to its descendants.
    """
    if not select.strip():
        raise ValueError("name the models in `select`")
    options = RunOptions(backfill=True)
    options.event_time_start.FromDatetime(parse_event_time(start))
    options.event_time_end.FromDatetime(parse_event_time(end))
    return _run(client, CreateRunRequest(project=project, selection=_selection(select), options=options))


def ci(client: Client, directory: str = "", select: str = "", run_id: str = "") -> Iterator[str]:
    """Builds and tests what a local directory changes in a throwaway environment, and compares it with production.

    Production is never written. If the answer says that the run has not ended, call this again with its `run_id`.
    """
    if not run_id:
        if not directory:
            raise ValueError("give the project's directory, or the run_id of a call that has not ended")
        request = trials.run_request(add_profile(read_source(Path(directory))))
        request.selection.CopyFrom(_selection(select))
        queued = client.create_run(request)
        _open_trials[run_id := queued.run.id] = queued.changes
    elif run_id not in _open_trials:
        raise ValueError(f"no call of ci waits for the run {run_id!r}: leave run_id out, or use show_run")
    if (run := _waited_for(client, run_id)).state not in ENDED:
        yield f"Run {run_id} has not ended: call ci again with that run_id."
        return
    trial = trials.conclude(client, run, _open_trials.pop(run_id))
    yield from ("ci passed" if trial.passed else "ci failed", *trials.report(trial), *filter(None, [trial.warning]))


def build_directory(client: Client, directory: str, environment: str = "") -> Iterator[str]:
    """Stores the project files in a local directory as the current version, then builds and tests it in production.

    With `environment`, builds what differs into schemas of that name instead, and leaves production alone.
    """
    source = add_profile(read_source(Path(directory)))
    request = CreateRunRequest(source=source, environment=environment) if environment else CreateRunRequest()
    if not environment:
        applied = client.apply_for(request, projects_pb2.ApplyProjectRequest(source=source))
        yield from (plans.headline(applied), *described(applied.warnings))
    yield from _run(client, request)


READING = (
    list_projects,
    describe_project,
    plan_directory,
    run_tests,
    check_freshness,
    list_failures,
    show_run,
    trace_column,
    preview,
    query,
)
WRITING = (run_model, run_folder, full_refresh, backfill, ci, build_directory)


def _selection(text: str) -> Selection:
    return Selection(select=[text] if text else [])


def _run(client: Client, request: CreateRunRequest) -> Iterable[str]:
    return _outcome(_waited_for(client, client.create_run(request).run.id))


def _waited_for(client: Client, run_id: str) -> Run:
    """Returns the run once it has ended, or as it stands when the host would soon give up."""
    try:
        deque(client.runs.WatchRun(runs_pb2.WatchRunRequest(run_id=run_id), timeout=_WAIT_SECONDS), maxlen=0)
    except LakemillError as error:
        if error.reason not in (Reason.DEADLINE_EXCEEDED, Reason.UNAVAILABLE):
            raise
    return client.get_run(run_id)


def _outcome(run: Run) -> Iterator[str]:
    if run.state not in ENDED:
        yield f"Run {run.id} has not ended ({run.waiting_for or runs.tally(run) or 'running'}): call show_run later."
        return
    yield runs.summary(run)
    yield from runs.problems(run)
    if run.kind == runs_pb2.RUN_KIND_FRESHNESS:
        yield from runs.freshness(run).lines()
    yield from (runs.step_line(step) for step in run.steps if step.state == runs_pb2.STEP_STATE_BUILT)
