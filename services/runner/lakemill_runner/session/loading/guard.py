"""Keeps a load away from the tables that projects have built."""

from collections.abc import Iterator, Mapping

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import materialized_as
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import LOAD_MODE_APPEND, LoadHeader, Ownership
from lakemill.v1.session_pb2 import LakeObject
from lakemill_runner.names import epoch_of
from lakemill_runner.session.ducklake import WritableLake


def refuse_built_tables(lake: WritableLake, header: LoadHeader, existing: Mapping[Table, LakeObject]) -> None:
    """A model takes appended rows only if its builds keep them, and they cannot overlap the versions that it keeps."""
    if not (header.mode and existing):
        return
    is_append, newest = header.mode == LOAD_MODE_APPEND, max(each.created for each in existing.values())
    for built in (*header.ownership.tables, *_unreported(lake, header.ownership, newest)):
        found = existing.get(table := Table.of(built.table))
        # Whatever got the name after the project last wrote it is not the project's.
        if not found or found.created > built.write_snapshot:
            continue
        kind = materialized_as(built.materialization)
        if is_append and kind.holds_history and not kind.keeps_versions:
            continue
        owner = f"the project {built.project}" if built.project else "a project"
        harm = "whose next build would drop the added rows" if is_append else "so a load may not replace it"
        if kind.keeps_versions:
            harm = "which alone may write a snapshot's history"
        raise LakemillError(
            Reason.ALREADY_EXISTS,
            f"{table} is built by {owner}, {harm}. Nothing was loaded. "
            "Load into another table or schema, or remove the model and prune the project first",
        )


def _unreported(lake: WritableLake, ownership: Ownership, newest_table: int) -> Iterator[Ownership.BuiltTable]:
    """Yields what runs have committed that the catalog did not know of when the load began."""
    known_until = dict(ownership.unsettled_slots)
    if newest_table > ownership.snapshot:
        # A table has appeared during the upload, and any slot may have made it.
        epochs = (epoch_of(each.schema, each.name) for each in lake.own_tables(newest_table))
        known_until = {epoch.slot: ownership.snapshot for epoch in epochs if epoch} | known_until
    for slot, snapshot in known_until.items():
        for commit in lake.commits(slot, after=snapshot):
            for record in commit.records:
                if materialized_as(record.materialization).owns_tables:
                    yield Ownership.BuiltTable(
                        table=record.target, materialization=record.materialization, write_snapshot=commit.snapshot
                    )
