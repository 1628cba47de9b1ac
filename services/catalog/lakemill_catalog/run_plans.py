"""This module stores run plans, once for each definition hash.

A run plan is the list of a run's steps. Its message is called `Snapshot`, but has nothing to do with a lake snapshot.
"""

import zlib

from lakemill.v1.step_pb2 import Snapshot
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.recent import Recent

_run_plans = Recent[Snapshot](8)


async def store(connection: Connection, run_plan: Snapshot) -> None:
    # Marking it used keeps the clean-up away from one that a run is about to refer to.
    if not await connection.fetchval(
        "update snapshots set use_time = now() where hash = $1 returning true", run_plan.hash
    ):
        packed = zlib.compress(run_plan.SerializeToString(), 1)
        await connection.execute("insert into snapshots values ($1, $2) on conflict do nothing", run_plan.hash, packed)
    _run_plans.put(run_plan.hash, run_plan)


async def of_run(connection: Connection, run: Row) -> Snapshot:
    """Returns the run's plan. Other callers share it, so copy it before any change."""

    async def load() -> Snapshot:
        packed = await connection.fetchval("select snapshot from snapshots where hash = $1", run["definition_hash"])
        return Snapshot.FromString(zlib.decompress(packed))

    if not run["definition_hash"]:
        return Snapshot()
    whole = await _run_plans.get(run["definition_hash"], load)
    if run["only_models"] is None:
        return whole
    only, part = set(run["only_models"]), Snapshot()
    part.CopyFrom(whole)
    part.ClearField("steps")
    part.steps.extend(step for step in whole.steps if step.model in only)
    return part
