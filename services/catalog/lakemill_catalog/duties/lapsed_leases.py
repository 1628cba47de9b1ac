"""Takes a run from a runner that has gone silent. A run is never judged by its age: a step may take hours."""

import time

from lakemill.errors import LakemillError
from lakemill.v1.workers_pb2 import Assignment
from lakemill_catalog import metrics, run_leases, runs
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row


class LeaseSweeper:
    """Hands back the runs whose leases nobody has renewed."""

    def __init__(self, database: Database, settings: CatalogSettings) -> None:
        self._database = database
        self._settings = settings
        self._listening_since = time.monotonic()

    async def sweep(self) -> None:
        try:
            async with self._database.transaction() as connection:
                await metrics.count_queue(connection, self._settings.known_profiles)
                # While the catalog or Postgres was away, no runner could renew: each gets a full period to do so.
                if time.monotonic() - self._listening_since > self._settings.lease_seconds:
                    await self._hand_back_lapsed(connection)
        except LakemillError:
            self._listening_since = time.monotonic()
            raise

    async def _hand_back_lapsed(self, connection: Connection) -> None:
        for run_id, runner_id in await connection.fetch(
            "select id, runner from runs where state = 'running' and lease_until < now() for no key update skip locked"
        ):
            run = await runs.get(connection, run_id)
            fault = f"the runner {runner_id} stopped answering"
            if models := await _suspect_running_steps(connection, run):
                fault += f" while it ran {', '.join(models)}, perhaps for want of memory"
            await run_leases.hand_back(connection, run, fault, self._settings)
            # A frozen runner's long poll is still open, and must not claim again until the runner is heard from.
            await connection.execute("delete from runners where id = $1", runner_id)
            metrics.lost_leases.add(1, {"lakemill.profile": run["profile"]})


async def _suspect_running_steps(connection: Connection, run: Row) -> list[str]:
    """On cgroup v2 a session that runs out of memory takes its runner with it, so only the catalog can remember."""
    query = "select array(select model from run_steps where run_position = $1 and state = 'running' order by 1)"
    models: list[str] = await connection.fetchval(query, run["position"])
    assignment = Assignment.FromString(run["assignment"])
    for model in models:
        assignment.lost_runners[model] += 1
    await connection.execute("update runs set assignment = $2 where id = $1", run["id"], assignment.SerializeToString())
    return models
