"""What the catalog does unasked, on two replicas."""

import asyncio
import contextlib
import http.server
import json
import tempfile
import threading
from datetime import UTC, datetime

import asyncpg
import grpc
import pytest

from lakemill_common.cron import next_time
from tests.catalog.faulty_planner import faulty_planner
from tests.faults.cluster import running_cluster
from tests.support.waiting import wait_until

TABLE = "-- @model: {materialized: table}\n"


@pytest.fixture(scope="module")
def cluster():
    settings = {"CHANGE_POLL": "200ms", "WEBHOOK_HOSTS": "127.0.0.1", "ENVIRONMENT_LIFETIME": "1s"}
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as sockets,
        running_cluster(catalogs=2, RUN_RETENTION="1 hour", PLANNER=f"unix:{sockets}/planner", **settings) as cluster,
        faulty_planner(f"unix:{sockets}/planner", f"unix:{cluster.home}/planner.sock") as cluster.planner,
    ):
        cluster.start("runner0", TRANSACTION_TIME="1 minute", RETENTION="1 hour")
        yield cluster


@pytest.fixture
def mill(cluster):
    with contextlib.closing(cluster.mill()) as mill:
        cluster.wait_for_runners(mill, 1)
        mill.write({"a.sql": TABLE + "select 1 as n"})
        yield mill


def meddle(cluster, url, sql):
    """Stands in for the passing of time."""
    cluster.postgres.execute(sql, url.split("@/")[1].split("?")[0])


def runs(mill, state=None):
    return [run for run in mill.json("runs", mill.name)["runs"] if state in (None, run["state"])]


def wait_until_changes_are_seen(mill):
    """Returns once the scheduler has dealt with every commit so far, for this project."""
    [(latest,)] = mill.query("select max(snapshot_id) from lake.snapshots()")

    async def seen():
        catalog = await asyncpg.connect(mill.stack.catalog_url)
        snapshot = await catalog.fetchval("select seen_snapshot from projects where slug = $1", mill.name)
        await catalog.close()
        return snapshot

    wait_until(lambda: asyncio.run(seen()) >= latest)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00", ["2027-03-28T01:00", "2027-03-29T00:30"]),
        ("30 2 * * *", "2027-10-30T12:00", ["2027-10-31T00:30", "2027-11-01T01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["2027-11-01T01:30"]),
        ("30 * * * *", "2027-10-30T23:45", ["2027-10-31T00:30", "2027-10-31T01:30", "2027-10-31T02:30"]),
    ],
)
def test_cron_fires_once_across_both_clock_changes(cron, start, expected):
    time = datetime.fromisoformat(start).replace(tzinfo=UTC)
    fired = [time := next_time(cron, "Europe/Berlin", time) for _ in expected]
    assert [each.strftime("%Y-%m-%dT%H:%M") for each in fired] == expected


def test_a_long_downtime_makes_one_run_of_each_cron(cluster, mill):
    mill.cli("apply", "--cron", "0 0 1 * *", "--full-refresh-cron", "0 0 1 1 *")
    long_ago = "now() - interval '2 years'"
    meddle(
        cluster,
        cluster.catalog_url,
        f"update projects set next_cron_time = {long_ago}, next_full_refresh_time = {long_ago}",
    )
    wait_until(lambda: len(runs(mill, "succeeded")) == 2)
    wait_until(lambda: mill.json("get", mill.name)["project"]["schedule"]["next_time"] > datetime.now(UTC).isoformat())
    assert sorted((run["trigger"], run["options"]["full_refresh"]) for run in runs(mill)) == [
        ("schedule", False),
        ("schedule", True),
    ]
    mill.cli("delete", mill.name)


