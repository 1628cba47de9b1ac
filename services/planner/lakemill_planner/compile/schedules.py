"""Checks the selections of a project's schedules, since nobody is there to see one refused when it fires."""

from lakemill.errors import LakemillError
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.step_pb2 import SEVERITY_ERROR
from lakemill_planner.compile import selectors
from lakemill_planner.compile.lineage import Lineage
from lakemill_planner.compile.selection import Selector


def check_selections(manifest: Manifest) -> None:
    """Adds an error to the manifest for each. After other errors, a selection may miss only a model that is lost."""
    if not manifest.schedules or any(each.severity == SEVERITY_ERROR for each in manifest.diagnostics):
        return
    selector = Selector(Lineage(manifest), manifest)
    for schedule in manifest.schedules:
        try:
            excluded = selector.matching(schedule.selection.exclude)
            if not selector.matching(schedule.selection.select or ["*"]).without(excluded).steps:
                raise selectors.bad("the selection matches nothing")
        except LakemillError as error:
            message = f"in the schedule {schedule.name!r}: {error.message}"
            manifest.diagnostics.add(severity=SEVERITY_ERROR, code="bad_schedule", message=message)
