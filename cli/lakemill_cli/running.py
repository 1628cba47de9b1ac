"""Commands that start a run use this module to queue it, wait, print the outcome and get the exit code."""

import json
from collections.abc import Callable
from pathlib import Path

from lakemill.v1.runs_pb2 import RUN_STATE_SUCCEEDED, CreateRunRequest, Run
from lakemill_cli.app import CHECK_FAILED, INTERRUPTED, App
from lakemill_cli.views import plans
from lakemill_cli.views import runs as views
from lakemill_cli.watching import Waiter


def create(app: App, request: CreateRunRequest) -> Run:
    response = app.client.create_run(request)
    app.out.warn(response.warnings)
    app.out.note(*plans.target(response.target))
    return response.run


def carry_out(app: App, queue: Callable[[], Run], wait: bool = True, run_results: Path | None = None) -> int:
    if not wait:
        run = queue()
        app.out.result({"run": run}, views.runs([run]), [f"queued: run {run.id}. Follow it: lakemill logs -f {run.id}"])
        return 0
    waiter = Waiter(app.client, app.out)
    run = waiter.wait(queue)
    app.out.result({"run": run}, views.outcome_listing(run), views.outcome(run))
    if run_results:
        write_run_results(app, run_results, run.id)
    return exit_code(run, waiter)


def exit_code(run: Run, waiter: Waiter) -> int:
    return 0 if run.state == RUN_STATE_SUCCEEDED else INTERRUPTED if waiter.interrupted else CHECK_FAILED


def write_run_results(app: App, path: Path, run_id: str) -> None:
    from lakemill_cli.artifacts import results_of

    write_report(path, json.dumps(results_of(app.client, run_id)))


def write_report(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, "utf-8")
