"""Whether anyone still needs the stack."""

import sys
import time
from pathlib import Path

from lakemill_local import children

_IDLE = 10


class IdleWatch:
    """Asks the catalog from a forked process: a supervisor that had used gRPC could not fork again."""

    def __init__(self, catalog: str, limit_seconds: float, log: Path) -> None:
        self._catalog, self._limit, self._log = catalog, limit_seconds, log
        self._interval = min(limit_seconds / 4, 300)
        self._due_at = time.monotonic() + limit_seconds
        self._asking = 0

    def is_idle(self) -> bool:
        """Never waits for the answer. A limit of 0 means never."""
        if not self._asking and self._limit and time.monotonic() >= self._due_at:
            self._asking = children.fork(self._ask, self._log)
        if not self._asking or (status := children.poll(self._asking)) is None:
            return False
        self._asking, self._due_at = 0, time.monotonic() + self._interval
        return status == _IDLE

    def _ask(self) -> None:
        from lakemill.channels import Endpoint
        from lakemill.v1.access_pb2 import GetStatusRequest
        from lakemill.v1.access_pb2_grpc import AccessServiceStub

        status = AccessServiceStub(Endpoint(self._catalog).channel()).GetStatus(GetStatusRequest(), timeout=10)
        needed = status.queued_runs or status.running_runs or status.scheduled_projects
        if not needed and status.idle_seconds >= self._limit:
            sys.exit(_IDLE)
