"""How the planner and the sessions reach a Spark cluster. Only `client` needs the extra `lakemill[spark]`."""

import importlib.util
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lakemill_common import settings

if TYPE_CHECKING:
    from lakemill_common.spark.client import SparkSession


class SparkError(Exception):
    """Spark has refused a query, or has failed while running it."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        # Within the query, if Spark names one.
        self.line = line


class NoSparkError(SparkError):
    """Spark may not be used here, or cannot be reached. This says nothing about the query."""


@dataclass(frozen=True)
class Cluster:
    """The Spark Connect server that the operator has set, and the compute profiles that may use it."""

    url: str = field(repr=False)
    token: str = field(repr=False)
    profiles: tuple[str, ...]

    @classmethod
    def from_env(cls) -> "Cluster":
        return cls(settings.text("SPARK_URL"), settings.text("SPARK_TOKEN"), settings.items("SPARK_PROFILES"))

    def session(self, profile: str, seconds: float | None = None) -> "SparkSession":
        """With `seconds`, the session is cut off after that long. Raises NoSparkError."""
        if not self.url:
            raise NoSparkError(
                "no Spark cluster is set: set LAKEMILL_SPARK_URL to its Spark Connect server, as sc://HOST:15002, for "
                "the planner and the runners. A local stack reads it at its start, so run `lakemill down` first"
            )
        if profile not in self.profiles:
            raise NoSparkError(
                f"Spark models are not allowed on the profile {profile!r}, because their SQL reaches all that the "
                "cluster can: ask the operator to list it in LAKEMILL_SPARK_PROFILES"
            )
        if not importlib.util.find_spec("pyspark"):
            raise NoSparkError("Spark's client is not installed: install Lakemill with its extra, as lakemill[spark]")
        from lakemill_common.spark.client import SparkSession

        return SparkSession(self, seconds)
