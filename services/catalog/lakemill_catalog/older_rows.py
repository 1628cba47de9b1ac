"""Warns of the rows that incremental models keep from earlier runs, before a build meets them."""

from collections import defaultdict

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Diagnostic, Manifest, Model
from lakemill.v1.step_pb2 import SEVERITY_WARN
from lakemill_catalog import slots
from lakemill_catalog.database import Connection
from lakemill_common.history import has_older_rows, logic_hash, threat_to_history


async def warnings(connection: Connection, project_id: str, manifest: Manifest) -> list[Diagnostic]:
    """Names the tables whose rows do not all follow the manifest's logic, and those whose rows it would drop."""
    keeps_rows = any(kind_of(model.step).holds_history for model in manifest.models)
    known = await slots.records(connection, project_id, only=None if keeps_rows else lambda kind: kind.holds_history)
    records = {Table.of(record.target): record for record in known}
    logic, found = defaultdict(str, {table: record.logic_hash for table, record in records.items()}), []
    for model in (model for model in manifest.models if records and kind_of(model.step).owns_tables):
        planned, tables = logic_hash(model.step, logic.__getitem__), [Table.of(o.target) for o in model.step.outputs]
        logic.update(dict.fromkeys(tables, planned))
        if has_older_rows(model.step, planned, record := records.get(tables[0])):
            message = f"older rows of {model.name} came from an earlier version of it, or of a model upstream"
            found.append(_warning(model, message, f"to recompute them, run with --full-refresh --select {model.name}"))
        elif record and (threat := threat_to_history(model.step, record, full_refresh=False)):
            found.append(_warning(model, threat, ""))
    return found


def _warning(model: Model, message: str, hint: str) -> Diagnostic:
    return Diagnostic(
        severity=SEVERITY_WARN, code="older_rows", message=message, hint=hint, path=model.path, model=model.name
    )
