"""Every call that reads, on a project of the usual size and on one ten times as large."""

import contextlib
import re
import shutil
import statistics
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import httpx
from playwright.sync_api import Page, sync_playwright

from benchmarks import measure, shapes
from benchmarks.bench import Bench
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.report import Figure, Row, at_most, duration
from benchmarks.tools.lakemill import PROGRAMS, Lakemill
from lakemill.v1 import access_pb2, lake_pb2, projects_pb2, runs_pb2
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from lakemill.v1.projects_pb2 import GetLineageRequest, GetProjectRequest, ModelView
from lakemill.v1.step_pb2 import TableName
from lakemill_gateway.routes import PREFIX, ROUTES

Calls = dict[str, Callable[[], object]]


def usual_project(bench: Bench) -> Iterator[Row]:
    project = shapes.layered(bench.scaled(1000, least=10))
    with Lakemill.fresh(project) as mill:
        mill.run("apply")
        run_id = mill.run_to_end(mill.folder.name).id
        mill.write(project.with_leaf_edited(1))
        mill.run("apply")
        yield from _timed(bench, mill, {**_project_calls(mill), **_other_calls(mill, run_id), **_commands(mill)})
        with _gateway(mill) as client:
            yield from _timed(bench, mill, routes := _routes(mill, client, run_id))
            rpc = _median(bench, _project_calls(mill)["`GetProject`"])
            ratio = _median(bench, routes["`GET /projects/{project}`"]) / rpc
            yield Figure("The project's HTTP route against its RPC", f"{ratio:.1f}x", "3x", ratio <= 3)
            yield _page(bench, mill, client)


