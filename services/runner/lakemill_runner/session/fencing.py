"""Fencing: a runner cannot commit once its successor has started."""

from collections.abc import Iterable

from lakemill.tables import RESERVED_PREFIX
from lakemill.v1.session_pb2 import FAULT_KIND_FENCED, Epoch, LakeObject
from lakemill_runner.faults import FaultError
from lakemill_runner.names import epoch_of, fence_table
from lakemill_runner.session.unit_of_work import UnitOfWork


def fence(work: UnitOfWork, epoch: Epoch) -> int:
    """Makes this epoch's fence table the slot's only one, and gives a snapshot at which it is.

    It looks again after each commit, because a predecessor may have created its own table in the meantime.
    """
    if epoch.number > 1:
        work.lake.end_frozen_commits()
    while True:
        work.begin()
        snapshot = work.lake.current_snapshot()
        held = _epochs(work.lake.own_tables(snapshot), epoch)
        if held == {epoch.number}:
            work.roll_back()
            return snapshot
        if any(number > epoch.number for number in held):
            raise _fenced()
        for number in held - {epoch.number}:
            work.run(f"DROP TABLE {fence_table(Epoch(slot=epoch.slot, number=number)).sql}")
        work.ensure_schema(RESERVED_PREFIX)
        work.run(f"CREATE TABLE IF NOT EXISTS {fence_table(epoch).sql} (attempt INTEGER)")
        work.run("COMMIT")


def check(objects: Iterable[LakeObject], epoch: Epoch) -> None:
    if max(_epochs(objects, epoch), default=None) != epoch.number:
        raise _fenced()


def _epochs(objects: Iterable[LakeObject], of: Epoch) -> set[int]:
    epochs = (epoch_of(each.schema, each.name) for each in objects)
    return {epoch.number for epoch in epochs if epoch and epoch.slot == of.slot}


def _fenced() -> FaultError:
    return FaultError.of(FAULT_KIND_FENCED, "another runner has taken over this project")