def test_each_schedule_of_the_project_file_builds_its_own_selection(cluster, mill):
    def write_schedules(*entries):
        mill.write(
            {"lakemill.yml": f"name: {mill.name}\ndefault_schema: {mill.schema}\nschedules: [{', '.join(entries)}]"}
        )

    def named():
        return {
            each["name"]: each.get("next_time") for each in mill.json("get", mill.name)["project"]["schedule"]["named"]
        }

    mill.write({"b.sql": TABLE + "select 2 as n"})
    for entry, complaint in {
        "{name: x, cron: '61 * * * *'}": "lakemill.yml:3",
        "{name: x, cron: '@daily', timezone: Mars}": "unknown time zone",
        "{name: x, cron: '@daily', selekt: a}": "did you mean 'select'",
        "{name: x, cron: '@daily', select: 'tag:typo'}": "in the schedule 'x'",
        "{name: x, cron: '@daily', exclude: a b}": "matches nothing",
        "{name: x}": "needs a `name` and a `cron`",
    }.items():
        write_schedules(entry)
        assert complaint in mill.cli("apply", exit=2).stderr

    first = "{name: events, cron: '0 0 1 1 *', select: a}"
    write_schedules(first, "{name: finance, cron: '0 0 1 1 *', timezone: Asia/Tokyo, exclude: a}")
    assert mill.json("apply")["schedule_change"] == "set"
    assert [time[5:16] for time in named().values()] == ["01-01T00:00", "12-31T15:00"]
    both_due = f"update projects set next_named_times = '{{2020-01-01, 2020-01-01}}' where slug = '{mill.name}'"
    meddle(cluster, cluster.catalog_url, both_due)
    wait_until(lambda: len(runs(mill, "succeeded")) == 2 and min(named().values()) > datetime.now(UTC).isoformat())
    built = {
        run["schedule"]: [each["model"] for each in mill.json("show", run["id"])["run"]["steps"]] for run in runs(mill)
    }
    assert built == {"events": ["a"], "finance": ["b"]}

    write_schedules(first)
    mill.build("--select", "a")
    mill.cli("pause", mill.name)
    assert named() == {"events": None, "finance": None}
    mill.cli("apply", "--enable")
    assert [name for name, time in named().items() if time] == ["events"]
    mill.cli("delete", mill.name)


def test_schedules_do_not_pile_up_behind_a_run(cluster, mill):
    mill.write({"a.sql": TABLE + "select 1 as n where sleep_ms(60000) is null"})
    mill.cli("apply", "--cron", "0 0 1 * *")
    for minutes in range(3):
        meddle(
            cluster,
            cluster.catalog_url,
            f"update projects set next_cron_time = now() - interval '{minutes} min' where cron <> ''",
        )
        wait_until(
            lambda: mill.json("get", mill.name)["project"]["schedule"]["next_time"] > datetime.now(UTC).isoformat()
        )
        wait_until(lambda: runs(mill, "running"))
    assert [run["state"] for run in runs(mill)] == ["queued", "running"]
    for run in runs(mill):
        mill.cli("cancel", run["id"])


def test_a_commit_to_a_source_starts_one_run(mill):
    lake, s = mill.lake(), mill.schema
    lake.execute(f"create schema {s}_raw; create table {s}_raw.t as select 1 as n; create table {s}_raw.other (n int)")
    mill.write({"a.sql": f"{TABLE}from {s}_raw.t"})
    mill.cli("apply", "--on-change")
    lake.execute(f"insert into {s}_raw.other values (1)")
    lake.execute(f"insert into {s}_raw.t values (2)")
    wait_until(lambda: runs(mill, "succeeded"))
    assert mill.query(f"select count(*) from {s}.a") == [(2,)]
    assert [run["trigger"] for run in runs(mill)] == ["change"]
    mill.cli("delete", mill.name)


