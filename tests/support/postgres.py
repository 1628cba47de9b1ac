"""A private Postgres for tests: the same one that the local stack runs."""

import asyncio
import contextlib
import itertools
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

from lakemill_local.postgres import Postgres
from tests.support.waiting import wait_until

_SERVE = (
    "import sys; from pathlib import Path; from lakemill_local.postgres import Postgres; "
    "Postgres(*map(Path, sys.argv[1:])).serve()"
)


class PostgresServer:
    def __init__(self, folder: Path) -> None:
        self.postgres = Postgres(folder, folder / "run")
        self.log = folder / "postgres.log"
        self._numbers = itertools.count(1)

    def start(self) -> None:
        self.postgres.clear_locks()
        with self.log.open("ab") as log:
            command = [sys.executable, "-c", _SERVE, self.postgres.folder, self.postgres.socket_folder]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(lambda: self.postgres.is_ready() or self.process.poll() is not None, seconds=60)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        self.process.send_signal(how)
        self.process.wait(30)

    def new_database(self) -> str:
        """The URL of a fresh, empty database."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.postgres.url(name)

    def execute(self, sql: str, database: str = "postgres") -> None:
        async def run() -> None:
            connection = await asyncpg.connect(self.postgres.url(database))
            await connection.execute(sql)
            await connection.close()

        # In a thread, because an async test's own loop may be running in this one.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, run()).result()


@contextlib.contextmanager
def private_postgres() -> Iterator[PostgresServer]:
    # Not under pytest's folder, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="lakemill-pg-", dir="/tmp") as folder:
        server = PostgresServer(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop(signal.SIGQUIT)
