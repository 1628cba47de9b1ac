"""A table's logic is its model's definition together with the logic of the tables that it reads."""

import hashlib
from collections.abc import Callable

from lakemill.tables import Table
from lakemill.v1.step_pb2 import MATERIALIZATION_SOURCE, Step


def logic_hash(step: Step, logic_of: Callable[[Table], str], *, seeds_count: bool = False) -> str:
    """Empty for what is data and not logic: a source and, as a rule, a seed."""
    if step.materialization == MATERIALIZATION_SOURCE or (step.HasField("seed") and not seeds_count):
        return ""
    upstream = sorted({logic_of(Table.of(name)) for name in step.inputs} - {""})
    return hashlib.blake2b(" ".join([step.hash, *upstream]).encode(), digest_size=16).hexdigest()
