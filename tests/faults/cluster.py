"""The services as separate programs, for tests that kill them."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.mill import Mill
from tests.support.postgres import private_postgres
from tests.support.waiting import wait_until


class Cluster:
    """Has `home`, `server` and `env` like a local stack, so that a Mill can drive it."""

    def __init__(self, home, postgres, catalogs, settings):
        self.home, self.postgres, self.processes = home, postgres, {}
        self.catalogs = [f"catalog{number}" for number in range(catalogs)]
        self.server = self._addresses(self.catalogs)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("LAKEMILL_")}
        self.lake_url, self.catalog_url = postgres.new_database(), postgres.new_database()
        (home / "data").mkdir()
        self._settings = {
            "DATABASE_URL": self.catalog_url,
            "LAKE_URL": self.lake_url,
            "LAKE_DATA": home / "data",
            "SCRATCH": home / "scratch",
            "PLANNER": self._addresses(["planner"]),
            "LEASE_TIME": "2s",
            **settings,
        }
        self._own_settings = {}

    def start(self, name, **settings):
        """`name` is a service with an optional number. A restart keeps the settings."""
        own = self._own_settings.setdefault(name, settings)
        # Runners prefer different catalogs, and fall back on the others.
        catalogs = self.catalogs[:: 1 if name[-1] in "02468" else -1]
        all_settings = {
            **self._settings,
            "LISTEN": self._addresses([name]),
            "CATALOG": self._addresses(catalogs),
            **own,
        }
        env = {**self.env, **{f"LAKEMILL_{key}": str(value) for key, value in all_settings.items()}}
        program = Path(sys.executable).with_name(f"lakemill-{name.rstrip('0123456789')}")
        with (self.home / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen([program], env=env, stdout=log, stderr=log)

    def signal(self, name, number):
        self.processes[name].send_signal(number)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def sessions(self, name):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.processes[name].pid).children()
        return []

    def kill_sessions(self, name):
        for session in self.sessions(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                session.kill()

    def crash_postgres(self):
        backends = psutil.Process(self.postgres.process.pid).children(recursive=True)
        self.postgres.stop(signal.SIGKILL)
        for backend in backends:
            with contextlib.suppress(psutil.NoSuchProcess):
                backend.kill()
        wait_until(lambda: not any(map(is_running, backends)))
        self.postgres.start()

    def mill(self):
        return Mill(self, self.home)

    def wait_for_runners(self, mill, count):
        def listed():
            status = mill.cli("status", "--format", "json", exit=None)
            return not status.exit and len(status.json["runners"]) == count

        wait_until(listed)

    def _addresses(self, names):
        return "unix:" + ",".join(f"{self.home}/{name}.sock" for name in names)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def running_cluster(catalogs=1, **settings):
    """With its planner and catalogs started, and no runner yet."""
    with tempfile.TemporaryDirectory(prefix="lakemill-", dir="/tmp") as home, private_postgres() as postgres:
        cluster = Cluster(Path(home), postgres, catalogs, settings)
        try:
            for name in ["planner", *cluster.catalogs]:
                cluster.start(name)
            yield cluster
        finally:
            sessions = [session for name in cluster.processes for session in cluster.sessions(name)]
            for name in cluster.processes:
                cluster.kill(name)
            wait_until(lambda: not any(map(is_running, sessions)))