def test_a_commit_behind_the_views_of_other_projects_starts_a_run(mill):
    lake, raw, near, far = mill.lake(), f"{mill.schema}_raw", mill.another(), mill.another()
    lake.execute(f"create schema {raw}; create table {raw}.t as select 1 as n; create table {raw}.other (n int)")
    far.write({"base.sql": f"from {raw}.t", "v.sql": "from {{ ref('base') }}", "copy.sql": f"{TABLE}from {raw}.other"})
    far.build()
    near.write({"v.sql": f"from {far.schema}.v union all from {far.schema}.copy"})
    near.build()
    # Until this is built, the view in the lake goes on reading `t`.
    far.write({"base.sql": f"from {raw}.other"})
    far.cli("apply")
    mill.write({"a.sql": f"{TABLE}from {near.schema}.v"})
    mill.cli("apply", "--on-change")

    lake.execute(f"insert into {raw}.other values (1)")
    wait_until_changes_are_seen(mill)
    assert not runs(mill)
    lake.execute(f"insert into {raw}.t values (2)")
    wait_until(lambda: runs(mill, "succeeded"), seconds=15)
    assert mill.query(f"from {mill.schema}.a order by n") == [(1,), (2,)]
    mill.cli("delete", mill.name)


def test_a_project_is_not_started_by_its_own_table_behind_anothers_view(mill):
    other = mill.another()
    mill.write({"a.sql": TABLE + "select random() as n"})
    mill.build()
    other.write({"v.sql": f"from {mill.schema}.a"})
    other.build()
    mill.write({"b.sql": f"{TABLE}from {other.schema}.v"})
    mill.build("--on-change")
    wait_until_changes_are_seen(mill)
    assert [run["trigger"] for run in runs(mill)] == ["manual", "manual"]
    mill.cli("delete", mill.name)


@pytest.mark.parametrize("option", ["--cron", "--full-refresh-cron"])
def test_a_schedule_of_six_fields_is_refused(mill, option):
    assert "five fields" in mill.json("apply", option, "0 6 * * * *", exit=2)["error"]["message"]


def test_a_stored_schedule_of_six_fields_goes_on_as_it_did(cluster, mill):
    mill.cli("apply")
    change = f"update projects set cron = '0 6 0 1 1 *', next_cron_time = now() where slug = '{mill.name}'"
    meddle(cluster, cluster.catalog_url, change)
    wait_until(lambda: runs(mill, "succeeded"))
    mill.cli("pause", mill.name)
    mill.cli("resume", mill.name)
    mill.cli("apply", "--description", "Still scheduled")
    assert mill.json("get", mill.name)["project"]["schedule"]["next_time"].endswith("-01-01T00:06:00Z")
    mill.cli("delete", mill.name)


@pytest.mark.parametrize("trigger", ["schedule", "change"])
def test_projects_that_the_planner_fails_on_hold_up_no_other(cluster, mill, trigger):
    lake, source, status = mill.lake(), f"{mill.schema}_raw.t", grpc.StatusCode
    lake.execute(f"create schema {mill.schema}_raw; create table {source} (n int)")
    passing = {mill.another(): code for code in (status.INTERNAL, status.RESOURCE_EXHAUSTED, status.UNAVAILABLE, None)}
    broken = {**passing, mill.another(): status.INVALID_ARGUMENT}
    healthy = mill.another()
    cluster.planner.faults = {each.schema: code for each, code in broken.items()}
    for each in (*broken, healthy):
        each.write({"a.sql": f"{TABLE}from {source}"})
        each.cli("apply", "--on-change" if trigger == "change" else "--cron=@monthly")

    lake.execute(f"insert into {source} values (1)")
    meddle(cluster, cluster.catalog_url, "update projects set next_cron_time = now() where cron = '@monthly'")
    try:
        wait_until(lambda: runs(healthy, "succeeded"), seconds=15)
        wait_until(lambda: cluster.planner.failed >= cluster.planner.faults.keys())
        assert not any(map(runs, broken))
    finally:
        cluster.planner.repair()
    wait_until(lambda: all(runs(each, "succeeded") for each in passing), seconds=60)
    assert [[run["trigger"] for run in runs(each)] for each in passing] == [[trigger]] * len(passing)
    for each in (*broken, healthy):
        each.cli("delete", each.name)


