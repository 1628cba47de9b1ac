"""The tables that Lakemill keeps in the lake for itself."""

import hashlib

from lakemill.tables import RESERVED_PREFIX, Table
from lakemill.v1.session_pb2 import Epoch
from lakemill_common.refreshing import MAX_FOLDS

FAILURES_SCHEMA = f"{RESERVED_PREFIX}_failures"
STATE_PREFIX, _FILES = "state_", "files_"


def fence_table(epoch: Epoch) -> Table:
    """Every commit of a slot inserts into it, so dropping it stops all that its holder has not yet committed."""
    return Table(RESERVED_PREFIX, f"lease_{epoch.slot}_{epoch.number}")


def epoch_of(schema: str, name: str) -> Epoch | None:
    """The reverse of `fence_table`."""
    if schema != RESERVED_PREFIX or not name.startswith("lease_"):
        return None
    _, slot, number = name.split("_")
    return Epoch(slot=slot, number=int(number))


def loads_table(target: Table) -> Table:
    """The load ids that a model has processed."""
    return Table(RESERVED_PREFIX, f"loads_{_digest(target)}")


def files_table(target: Table) -> Table:
    """The files that `load` has put into a table."""
    return Table(RESERVED_PREFIX, f"{_FILES}{_digest(target)}")


def state_table(target: Table, number: int) -> Table:
    """The stored aggregates from which a table is refreshed."""
    return Table(RESERVED_PREFIX, f"{STATE_PREFIX}{_digest(target)}_{number}")


def state_tables(target: Table) -> list[Table]:
    """All that a table may have."""
    return [state_table(target, number) for number in range(MAX_FOLDS)]


def is_state(table: Table) -> bool:
    return table.schema == RESERVED_PREFIX and table.name.startswith(STATE_PREFIX)


def lists_files(table: Table) -> bool:
    return table.schema == RESERVED_PREFIX and table.name.startswith(_FILES)


def failures_prefix(project: str, environment: str) -> str:
    return f"{project}__{environment}__" if environment else f"{project}__"


def _digest(target: Table) -> str:
    return hashlib.sha256(repr(target.key).encode()).hexdigest()[:20]
