"""This module keeps each test's latest verdict in production, which outlasts the runs that skip the test."""

from collections.abc import Sequence

from lakemill.v1.runs_pb2 import StepResult
from lakemill_catalog.database import Connection, Row


async def save(connection: Connection, run: Row, results: Sequence[StepResult]) -> None:
    """Takes the hashes out of the tests' results, since they serve nothing else."""
    judged = {(test.name, test.hash): test for result in results for test in result.tests if test.hash}
    for result in results:
        for test in result.tests:
            test.ClearField("hash")
    if not judged or run["environment"]:
        return
    await connection.execute(
        """
        insert into test_verdicts (project_id, run_id, name, hash, result)
        select $1, $2, * from unnest($3::text[], $4::text[], $5::bytea[])
        on conflict (project_id, name, hash) do update
        set (run_id, time, result) = (excluded.run_id, excluded.time, excluded.result)
        """,
        *(run["project_id"], run["id"], *zip(*judged, strict=True)),
        [test.SerializeToString() for test in judged.values()],
    )


async def latest(connection: Connection, project_id: str, hashes: list[str]) -> dict[tuple[str, str], Row]:
    """Returns the verdicts by their tests' names and hashes."""
    query = "select * from test_verdicts where project_id = $1 and hash in (select unnest($2::text[]))"
    return {(row["name"], row["hash"]): row for row in await connection.fetch(query, project_id, hashes)}
