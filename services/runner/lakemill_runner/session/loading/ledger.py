"""Remembers which files a table has, in a table of the lake that commits with their rows."""

from collections.abc import Callable, Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, literal
from lakemill.v1 import lake_pb2 as pb
from lakemill.v1.session_pb2 import LakeObject
from lakemill_runner.names import files_table
from lakemill_runner.session.loading.uploads import Upload
from lakemill_runner.session.unit_of_work import UnitOfWork


class Ledger:
    """The files that were loaded into one table, by their content. `appended_to` is the table, in an append."""

    def __init__(self, work: UnitOfWork, table: Table, appended_to: LakeObject | None) -> None:
        self._work, self._table, self._own = work, table, files_table(table)
        stored = work.lake.find([self._own], work.lake.current_snapshot()).get(self._own) if appended_to else None
        # A table that something else has replaced since has none of those files.
        self._is_kept = bool(stored and appended_to and stored.created >= appended_to.created)

    def sift(
        self, files: Sequence[Upload], repeats: pb.Repeats.ValueType, has_rows: Callable[[Upload], bool]
    ) -> tuple[list[Upload], list[str], list[str]]:
        """Returns the files to load, the names of those to skip, and warnings. A file with no rows is no repeat."""
        if repeats == pb.REPEATS_LOAD or (len(files) == 1 and not self._is_kept):
            return list(files), [], []
        listing = f"SELECT digest, name, strftime(loaded_at, '%Y-%m-%d %H:%M UTC') FROM {self._own.sql}"
        loaded = self._work.run(listing) if self._is_kept else []
        known = {
            digest: f"{self._table} already has it: it was loaded as {name} at {at}" for digest, name, at in loaded
        }
        names, fresh, skipped = {name for _, name, _ in loaded}, [], []
        for each in files:
            if (digest := each.digest.result()) not in known:
                known[digest] = f"it has the same content as {each.name}"
                fresh.append(each)
            elif repeats == pb.REPEATS_SKIP or not has_rows(each):
                skipped.append(each.name)
            else:
                advice = "Nothing was loaded. Use --skip-loaded to leave such files out, or --allow-repeats"
                raise LakemillError(Reason.ALREADY_EXISTS, f"{each.name}: {known[digest]}. {advice}")
        changed = [each.name for each in fresh if each.name in names and repeats == pb.REPEATS_SKIP]
        return (
            fresh,
            skipped,
            [f"{name} has changed since it was loaded, and its earlier rows stay" for name in changed],
        )

    def record(self, files: Sequence[Upload]) -> None:
        """It replaces its table, since two inserts would both commit: of two loads of one file, one must look again."""
        values = ", ".join(f"({literal(each.digest.result())}, {literal(each.name)})" for each in files)
        earlier = f" UNION ALL FROM {self._own.sql}" * self._is_kept
        added = f"SELECT *, now() AS loaded_at FROM (VALUES {values}) AS files(digest, name)"
        self._work.create_table(self._own, added + earlier)
