"""This module plans a stored version again for an environment, since its templates may ask for `target.name`."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.manifest_pb2 import Manifest, ProjectSource
from lakemill.v1.planner_pb2 import PlanRequest
from lakemill.v1.runs_pb2 import Run
from lakemill_catalog import planning, versions
from lakemill_catalog.database import Database, Row
from lakemill_catalog.planning import Planning


async def for_environment(
    database: Database, planner: Planning, project: Row, run: Run, given: ProjectSource
) -> Manifest:
    """Returns the version's manifest as the environment sees it.

    `given` supplies the environment variables that the version does not hold, such as those that only a branch for
    environments reads.
    """
    async with database.connection() as connection:
        stored = await versions.manifest(connection, project, run.version)
        source = await versions.source(connection, project, run.version)
    if not versions.may_read_target(source):
        return stored
    known = {*source.env, *source.unset_env}
    source.env.update({name: value for name, value in given.env.items() if name not in known})
    source.unset_env.extend(name for name in given.unset_env if name not in known)
    source.folder = source.folder or stored.folder
    # The schema and the threads may have come from a profile, which the first release did not store.
    request = PlanRequest(source=source, name=project["name"], default_schema=stored.default_schema)
    again = await planner.plan(request)
    if planning.errors_of(again) or _definition(again) != _definition(stored):
        raise LakemillError(
            Reason.INVALID_PROJECT,
            f"version {run.version} may read `target`, so an environment needs it planned again, but what is stored "
            "of it does not give the same models. "
            f"Apply it again, or use `lakemill build DIR --env {run.environment}`",
            planning.errors_of(again),
        )
    request.environment = run.environment
    manifest = await planner.plan(request)
    planning.refuse_errors(manifest)
    manifest.threads = manifest.threads or stored.threads
    return manifest


def _definition(manifest: Manifest) -> object:
    """Leaves out what binding found, which changes with the lake."""
    steps = (model.step for model in manifest.models)
    return list(manifest.attachments), {step.model: (step.hash, {test.hash for test in step.tests}) for step in steps}