def test_a_schedule_whose_time_zone_is_gone_holds_up_no_other(cluster, mill):
    healthy = mill.another()
    healthy.write({"a.sql": TABLE + "select 1 as n"})
    for each in (mill, healthy):
        each.cli("apply", "--cron", "@monthly")
    for slug, zone in ((mill.name, "Atlantis/Port"), (healthy.name, "UTC")):
        change = f"update projects set cron_timezone = '{zone}', next_cron_time = now() where slug = '{slug}'"
        meddle(cluster, cluster.catalog_url, change)
    wait_until(lambda: runs(healthy, "succeeded") and runs(mill, "succeeded"), seconds=15)
    for each in (mill, healthy):
        each.cli("delete", each.name)


def test_a_failure_is_posted_to_the_webhook(mill):
    posted = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        mill.write({"a.sql": TABLE + "select error('a secret value') as n"})
        mill.write({"b.sql": "-- @model: {tests: {n: [unique]}}\nselect 'secret' as n from range(2)"})
        assert "LAKEMILL_WEBHOOK_HOSTS" in mill.cli("apply", "--failure-webhook", "http://localhost/", exit=2).stderr
        mill.build("--failure-webhook", f"http://127.0.0.1:{server.server_port}/", exit=1)
        [body] = wait_until(lambda: posted)
    assert (body["run"]["id"], sorted(body["failed_models"])) == (mill.last_run["id"], ["a", "b"])
    assert "a: invalid input error in its SQL" in body["text"]
    assert "b: test unique_b_n found 1 offending row" in body["text"]
    assert "secret" not in json.dumps(body)


def test_old_runs_and_environments_go_and_versions_stay(cluster, mill):
    mill.build()
    old = mill.last_run["id"]
    meddle(cluster, cluster.catalog_url, f"update runs set create_time = now() - interval '2 hours' where id = '{old}'")
    mill.write({"a.sql": TABLE + "select 2 as n"})
    mill.build("--env", "brief")
    wait_until(
        lambda: old not in [run["id"] for run in runs(mill)] and not mill.json("env", "list", mill.name)["environments"]
    )
    assert not mill.query(f"from information_schema.tables where table_schema like '{mill.name}%'")
    assert len(mill.json("versions", mill.name)["versions"]) == 1


def test_maintenance_bounds_the_lake_and_spares_young_files(cluster, mill):
    lake, s = mill.lake(), mill.schema
    lake.execute(f"create schema {s}; create table {s}.raw as select 0 as id")
    mill.write({"a.sql": f"-- @model: {{materialized: incremental, unique_key: id, watermark: id}}\nfrom {s}.raw"})
    for n in range(1, 4):
        lake.execute(f"insert into {s}.raw values ({n})")
        mill.build()
    undone = mill.last_run["id"]
    lake.execute(f"begin; create table {s}.still_open as select 1 as n")
    for _ in range(2):
        mill.cli("maintain")
        mill.build()
        meddle(
            cluster, cluster.lake_url, "update ducklake_snapshot set snapshot_time = snapshot_time - interval '2 hours'"
        )
        meddle(
            cluster, cluster.lake_url, "update ducklake_files_scheduled_for_deletion set schedule_start = '2000-01-01'"
        )
    mill.cli("maintain")
    lake.execute("commit")
    assert [len(list((cluster.home / "data" / s / name).iterdir())) for name in ("raw", "a")] == [1, 1]
    assert mill.query(f"select sum(id), any_value(n) from {s}.a, {s}.still_open") == [(6, 1)]
    # The open transaction has held back the expiry of what it could see.
    mill.cli("maintain")
    assert "expired" in mill.cli("rollback", undone, exit=1).stdout
