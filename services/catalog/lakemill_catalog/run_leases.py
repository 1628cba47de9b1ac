"""This module claims, renews, hands back, cancels and ends runs.

A run lease is a runner's right to work on one attempt of a run. It lapses unless the runner's heartbeats renew it.
"""

from collections.abc import Sequence

from lakemill.v1.runs_pb2 import LogLine
from lakemill.v1.workers_pb2 import HeartbeatResponse, Lease, Runner
from lakemill_catalog import backfills, metrics, runs, signals
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Row

_WEBHOOK_TRIES = 5
_FIRST_BACK_OFF_SECONDS = 0.1
_LONGEST_BACK_OFF_SECONDS = 30.0


async def claim_run(connection: Connection, runner: Runner, lease_seconds: float) -> Row | None:
    """Claims the oldest run that is first in its slot. The upkeep of the whole lake waits for the projects' own."""
    run_id = await connection.fetchval(
        """
        update runs set state = 'running', attempt = attempt + 1, runner = $1, last_report = 0,
            revision = revision + 1, start_time = coalesce(start_time, now()), lease_until = now() + $3 * interval '1s',
            -- An earlier attempt's fault stays in the log. It is the run's error only if the run is to end with it.
            error = case when settle_as is null then '' else error end
        where state = 'queued' and exists (select from runners where id = $1) and id = (
            select id from runs waiting where state = 'queued' and profile = any($2) and not_before <= now()
            and not exists (
                select from runs other where other.state in ('queued', 'running') and other.slot = waiting.slot
                and (other.turn < waiting.turn or other.state = 'running')
            )
            and (slot <> '' or not exists (
                select from runs other where other.state in ('queued', 'running') and other.kind = 'maintain'
                and other.position < waiting.position
            ))
            order by position limit 1 for no key update skip locked
        ) returning id
        """,
        *(runner.id, [profile.name for profile in runner.profiles], lease_seconds),
    )
    if not run_id:
        return None
    run = await runs.get(connection, run_id)
    await connection.execute("update slots set unsettled = true where id = $1", run["slot"])
    await log(connection, run, "info", f"attempt {run['attempt']} started on {runner.id}")
    await signals.notify(connection, run_id)
    metrics.note_claim(run)
    return run


async def renew(connection: Connection, leases: Sequence[Lease], lease_seconds: float) -> HeartbeatResponse:
    held = await connection.fetch(
        """
        update runs set lease_until = now() + $3 * interval '1s'
        where state = 'running' and (id, attempt) in (select * from unnest($1::text[], $2::integer[]))
        returning id, attempt, cancel_requested
        """,
        *([lease.run_id for lease in leases], [lease.attempt for lease in leases], lease_seconds),
    )
    kept = {(row["id"], row["attempt"]) for row in held}
    return HeartbeatResponse(
        cancelled=[row["id"] for row in held if row["cancel_requested"]],
        lost=[lease for lease in leases if (lease.run_id, lease.attempt) not in kept],
    )


async def hand_back(connection: Connection, run: Row, fault: str, settings: CatalogSettings) -> None:
    """The attempt may have commits that nobody reported, so the next one raises the epoch and catches up.

    Even a run that is to end gets that one more attempt, so that its record is true.
    """
    faults = run["faults"] + bool(fault)
    await connection.execute("update slots set epoch = epoch + 1 where id = $1", run["slot"])
    await connection.execute(
        "update run_steps set state = 'pending', revision = $2 "
        "where run_position = $1 and state in ('running', 'staged')",
        *(run["position"], run["revision"] + 1),
    )
    if not fault and (behind := await backfills.last_to_let_in(connection, run)):
        await connection.execute("update runs set behind = $2 where id = $1", run["id"], behind)
        await log(connection, run, "info", f"attempt {run['attempt']} ended, to let waiting runs in")
    else:
        cause = fault or "its runner is stopping"
        await log(connection, run, "warning", f"attempt {run['attempt']} was handed back: {cause}")
    if run["settle_as"] and fault:
        await end(connection, run, run["settle_as"], run["error"], settled=False)
        return
    given_up = faults >= settings.max_faults
    settle_as = run["settle_as"] or ("cancelled" if run["cancel_requested"] else "failed" if given_up else None)
    pause = (
        min(_FIRST_BACK_OFF_SECONDS * 2 ** min(faults, 20), _LONGEST_BACK_OFF_SECONDS) if fault and not settle_as else 0
    )
    error = f"gave up after {faults} attempts: {fault}" if given_up and fault else fault or run["error"]
    await connection.execute(
        """
        update runs set state = 'queued', lease_until = null, faults = $2, error = $3, settle_as = $4,
            not_before = now() + $5 * interval '1s', revision = revision + 1
        where id = $1
        """,
        *(run["id"], faults, "" if settle_as == "cancelled" else error, settle_as, pause),
    )
    await signals.notify(connection, run["id"], signals.QUEUE)


async def cancel(connection: Connection, run_id: str) -> None:
    run = await runs.get(connection, run_id, lock=True)
    if run["state"] == "queued" and (not run["attempt"] or run["cancel_requested"]):
        await end(connection, run, "cancelled", "", settled=False)
    elif run["state"] in runs.OPEN_STATES:
        await connection.execute(
            """
            update runs set cancel_requested = true, not_before = now(), error = '',
                settle_as = case when state = 'queued' then 'cancelled' else settle_as end
            where id = $1
            """,
            run_id,
        )
        await signals.notify(connection, signals.QUEUE)


async def end(connection: Connection, run: Row, state: str, error: str, settled: bool) -> None:
    await connection.execute(
        """
        update runs set state = $2, error = $3, end_time = now(), lease_until = null, revision = revision + 1,
            not_before = now(), webhook_tries_left = case when $2 = 'failed' and exists (
                select from projects where id = project_id and failure_webhook <> '' and runs.environment = ''
            ) then $4 else 0 end
        where id = $1
        """,
        *(run["id"], state, error.replace("\0", ""), _WEBHOOK_TRIES),
    )
    if settled:
        await connection.execute("update slots set unsettled = false where id = $1", run["slot"])
    if run["kind"] == "prune" and run["environment"] and state == "succeeded":
        await connection.execute(
            """
            delete from slots where id = $1 and not exists (select from runs where slot = $1 and state = 'queued')
            and not exists (select from build_records where slot = $1 and write_snapshot > 0)
            """,
            run["slot"],
        )
    await log(connection, run, "error" if state == "failed" else "info", f"run {state}{f': {error}' if error else ''}")
    await signals.notify(connection, run["id"], signals.QUEUE)
    metrics.note_end(run, state)


async def log(connection: Connection, run: Row, level: str, message: str) -> None:
    line = LogLine(level=level, message=message)
    line.time.GetCurrentTime()
    await add_logs(connection, run, [line])


async def add_logs(connection: Connection, run: Row, lines: Sequence[LogLine]) -> None:
    await connection.execute(
        "insert into run_logs (run_position, line) select $1, unnest($2::bytea[])",
        *(run["position"], [line.SerializeToString() for line in lines]),
    )


async def held_by(connection: Connection, runner_id: str) -> int:
    """Counts the run leases that a runner holds."""
    return int(
        await connection.fetchval("select count(*) from runs where state = 'running' and runner = $1", runner_id)
    )
