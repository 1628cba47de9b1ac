"""All that Lakemill knows of Spark's client. Importing it takes a second, so only a Spark model does."""

import contextlib
import functools
import re
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self
from unittest import mock

from lakemill_common import credentials
from lakemill_common.spark import Cluster, NoSparkError, SparkError, types
from lakemill_common.spark.scans import SNAPSHOT_COLUMN, Scan
from lakemill_common.storage import Shape

# It warns of versions of pandas, which nothing here uses. And in a process whose main module has no file, such as a
# planner's child, it exits unless it takes that for an interactive one.
with warnings.catch_warnings(action="ignore", category=FutureWarning), mock.patch.object(sys, "ps1", "", create=True):
    import grpc
    from pyspark.errors import PySparkException
    from pyspark.sql.connect import proto, session
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.client.retries import DefaultPolicy

# These hold whatever the cluster's own defaults are.
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    # Macros quote names this way. Spark would otherwise give each name as a string, in silence.
    "spark.sql.ansi.doubleQuotedIdentifiers": "true",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}
# Paths are taken as they are, and neither as patterns nor as the folders of partitions.
_READ_OPTIONS = {"__globPaths__": "false", "recursiveFileLookup": "true"}
# The client's own policy tries for ten minutes. These give a run some 20 seconds, and a plan no wait at all.
_RETRIES_IN_A_RUN, _RETRIES_WITH_A_DEADLINE = 5, 1
# A leaf of a logical plan that reads stored rows. Those of our own scans all have the column that dates a row.
_OTHER_RELATION = re.compile(rf"^[ :+-]*((?:HiveTable)?Relation(?:V2)?\b(?!.*{SNAPSHOT_COLUMN}).*)", re.MULTILINE)
_UNSORTED = "_lakemill_unsorted"
_UNREACHABLE = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED}


