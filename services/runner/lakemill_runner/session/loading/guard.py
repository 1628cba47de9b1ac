"""Keeps a load or a drop away from the tables that projects have built."""

from collections.abc import Iterator, Mapping

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import Kind, materialized_as
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import LOAD_MODE_APPEND, LoadHeader, Ownership
from lakemill.v1.session_pb2 import LakeObject
from lakemill_runner.names import epoch_of
from lakemill_runner.session.ducklake import WritableLake


def refuse_load(lake: WritableLake, header: LoadHeader, existing: Mapping[Table, LakeObject]) -> None:
    """A model takes appended rows only if its builds keep them, and they cannot overlap the versions that it keeps."""
    is_append = header.mode == LOAD_MODE_APPEND
    for built, kind in _built(lake, header.ownership, existing if header.mode else {}):
        harm = "whose next build would drop the added rows" if is_append else "so a load may not replace it"
        if kind.keeps_versions:
            harm = "which alone may write a snapshot's history"
        elif is_append and kind.holds_history:
            if not header.add_columns:
                continue
            harm = "whose model decides its columns"
        advice = "Load into another table or schema, or remove the model and prune the project first"
        raise LakemillError(Reason.ALREADY_EXISTS, f"{built}, {harm}. Nothing was loaded. {advice}")


def refuse_drop(lake: WritableLake, ownership: Ownership, existing: Mapping[Table, LakeObject]) -> None:
    for built, _ in _built(lake, ownership, existing):
        raise LakemillError(Reason.INVALID_ARGUMENT, f"{built}: remove its model, and prune the project")


def _built(lake: WritableLake, ownership: Ownership, tables: Mapping[Table, LakeObject]) -> Iterator[tuple[str, Kind]]:
    """Yields a sentence on each of the tables that a project has built, and its kind."""
    if not tables:
        return
    newest = max(each.created for each in tables.values())
    for built in (*ownership.tables, *_unreported(lake, ownership, newest)):
        found = tables.get(table := Table.of(built.table))
        # Whatever got the name after the project last wrote it is not the project's.
        if found and found.created <= built.write_snapshot:
            owner = f"the project {built.project}" if built.project else "a project"
            yield f"{table} is built by {owner}", materialized_as(built.materialization)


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