def huge_project(bench: Bench) -> Iterator[Row]:
    usual, huge = (shapes.layered(bench.scaled(count, least=count // 100)) for count in (1000, 10_000))

    def plan_and_apply(mill: Lakemill) -> Sample:
        return measure.total([mill.plan(), mill.run("apply")])

    with Lakemill.fresh(usual) as mill:
        baseline = plan_and_apply(mill)
    with Lakemill.fresh(huge) as mill:
        label = f"Cold `plan`, then `apply`, of {len(huge.models):,} models, against {len(usual.models):,}"
        yield at_most(label, plan_and_apply(mill), baseline, 12)
        mill.write(huge.with_leaf_edited(1))
        mill.run("apply")
        yield from _timed(bench, mill, calls := _project_calls(mill))
        seconds = _median(bench, calls["`ListContracts`"])
        yield Figure(f"The contracts of {len(huge.models):,} models", duration(seconds), "1 s", seconds < 1)


def _median(bench: Bench, call: Callable[[], object]) -> float:
    return statistics.median(measure.latency(call) for _ in bench.rounds())


def _timed(bench: Bench, mill: Lakemill, calls: Calls) -> Iterator[Row]:
    for name, call in calls.items():
        seconds = [measure.latency(call) for _ in bench.rounds()]
        measured = f"{duration(statistics.median(seconds))} (first call {duration(seconds[0])})"
        yield Figure(f"{name}, {len(mill.project.models):,} models", measured)


def _project_calls(mill: Lakemill) -> Calls:
    name, leaf, projects = mill.folder.name, mill.project.models[-1].name, mill.projects

    def get(**fields: Any) -> Callable[[], object]:
        return partial(projects.GetProject, GetProjectRequest(project=name, **fields))

    return {
        "`ListProjects`": partial(projects.ListProjects, projects_pb2.ListProjectsRequest()),
        "`GetProject`": get(),
        "`GetProject`, the graph": get(view=ModelView.MODEL_VIEW_GRAPH),
        "`GetProject`, with all SQL": get(view=ModelView.MODEL_VIEW_FULL),
        "`GetProject`, one model with its AST": get(view=ModelView.MODEL_VIEW_FULL, model=leaf, include_ast=True),
        "`ListVersions`": partial(projects.ListVersions, projects_pb2.ListVersionsRequest(project=name)),
        "`CompareVersions`": partial(
            projects.CompareVersions, projects_pb2.CompareVersionsRequest(project=name, before=1, after=2)
        ),
        "`GetLineage` of the project": partial(projects.GetLineage, GetLineageRequest(project=name)),
        "`GetLineage` of a source": partial(projects.GetLineage, GetLineageRequest(source_table="raw.source_0")),
        "`GetLineage` of a leaf's column": partial(
            projects.GetLineage, GetLineageRequest(column=f"main.{leaf}.amount")
        ),
        "`ListContracts`": partial(projects.ListContracts, projects_pb2.ListContractsRequest(project=name)),
    }


def _other_calls(mill: Lakemill, run_id: str) -> Calls:
    name, leaf, runs = mill.folder.name, mill.project.models[-1].name, mill.runs
    lake = LakeServiceStub(mill.channel)
    side = lake_pb2.DiffSide(table=TableName(schema="main", name=leaf))
    return {
        "`CompileProject`": partial(
            mill.projects.CompileProject, projects_pb2.CompileProjectRequest(source=mill.source())
        ),
        "`GetRun`": partial(runs.GetRun, runs_pb2.GetRunRequest(run_id=run_id)),
        "`GetRun`, with all SQL": partial(runs.GetRun, runs_pb2.GetRunRequest(run_id=run_id, include_sql=True)),
        "`WatchRun` of an ended run": lambda: list(runs.WatchRun(runs_pb2.WatchRunRequest(run_id=run_id))),
        "`ListRuns`": partial(runs.ListRuns, runs_pb2.ListRunsRequest(project=name)),
        "`ListRuns` of one model": partial(runs.ListRuns, runs_pb2.ListRunsRequest(project=name, model=leaf)),
        "`ListLogs`": partial(runs.ListLogs, runs_pb2.ListLogsRequest(run_id=run_id)),
        "`ListEnvironments`": partial(runs.ListEnvironments, runs_pb2.ListEnvironmentsRequest()),
        "`Query` of 1,000 rows": lambda: list(lake.Query(lake_pb2.QueryRequest(sql=f"from main.{leaf}"))),
        "`Diff` of 1,000 rows": partial(lake.Diff, lake_pb2.DiffRequest(before=side, after=side, key=["id"])),
        "`GetAttachSql`": partial(lake.GetAttachSql, lake_pb2.GetAttachSqlRequest()),
        "`GetStatus`": partial(mill.access.GetStatus, access_pb2.GetStatusRequest()),
        "`ListTokens`": partial(mill.access.ListTokens, access_pb2.ListTokensRequest()),
    }


def _commands(mill: Lakemill) -> Calls:
    name = mill.folder.name
    return {
        "`lakemill lineage`": partial(mill.run, "lineage", "--project", name),
        "`lakemill contracts`": partial(mill.run, "contracts", name),
    }


def _routes(mill: Lakemill, client: httpx.Client, run_id: str) -> Calls:
    def get(path: str) -> None:
        url = path.format(project=mill.folder.name, version=1, run_id=run_id)
        client.get(url, params={"before": 1, "after": 2} if path.endswith("/compare") else {}).raise_for_status()

    return {f"`GET {route.path}`": partial(get, route.path) for route in ROUTES if route.verb == "GET"}


def _page(bench: Bench, mill: Lakemill, client: httpx.Client) -> Figure:
    """From the address to a found model's drawer, in a running browser with an empty cache."""
    token, leaf = client.headers["authorization"].removeprefix("Bearer "), mill.project.models[-1].name
    address = client.base_url.join(f"/transformations/projects/{mill.folder.name}?token={token}")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

    def visit(page: Page) -> None:
        page.goto(str(address))
        page.locator(".node").first.wait_for()
        page.get_by_label("Find a model").fill(leaf)
        page.get_by_role("option", name=leaf).click()
        page.get_by_role("heading", name=leaf).wait_for()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        seconds = statistics.median(measure.latency(partial(visit, browser.new_page())) for _ in bench.rounds())
    label = f"Opening the page of {len(mill.project.models):,} models and finding one"
    return Figure(label, duration(seconds), "2 s", seconds <= 2)


@contextlib.contextmanager
def _gateway(mill: Lakemill) -> Iterator[httpx.Client]:
    command = [str(PROGRAMS / "lakemill"), "ui", "--no-browser", "--port", "0"]
    with subprocess.Popen(command, env=mill.env, stdout=subprocess.PIPE, text=True) as ui:
        try:
            if not (found := ui.stdout and re.search(r"(http://[^/]+).*token=(\S+)", ui.stdout.readline())):
                raise BenchmarkError("`lakemill ui` printed no address")
            headers = {"authorization": f"Bearer {found[2]}"}
            with httpx.Client(base_url=found[1] + PREFIX, headers=headers, timeout=None, trust_env=False) as client:
                yield client
        finally:
            ui.terminate()
