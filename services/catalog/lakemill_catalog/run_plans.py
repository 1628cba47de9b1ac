"""This module stores run plans, once for each definition hash.

A run plan is the list of a run's steps. Its message is called `Snapshot`, but has nothing to do with a lake snapshot.
"""

import hashlib
import zlib
from typing import NamedTuple

from lakemill.v1.planner_pb2 import PlanRequest
from lakemill.v1.step_pb2 import Snapshot
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.recent import Recent

_run_plans = Recent[Snapshot](8)


class Origin(NamedTuple):
    """An origin is what a run was planned from: a folder that was sent, or a version."""

    # For a version it has no files, since the version has them.
    request: PlanRequest
    version_hash: str = ""


async def store(connection: Connection, run_plan: Snapshot, origin: bytes = b"") -> None:
    # Marking it used keeps the clean-up away from one that a run is about to refer to.
    if not await connection.fetchval(
        "update snapshots set use_time = now() where hash = $1 returning true", run_plan.hash
    ):
        packed = zlib.compress(run_plan.SerializeToString(), 1)
        query = "insert into snapshots (hash, snapshot, origin) values ($1, $2, $3) on conflict do nothing"
        await connection.execute(query, run_plan.hash, packed, origin and zlib.compress(origin, 1))
    _run_plans.put(run_plan.hash, run_plan)


async def store_with_origin(connection: Connection, run_plan: Snapshot, origin: Origin) -> Snapshot:
    """Stores a run plan that has deferred templates, and returns it with hashes that cover the origin too."""
    request = origin.request.SerializeToString(deterministic=True)
    marked = Snapshot()
    marked.CopyFrom(run_plan)
    marked.source_hash = _digest(origin.version_hash.encode() + request)
    marked.hash = _digest(f"{run_plan.hash} {marked.source_hash}".encode())
    await store(connection, marked, request)
    return marked


async def origin_request(connection: Connection, run: Row) -> PlanRequest:
    packed = await connection.fetchval("select origin from snapshots where hash = $1", run["definition_hash"])
    return PlanRequest.FromString(zlib.decompress(packed))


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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
