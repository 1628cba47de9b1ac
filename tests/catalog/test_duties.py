"""What the catalog does unasked, on two replicas."""

import contextlib
import http.server
import json
import threading
from datetime import UTC, datetime

import pytest

from lakemill_catalog.schedules import next_time
from tests.faults.cluster import running_cluster
from tests.support.waiting import wait_until

TABLE = "-- @model: {materialized: table}\n"


@pytest.fixture(scope="module")
def cluster():
    settings = {"CHANGE_POLL": "200ms", "WEBHOOK_HOSTS": "127.0.0.1", "ENVIRONMENT_LIFETIME": "1s"}
    with running_cluster(catalogs=2, RUN_RETENTION="1 hour", **settings) as cluster:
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
        assert "LAKEMILL_WEBHOOK_HOSTS" in mill.cli("apply", "--failure-webhook", "http://localhost/", exit=2).stderr
        mill.build("--failure-webhook", f"http://127.0.0.1:{server.server_port}/", exit=1)
        [body] = wait_until(lambda: posted)
    assert (body["run"]["id"], body["failed_models"]) == (mill.last_run["id"], ["a"])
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
    assert "expired" in mill.cli("rollback", undone, exit=1).stdout
