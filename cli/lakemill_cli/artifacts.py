"""This module gathers dbt's four artifacts of a project."""

import json
from pathlib import Path

from lakemill.v1 import runs_pb2
from lakemill.v1.projects_pb2 import MODEL_VIEW_GRAPH, GetDbtManifestRequest, GetProjectRequest
from lakemill.v1.runs_pb2 import GetRunRequest, GetRunResponse, ListRunsRequest, Run
from lakemill_cli.connection import Connection
from lakemill_cli.refusal import RefusalError
from lakemill_cli.reports.run_results import Document, run_results, source_freshness

_OPEN = (runs_pb2.RUN_STATE_QUEUED, runs_pb2.RUN_STATE_RUNNING)


def write(connection: Connection, project: str, folder: Path, run_id: str = "") -> list[Path]:
    """Describes the current version and production's latest build or, with `run_id`, that run and its version."""
    latest = connection.run_id(run_id) if run_id else _latest(connection, project, runs_pb2.RUN_KIND_BUILD)
    found = _run(connection, latest)
    request = GetDbtManifestRequest(project=project, version=found.run.version if run_id else 0, invocation_id=latest)
    described = connection.projects.GetDbtManifest(request)
    manifest = json.loads(described.manifest_json)
    if run_id and _name_of(connection, found.run.project_id) != _name_of(connection, project):
        raise RefusalError(f"run {latest} is not one of {project}")
    results = run_results(found.run, found.snapshot, manifest["metadata"]["project_name"])
    # The latest build may be of an earlier version.
    results["results"] = [each for each in results["results"] if each["unique_id"] in manifest["parent_map"]]
    checks = (found.run, _run(connection, _latest(connection, project, runs_pb2.RUN_KIND_FRESHNESS)).run)
    checked = max(checks, key=lambda run: (_checks_freshness(run), run.create_time.ToNanoseconds()))
    texts = {
        "manifest.json": described.manifest_json,
        "catalog.json": described.catalog_json,
        "run_results.json": json.dumps(results),
        "sources.json": json.dumps(source_freshness(checked, manifest["sources"])),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        # An orchestrator may read the manifest at any moment.
        (partial := folder / f".{name}.partial").write_text(text, "utf-8")
        partial.replace(folder / name)
    return [folder / name for name in texts]


def results_of(connection: Connection, run_id: str) -> Document:
    found = _run(connection, run_id)
    return run_results(found.run, found.snapshot, _name_of(connection, found.run.project_id))


def _latest(connection: Connection, project: str, kind: runs_pb2.RunKind.ValueType) -> str:
    """Returns the id of production's last run of this kind that has ended, if there is one."""
    runs = connection.runs.ListRuns(ListRunsRequest(project=project, kind=kind, environment="")).runs
    return next((str(run.id) for run in runs if run.state not in _OPEN), "")


def _run(connection: Connection, run_id: str) -> GetRunResponse:
    return connection.runs.GetRun(GetRunRequest(run_id=run_id, include_sql=True)) if run_id else GetRunResponse()


def _name_of(connection: Connection, project: str) -> str:
    request = GetProjectRequest(project=project, view=MODEL_VIEW_GRAPH)
    return str(connection.projects.GetProject(request).project.name) if project else ""


def _checks_freshness(run: Run) -> bool:
    return run.kind == runs_pb2.RUN_KIND_FRESHNESS or any(step.HasField("freshness") for step in run.steps)
