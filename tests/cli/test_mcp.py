"""Each tool, driven by the SDK's own client through a real `lakemill mcp`."""

import json

from mcp import Client, StdioServerParameters, stdio_client

from tests.support.stack import LAKEMILL

WRITING = {"run_model", "run_folder", "full_refresh", "backfill", "ci", "build_directory"}


def agent(mill, *flags):
    server = StdioServerParameters(command=LAKEMILL, args=["mcp", *flags], env=mill.env, cwd=mill.dir)
    return Client(stdio_client(server))


async def test_read_only_hides_exactly_the_tools_that_are_marked_as_writing(mill):
    async with agent(mill) as client:
        marks = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
    async with agent(mill, "--read-only") as client:
        offered = {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("run_folder", {"project": mill.name})).is_error
    assert {name for name, read_only in marks.items() if not read_only} == WRITING
    assert offered == marks.keys() - WRITING


async def test_an_agent_can_use_every_tool(mill):
    schema, project, called = mill.schema, mill.name, set()
    lake = mill.lake()
    lake.execute(f"create schema {schema}; create table {schema}.events as select 1 as id, 10 as amount")
    freshness = {"warn_after": {"count": 1, "period": "day"}}
    mill.write(
        {
            "models/sources.yml": json.dumps(
                {"sources": [{"name": schema, "tables": [{"name": "events", "freshness": freshness}]}]}
            ),
            "models/staging/stg.sql": f"-- @model:\n--   tests: {{id: [unique]}}\nfrom {schema}.events",
            "models/marts/facts.sql": "{{ config(materialized='incremental', unique_key='id') }} from {{ ref('stg') }}",
        }
    )
    async with agent(mill) as client:

        async def ask(tool, fails=False, **arguments):
            called.add(tool)
            result = await client.call_tool(tool, arguments)
            assert result.is_error == fails, result.content
            return result.content[0].text

        assert "0 errors; 3 added" in await ask("plan_directory", directory=".")
        assert "2 built" in await ask("build_directory", directory=".")
        assert project in await ask("list_projects")
        assert "no call of ci waits" in await ask("ci", fails=True, run_id="0123456789ab")
        assert "amount" in await ask("describe_project", project=project, model="facts")
        assert f"{schema}.events.amount" in await ask("trace_column", column=f"{schema}.facts.amount")
        assert "passed" in await ask("check_freshness", project=project)

        lake.execute(f"update {schema}.events set id = 2")
        assert (await ask("run_model", project=project, model="facts")).startswith("succeeded")
        assert mill.query(f"select id from {schema}.facts order by id") == [(1,), (2,)]
        await ask("full_refresh", fails=True, project=project, model="+facts")
        await ask("full_refresh", project=project, model="facts")
        assert (await ask("query", sql=f"select id from {schema}.facts")).split() == ["id", "--", "2", "(1", "row)"]

        daily = "{{ config(materialized='incremental', unique_key='day', event_time='day') }} "
        daily += "select date '2026-03-01' + range::int as day, amount from range(2), {{ ref('stg') }}"
        mill.write({"models/daily.sql": daily})
        assert "2026-03-02" in await ask("preview", directory=".", model="daily")
        await ask("build_directory", directory=".")
        lake.execute(f"update {schema}.events set amount = 77")
        await ask("backfill", project=project, select="daily", start="2026-03-02", end="2026-03-03")
        by_day = await ask("query", sql="select list(amount order by day) from {{ ref('daily') }}", project=project)
        assert "[10, 77]" in by_day
        mill.write({"models/daily.sql": daily.replace("amount from", "amount * 1000 as amount from")})
        tried = await ask("ci", directory=".")
        assert tried.startswith("ci passed")
        assert "77000" in tried
        assert not mill.json("env", "list", project)["environments"]
        await ask("ci", fails=True, directory=".", run_id="unknown")

        lake.execute(f"insert into {schema}.events values (4711, 1), (4711, 2)")
        assert "4711" in await ask("run_tests", project=project)
        assert (await ask("run_folder", project=project, folder="staging")).startswith("failed")
        assert "2 runs failed" in await ask("list_failures", day="today", project=project)
        assert "0 runs failed" in await ask("list_failures", project=project)
        assert "4711" in await ask("show_run", run_id=mill.json("runs", project)["runs"][0]["id"])

        assert "more than 50 rows" in await ask("query", sql="from range(1000000)")
        assert len(await ask("query", sql="select repeat('x', 1000000)")) < 13_000
        await ask("query", fails=True, sql=f"drop table {schema}.facts")
        assert called == {tool.name for tool in (await client.list_tools()).tools}
