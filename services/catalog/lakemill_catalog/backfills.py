"""The catalog's part in runs over a range of event time: checking it, keeping progress, letting others in."""

import itertools

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import kind_of
from lakemill.v1.batches_pb2 import BatchProgress, BatchSize
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, RUN_KIND_MAINTAIN, Run
from lakemill.v1.step_pb2 import Snapshot
from lakemill.v1.workers_pb2 import Assignment, Commit
from lakemill_catalog.database import Connection, Row
from lakemill_common.batching import moment
from lakemill_common.changes import takes_range


def check(run: Run, run_plan: Snapshot) -> None:
    if problem := _fault_of_options(run) or _fault_of_steps(run, run_plan):
        raise LakemillError(Reason.INVALID_ARGUMENT, problem)


async def progress(connection: Connection, run: Row) -> dict[str, BatchProgress]:
    """Returns how far each step had come at the run's last commit, or else when the run was queued as a retry."""
    found = dict(Assignment.FromString(run["assignment"]).batches)
    for row in await connection.fetch("select commit from commits where run_id = $1 order by snapshot", run["id"]):
        found.update(Commit.FromString(row[0]).batches)
    return found


async def progress_to_retry(connection: Connection, origin: Row) -> dict[str, BatchProgress]:
    """A rollback may have undone batches that were committed, so after one a retry starts over."""
    query = "select true from runs where slot = $1 and position > $2 and kind = 'rollback' limit 1"
    is_undone = await connection.fetchval(query, origin["slot"], origin["position"])
    return {} if is_undone else await progress(connection, origin)


async def last_to_let_in(connection: Connection, row: Row) -> int:
    """Returns the position of the last waiting run that may go ahead of this one, or 0 if there is none.

    A build of another version waits, since the rest of the range would then write older logic over its work.
    """
    if not has_range(run := _run_of(row)) or not run.version:
        return 0

    def may_pass(waiting: Row) -> bool:
        other = _run_of(waiting)
        is_like_build = other.kind == RUN_KIND_BUILD and other.version == run.version and not has_range(other)
        return is_like_build or other.kind == RUN_KIND_MAINTAIN

    query = "select position, assignment from runs where slot = $1 and state = 'queued' order by turn"
    passing = itertools.takewhile(may_pass, await connection.fetch(query, row["slot"]))
    return max((waiting["position"] for waiting in passing), default=0)


def has_range(run: Run) -> bool:
    return run.options.HasField("event_time_start")


def _run_of(row: Row) -> Run:
    return Assignment.FromString(row["assignment"]).run


def _fault_of_options(run: Run) -> str:
    options = run.options
    if has_range(run) != options.HasField("event_time_end") or (options.backfill and not has_range(run)):
        return "a range of event time needs both its start and its end"
    if options.batch_size and not (options.backfill and options.batch_size in BatchSize.values()):
        return "a batch size is hour, day, month or year, and goes with a backfill"
    if not has_range(run):
        return ""
    if run.kind != RUN_KIND_BUILD:
        return "only a build takes a range of event time"
    if options.backfill and options.full_refresh:
        return "a backfill replaces a range, and a full refresh every row: ask for one of them"
    try:
        start, end = moment(options.event_time_start), moment(options.event_time_end)
    except (ValueError, OverflowError):
        return "a range of event time must lie within the years 1 to 9999"
    return "" if start < end else "the range is empty: its start is in it and its end is not, so give a later end"


def _fault_of_steps(run: Run, run_plan: Snapshot) -> str:
    if not run.options.backfill:
        return ""
    if not (steps := [step for step in run_plan.steps if takes_range(step, run.options)]):
        stored = any(kind_of(step).stores_rows for step in run_plan.steps)
        return f"no selected model is incremental{': a table is built whole, with `run --force`' if stored else ''}"
    for step in steps:
        if not (step.event_time or step.incremental.watermark or step.incremental.partition_key):
            return (
                f"{step.model} has no `event_time`: set it to the date or timestamp column that the range is of, "
                "or leave the model out"
            )
    return ""
