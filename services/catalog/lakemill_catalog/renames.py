"""Says what each `renamed_from` of a manifest will do to the tables that production has."""

from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Diagnostic, Manifest
from lakemill.v1.step_pb2 import SEVERITY_WARN
from lakemill_catalog import slots
from lakemill_catalog.database import Connection
from lakemill_common.renames import predecessor


async def review(connection: Connection, project_id: str, manifest: Manifest) -> tuple[list[Table], list[Diagnostic]]:
    """Returns the tables that the next build takes over, and a warning for each rename that comes too late."""
    outputs = [
        (model, each) for model in manifest.models for each in model.step.outputs if each.HasField("renamed_from")
    ]
    records = await slots.records(connection, project_id) if outputs else []
    built, renamed, warnings = {Table.of(record.target) for record in records}, [], []
    for model, output in outputs:
        if not (record := predecessor(output, records)):
            continue
        old, new = Table.of(record.target), Table.of(output.target)
        if new not in built:
            renamed.append(old)
            continue
        late = Diagnostic(severity=SEVERITY_WARN, code="late_rename", path=model.path, model=model.name)
        late.message = f"`renamed_from` carries nothing over from {old}, because {new} has been built already"
        late.hint = f"roll back the run that first built {new}, then build again"
        warnings.append(late)
    return renamed, warnings
