"""A standalone Spark cluster on loopback: a master, two workers of one core each, and a Connect server."""

import contextlib
import functools
import os
import re
import secrets
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil

from tests.support.waiting import wait_until

# scripts/install-system-packages.sh puts it there.
SPARK_HOME = Path(__file__).parents[2] / ".tools/spark/pyspark"
# A JVM may be slow to start and to answer, so this bounds only a hang.
PATIENCE_SECONDS = 600
# Six JVMs may share two cores, and none lives long enough to gain from the optimizing compiler.
FRUGAL_JVM = "-XX:TieredStopAtLevel=1 -XX:CICompilerCount=1 -XX:+UseSerialGC -XX:-UsePerfData"

_HOST = "127.0.0.1"
_SETTINGS = {
    "spark.connect.grpc.binding.address": _HOST,
    "spark.connect.grpc.binding.port": 0,
    "spark.driver.host": _HOST,
    "spark.driver.memory": "1g",
    "spark.executor.memory": "1g",
    "spark.master.rest.enabled": "false",
    "spark.network.timeout": f"{PATIENCE_SECONDS}s",
    "spark.sql.shuffle.partitions": 4,
    "spark.ui.liveUpdate.period": 0,
    "spark.ui.port": 0,
    "spark.worker.timeout": PATIENCE_SECONDS,
}


class Cluster:
    """Every port is one that the system chose, and is read from the log of the process that has it."""

    def __init__(self, folder: Path, java_options: str) -> None:
        self._folder, self._token = folder, secrets.token_hex()
        self._processes: dict[str, subprocess.Popen] = {}
        (folder / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in _SETTINGS.items()))
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("SPARK_")} | {
            "JAVA_TOOL_OPTIONS": f"{java_options} -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir={folder}",
            "SPARK_CONF_DIR": str(folder),
            "SPARK_CONNECT_AUTHENTICATE_TOKEN": self._token,
            "SPARK_HOME": str(SPARK_HOME),
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_LOCAL_IP": _HOST,
            "SPARK_SCALA_VERSION": "2.13",
        }

    def start(self) -> None:
        self._daemon("master", "master.Master")
        self._master = self._logged("master", r"Starting Spark master at (\S+)")
        server = ("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal")
        self._run("connect", "spark-submit", "--master", self._master, *server)
        self._start_workers()
        port = self._logged("connect", r"Spark Connect server started at: \S+:(\d+)")
        self._ui = self._logged("connect", r"started service 'SparkUI' on port (\d+)")
        self._application = self._logged("connect", r"with app ID (\S+)")
        # The client sends a token without TLS only to this name.
        self.env = {"LAKEMILL_SPARK_URL": f"sc://localhost:{port}", "LAKEMILL_SPARK_TOKEN": self._token}
        self.make_whole()

    def make_whole(self) -> None:
        """Replaces any worker that was killed, and waits until both can take tasks."""
        self._start_workers()
        wait_until(lambda: len(self.executors()) == 2 and self.is_idle(), PATIENCE_SECONDS)

    def is_idle(self) -> bool:
        return not (self.status("jobs?status=running") or any(each["activeTasks"] for each in self.executors()))

    @functools.cached_property
    def client(self):
        """A session of Spark's own client, with nothing of Lakemill's in between."""
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            from pyspark.sql.connect.session import SparkSession

        return SparkSession(f"{self.env['LAKEMILL_SPARK_URL']}/;token={self.env['LAKEMILL_SPARK_TOKEN']}")

    def status(self, what: str) -> list[dict]:
        """Asks Spark's monitoring API, for "jobs", say."""
        url = f"http://{_HOST}:{self._ui}/api/v1/applications/{self._application}/{what}"
        return httpx.get(url, timeout=PATIENCE_SECONDS, trust_env=False).raise_for_status().json()

    def executors(self) -> list[dict]:
        return [each for each in self.status("executors") if each["id"] != "driver"]

    def processes(self, name: str | None = None) -> list[psutil.Process]:
        """A worker's executor is its child."""
        running = (each for key, each in self._processes.items() if name in (None, key) and each.poll() is None)
        parents = [psutil.Process(each.pid) for each in running]
        return [each for parent in parents for each in (parent, *parent.children(recursive=True))]

    def kill(self, name: str) -> None:
        for process in self.processes(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._processes.pop(name).wait()

    def stop(self) -> None:
        if "client" in vars(self):
            self.client.client.close()
        # The master goes first, so that it has no more executors started.
        for name in list(self._processes):
            self.kill(name)

    def _start_workers(self) -> None:
        for name in {"first", "second"} - self._processes.keys():
            room = ("--cores", "1", "--memory", "1g", "--work-dir", str(self._folder / name))
            self._daemon(name, "worker.Worker", *room, self._master)

    def _daemon(self, name: str, main: str, *arguments: str) -> None:
        ports = ("--host", _HOST, "--port", "0", "--webui-port", "0")
        self._run(name, "spark-class", f"org.apache.spark.deploy.{main}", *ports, *arguments)

    def _run(self, name: str, program: str, *arguments: str) -> None:
        """A query can tell which worker it is on by the variable WORKER."""
        with (self._folder / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                ["bash", SPARK_HOME / "bin" / program, *arguments],
                cwd=self._folder,
                env=self._env | {"WORKER": name},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _logged(self, name: str, pattern: str) -> str:
        def found() -> re.Match | None:
            log = (self._folder / f"{name}.log").read_text(errors="replace")
            assert self._processes[name].poll() is None, f"Spark's {name} process has ended:\n{log[-3000:]}"
            return re.search(rf"{pattern}.*\n", log)

        return wait_until(found, PATIENCE_SECONDS)[1]


@contextlib.contextmanager
def running_cluster(java_options: str = FRUGAL_JVM) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="lakemill-spark-", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), java_options)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


def on_spark(sql: str, settings: str = "") -> str:
    """Returns the file of a Spark model. `settings` are further lines of its header."""
    header = "".join(f"--   {line}\n" for line in ("engine: spark", *settings.splitlines()))
    return f"-- @model:\n{header}\n{sql}\n"
