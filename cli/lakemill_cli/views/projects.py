"""This module describes projects, their models and their versions."""

import shlex
from collections.abc import Iterable, Iterator

from lakemill.jsonform import word
from lakemill.v1.manifest_pb2 import Model
from lakemill.v1.projects_pb2 import GetProjectResponse, Project, Schedule, Version
from lakemill.v1.runs_pb2 import RunState, StepState
from lakemill.v1.step_pb2 import Materialization
from lakemill_cli.listing import Listing, facts, shown
from lakemill_cli.text import some_of
from lakemill_cli.views import steps


def projects(listed: Iterable[Project]) -> Listing:
    rows = (
        (
            project.slug,
            project.current_version,
            project.model_count,
            word(RunState, project.last_run.state),
            project.last_run.create_time,
            schedule(project.schedule),
            project.description,
        )
        for project in listed
    )
    header = ("project", "version", "models", "last_run", "last_run_at", "schedule", "description")
    return Listing(header, rows, "No projects. 'lakemill build DIR' makes one of a folder.")


def schedule(plan: Schedule) -> str:
    zone = plan.timezone or "UTC"
    parts = (
        plan.cron and f"{plan.cron} {zone}",
        plan.full_refresh_cron and f"full refresh {plan.full_refresh_cron} {zone}",
        *(f"{each.name}: {each.cron} {each.timezone or zone}" for each in plan.named),
        "on change" if plan.on_change else "",
    )
    text = ", ".join(filter(None, parts))
    return f"{text}, paused" if text and not plan.enabled else text


def overview(project: Project) -> Iterator[str]:
    last = project.last_run
    return facts(
        project=project.slug,
        id=project.id,
        name=project.display_name,
        description=project.description,
        current_version=project.current_version,
        folder=project.folder,
        default_schema=project.default_schema,
        compute_profile=project.compute_profile,
        owner=project.owner,
        shared_with=", ".join(project.shared_with),
        last_run=last.id and f"{last.id} {word(RunState, last.state)} {shown(last.create_time)}",
        schedule=schedule(project.schedule) or "none",
        next_run=project.schedule.next_time,
    )


def models(response: GetProjectResponse) -> Listing:
    results = {result.model: word(StepState, result.state) for result in response.last_results}
    rows = (
        (
            model.name,
            word(Materialization, model.step.materialization),
            steps.targets(model.step),
            len(model.step.tests) or None,
            results.get(model.name),
            model.path,
        )
        for model in response.models
    )
    return Listing(("model", "materialized", "target", "tests", "last_result", "path"), rows)


def details(response: GetProjectResponse) -> Iterator[str]:
    yield from overview(response.project)
    version = response.version
    yield from facts(
        showing_version=f"{version.number} (one-off)" if version.one_off else version.number,
        applied=version.create_time,
        git_commit=version.git_commit,
        target=version.target,
        variables=variables(version),
    )
    yield ""
    yield from models(response).lines()
    yield from (f"\nAST of {model.name}:\n{model.ast.json}" for model in response.models if model.ast.json)


def model_details(model: Model) -> Iterator[str]:
    ast = model.ast
    yield from facts(
        model=model.name,
        description=model.description,
        path=model.path,
        tags=", ".join(model.tags),
        owner=model.owner,
        parents=some_of([edge.parent for edge in model.parents], 50),
        sources=some_of([shown(ref.table) or ref.raw for ref in model.source_refs if not ref.internal], 50),
        unchecked=model.unchecked,
        parser=" ".join(filter(None, (ast.parser, ast.parser_version, ast.status, ast.error))),
        ctes=", ".join(ast.ctes),
        ast=ast.json,
    )
    yield ""
    yield from Listing(
        ("column", "type", "description"), [(c.name, c.type, c.description) for c in model.columns]
    ).lines()
    yield ""
    yield from steps.script([model.step])


def versions(listed: Iterable[Version]) -> Listing:
    rows = (
        (
            x.number,
            x.create_time,
            x.author,
            x.git_commit[:12],
            x.model_count,
            x.added,
            x.changed,
            x.removed,
            x.hash[:12],
            "one-off" if x.one_off else "",
            variables(x),
        )
        for x in listed
    )
    header = ("version", "applied", "author", "commit", "models", "added", "changed", "removed", "hash")
    return Listing((*header, "kind", "variables"), rows)


def variables(version: Version) -> str:
    return " ".join(shlex.quote(f"{name}={value}") for name, value in sorted(version.vars.items()))
