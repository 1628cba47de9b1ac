"""Proves that a full refresh of an incremental model would still work, for a run that has only added to its table."""

from datetime import UTC, datetime

import duckdb

from lakemill.tables import identifier
from lakemill.v1.session_pb2 import FAULT_KIND_USER
from lakemill_common.batching import Span, moment
from lakemill_runner.faults import FaultError, refusal
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.kinds import Rows, StepRun
from lakemill_runner.session.kinds.incremental.building import Build

_DIGESTS = "temp.lakemill_full_query"


def check(run: StepRun, rows: Rows) -> None:
    try:
        _compute(run, rows)
    except (duckdb.Error, FaultError) as error:
        if (fault := diagnose(error)).kind != FAULT_KIND_USER:
            raise
        raise refusal(
            f"{run.step.path}: its increment works, but a full refresh would fail: {fault.message}"
        ) from error


def _compute(run: StepRun, rows: Rows) -> None:
    """Computes every value, and keeps only the keys. A microbatch model takes all its history as one batch."""
    config = run.step.incremental
    history = Span(moment(config.microbatch.begin), datetime.now(UTC))
    if config.HasField("microbatch"):
        run.templates.set_batch(history)
    with rows(run, False) as queries:
        for (target, existing), sql in zip(run.targets.items(), queries, strict=True):
            build = Build(run, target, existing)
            whole = history.put_into(build.finished_rows(build.prepare(sql)))
            kept = ", ".join([*map(identifier, config.unique_key), "hash(*COLUMNS(*)) AS lakemill_digest"])
            run.work.stage(_DIGESTS, f"SELECT {kept} FROM (\n{whole}\n)")
            build.require_unique(_DIGESTS)
