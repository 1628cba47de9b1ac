"""Whether anyone still needs the stack."""

import asyncio
import sys
import time

from lakemill_local import children, services
from lakemill_local.home import Home

_IDLE, _ATTACHED = 10, 11
# DuckDB closes a connection to Postgres a minute after its last use, so this sees every client that stays attached.
_LONGEST_INTERVAL_SECONDS = 45
_IS_ATTACHED = f"""
select exists (
    select from pg_stat_activity where datname = current_database() and backend_type = 'client backend'
    and pid <> pg_backend_pid() and application_name <> '{services.APPLICATION_NAME}'
)
"""
# This also sees a loader that attaches anew for each write.
_HAS_WRITTEN = """
select exists (select from ducklake_snapshot where snapshot_time > now() - $1 * interval '1s')
"""


class IdleWatch:
    """Asks from a forked process: a supervisor that had used gRPC could not fork again."""

    def __init__(self, home: Home, limit_seconds: float) -> None:
        self._home, self._limit = home, limit_seconds
        self._interval = min(limit_seconds / 4, _LONGEST_INTERVAL_SECONDS)
        self._attached_at = time.monotonic()
        self._due_at = self._attached_at + self._interval
        self._asking = 0

    def is_idle(self) -> bool:
        """Never waits for the answer. A limit of 0 means never."""
        if not self._asking and self._limit and time.monotonic() >= self._due_at:
            self._asking = children.fork(self._ask, self._home.log("stack"))
        if not self._asking or (status := children.poll(self._asking)) is None:
            return False
        now = time.monotonic()
        self._asking, self._due_at = 0, now + self._interval
        if status == _ATTACHED:
            self._attached_at = now
        return status == _IDLE and now - self._attached_at >= self._limit

    def _ask(self) -> None:
        from lakemill.channels import Endpoint
        from lakemill.v1.access_pb2 import GetStatusRequest
        from lakemill.v1.access_pb2_grpc import AccessServiceStub

        is_attached, has_written = asyncio.run(self._ask_lake())
        if is_attached:
            sys.exit(_ATTACHED)
        catalog = AccessServiceStub(Endpoint(self._home.address("catalog")).channel())
        status = catalog.GetStatus(GetStatusRequest(), timeout=10)
        needed = has_written or status.queued_runs or status.running_runs or status.scheduled_projects
        if not needed and status.idle_seconds >= self._limit:
            sys.exit(_IDLE)

    async def _ask_lake(self) -> tuple[bool, bool]:
        import asyncpg

        connection = await asyncpg.connect(services.postgres_of(self._home).url(services.LAKE_DATABASE))
        try:
            return await connection.fetchval(_IS_ATTACHED), await connection.fetchval(_HAS_WRITTEN, self._limit)
        except asyncpg.UndefinedTableError:  # No runner has created the lake yet.
            return False, False
        finally:
            await connection.close()
