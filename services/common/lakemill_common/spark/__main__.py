"""Ends the Spark session whose id is the argument, and so its jobs. See `SparkSession.ended_with_this_process`."""

import sys

from lakemill_common.spark import Cluster
from lakemill_common.spark.client import SparkSession

SparkSession(Cluster.from_env(), seconds=300, session_id=sys.argv[1]).close()