class Query:
    """A query that Spark has analyzed, and has not run."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._fields = frame.schema.jsonValue()["fields"]
        self.shape: Shape = types.lake_shape(self._fields)

    def narrow(self, condition: str) -> None:
        self._frame = self._frame.where(condition)

    def write(self, folder: str, order: Sequence[str]) -> None:
        """`order` holds the items of an ORDER BY."""
        frame = self._frame.selectExpr(*map(types.checked, self._fields))
        if order:
            frame.createOrReplaceTempView(_UNSORTED)
            frame = frame.sparkSession.sql(f"SELECT * FROM {_UNSORTED} ORDER BY {', '.join(order)}")
        frame.write.parquet(_url(folder))


class SparkSession:
    """A session of its own on the cluster. In its `with` block, the client's errors become SparkError."""

    def __init__(self, cluster: Cluster, seconds: float | None, session_id: str = "") -> None:
        try:
            # A server that has vanished shows only to a ping, and Spark allows one in five minutes.
            channel = DefaultChannelBuilder(cluster.url, [("grpc.keepalive_time_ms", 330_000)])
        except (PySparkException, ValueError):
            raise NoSparkError("LAKEMILL_SPARK_URL must look like sc://HOST:15002/;use_ssl=true") from None
        for key, value in {"token": cluster.token, "session_id": session_id, "user_id": "lakemill"}.items():
            if value:
                channel.set(key, value)
        self._address, self._spark = channel.endpoint, session.SparkSession(channel)
        retries = _RETRIES_WITH_A_DEADLINE if seconds else _RETRIES_IN_A_RUN
        self._spark.client.set_retry_policies([DefaultPolicy(max_retries=retries)])
        self._deadline = threading.Timer(seconds or 0, self._spark.client.close)
        if seconds:
            self._deadline.start()

    def __enter__(self) -> Self:
        try:
            self.configure(_SETTINGS)
        except Exception as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        is_cut_off = self._spark.client.is_closed
        self.close()
        if error and is_cut_off:
            raise NoSparkError(f"Spark at {self._address} gave no answer in {self._deadline.interval:g} s") from error
        if isinstance(error, PySparkException):
            raise self._explained(error) from error

    def close(self) -> None:
        """Ends the session on the cluster, which stops its jobs."""
        self._spark.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES_WITH_A_DEADLINE)])
        # Spark forgets an idle session by itself.
        with contextlib.suppress(PySparkException, ValueError):
            self._spark.client.release_session()
        self._deadline.cancel()
        self._spark.client.close()

    @contextlib.contextmanager
    def ended_with_this_process(self) -> Iterator[None]:
        """A cancel or a time limit kills this process, and Spark would carry on with its job.

        So a shell outside our process group waits on a pipe that only we hold, and ends the session when it closes.
        """
        ending = (sys.executable, "-P", "-m", __package__, self._spark.session_id)
        command = ["/bin/sh", "-c", 'read -r _; exec "$@"', "sh", *ending]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
            try:
                yield
            finally:
                watcher.kill()

    def configure(self, settings: Mapping[str, str]) -> None:
        pairs = [proto.KeyValue(key=key, value=value) for key, value in settings.items()]
        self._spark.client.config(proto.ConfigRequest.Operation(set=proto.ConfigRequest.Set(pairs=pairs)))

    def define(self, name: str, scans: Sequence[Scan]) -> None:
        """Makes a view of all the scans' rows, which only this session sees."""
        rows = functools.reduce(lambda one, other: one.union(other), map(self._rows, scans))
        rows.createOrReplaceTempView(types.quoted(name))

    def query(self, sql: str) -> Query:
        """Raises UnstorableError for columns that the lake cannot take."""
        # Spark would run a command, such as DROP TABLE, at once. Within a query it is a syntax error.
        query = Query(frame := self._spark.sql(f"SELECT * FROM ({sql}\n)"))
        # The client's own list of input files leaves out those of subqueries, and tables that have no files.
        if other := _OTHER_RELATION.search(frame._explain_string(extended=True)):
            raise SparkError(
                f"it reads a table that no ref() or source() names, so no build would notice it change: {other[1]}"
            )
        return query

    def _rows(self, scan: Scan) -> Any:
        if not scan.files:
            return self._spark.range(0).selectExpr(*scan.columns)
        rows = self._read(scan.files, scan.schema).where(scan.condition)
        if scan.position_files:
            listed = (
                self._read(scan.position_files, f"file_path STRING, pos BIGINT, {SNAPSHOT_COLUMN} BIGINT")
                .where(scan.position_condition)
                .selectExpr("substring_index(file_path, '/', -1) AS _lakemill_file", "pos AS _lakemill_row")
            )
            rows = rows.selectExpr("*", "_metadata.file_name AS _lakemill_file", "_metadata.row_index AS _lakemill_row")
            rows = rows.join(listed, ["_lakemill_file", "_lakemill_row"], "left_semi" if scan.picks else "left_anti")
        return rows.selectExpr(*scan.columns)

    def _read(self, files: Sequence[str], schema: str) -> Any:
        return self._spark.read.schema(schema).options(**_READ_OPTIONS).parquet(*map(_url, files))

    def _explained(self, error: Any) -> SparkError:
        """Leaves out the plan and the JVM's stack, but for the error at the bottom of it."""
        text = credentials.redact(str(error), credentials.spellings(credentials.of_this_process()))
        status = error.getGrpcStatusCode() if hasattr(error, "getGrpcStatusCode") else None
        if status in _UNREACHABLE or error.getCondition() == "RETRIES_EXCEEDED":
            why = "it refuses LAKEMILL_SPARK_TOKEN" if status == grpc.StatusCode.UNAUTHENTICATED else "it is down"
            return NoSparkError(f"cannot reach Spark at {self._address}: {why}, or LAKEMILL_SPARK_URL is wrong")
        first = text.strip().partition("\n")[0]
        causes = re.findall(r"^Caused by: (?:[\w.$]+: )?(.+)", text, re.MULTILINE)[-1:]
        line = re.search(r"\bline (\d+),? pos", text)
        message = " ".join([re.sub(r" SQLSTATE: \w+.*", "", first), *(each for each in causes if each not in first)])
        return SparkError(f"Spark: {message}", int(line[1]) if line else 0)


def _url(path: str) -> str:
    """Hadoop has a scheme of its own for S3, and would take a bare path for one on the cluster's file system."""
    return f"s3a://{path.removeprefix('s3://')}" if path.startswith("s3://") else re.sub("^/", "file:/", path)
