"""Tells a project's webhook of each failed run, at least once."""

import asyncio
import html

import structlog

from lakemill.jsonform import to_json
from lakemill.v1.runs_pb2 import STEP_STATE_FAILED, Run, StepResult
from lakemill_catalog import runs
from lakemill_catalog.database import Database

log = structlog.get_logger()

_TIMEOUT_SECONDS = 10
_NAMED_MODELS = 10


async def post_failures(database: Database) -> None:
    async with database.connection() as connection:
        due = await connection.fetch(
            """
            update runs set webhook_tries_left = webhook_tries_left - 1, not_before = now() + interval '30 seconds'
            from projects where projects.id = project_id and webhook_tries_left > 0 and not_before <= now()
            returning runs.id, failure_webhook
            """
        )
    await asyncio.gather(*(_post(database, run_id, url) for run_id, url in due if url))


async def _post(database: Database, run_id: str, url: str) -> None:
    import httpx  # Most catalogs never need it, and it would slow their start.

    async with database.connection() as connection:
        row = await runs.get(connection, run_id)
        failed = [step for step in await runs.reported_steps(connection, row) if step.state == STEP_STATE_FAILED]
    run = runs.message(row)
    body = {"text": _text(run, failed), "run": to_json(run), "failed_models": [step.model for step in failed]}
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            httpx.AsyncClient() as client,
            client.stream("POST", url, json=body) as response,
        ):
            response.raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        log.warning("webhook failed", run=run_id, error=type(error).__name__)  # The URL may hold a secret.
        return
    async with database.connection() as connection:
        await connection.execute("update runs set webhook_tries_left = 0 where id = $1", run_id)


def _text(run: Run, failed: list[StepResult]) -> str:
    """Returns what a chat tool shows. It leaves the building, so it has each step's cause and never its error."""
    schedule = run.schedule and f" (schedule {run.schedule})"
    lines = [f"Lakemill run {run.id} of {run.project}{schedule} failed: {run.error}"]
    lines += (f"• {step.model}: {step.cause or 'see its error'}" for step in failed[:_NAMED_MODELS])
    lines.append(f"For the details: lakemill show {run.id}")
    # To Slack, a name in angle brackets would be a link or a call to the whole channel.
    return html.escape("\n".join(lines), quote=False)
