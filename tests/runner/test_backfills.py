"""Backfills and microbatches, through random histories with failures and crashes, must equal a full rebuild."""

import os
import random
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import wait_until

DAYS = 6
FIRST = datetime.now(UTC).date() - timedelta(DAYS - 1)
SOURCES = "sources: [{{name: raw, schema: {s}, tables: [{{name: events, event_time: at_}}]}}]"
ROWS = "select id, at_, at_::date as day, if(v = -1, error('planned fault'), v) as v, seen from {events}"
NEWER = "{{% if is_incremental() %}} where seen > (select max(seen) from {{{{ this }}}}) {{% endif %}}"
MICROBATCH = f"incremental_strategy: microbatch, batch_size: day, begin: {FIRST}"
# By name: the settings and the query.
MODELS = {
    "micro": (f"{MICROBATCH}, event_time: at_, tests: {{v: [not_null]}}", ROWS),
    "daily": (f"{MICROBATCH}, event_time: day", "select day, sum(v)::int as v from {micro} group by all"),
    "keyed": ("unique_key: id, watermark: seen, event_time: at_, batch_size: day, tests: {id: [unique]}", ROWS),
    "own": ("unique_key: id, incremental_strategy: delete_insert, event_time: at_", ROWS + NEWER),
    "parts": ("incremental_strategy: insert_overwrite, partition_key: day, watermark: day", ROWS),
}


@pytest.fixture(scope="module")
def stack_env():
    """Each batch commits by itself."""
    return {"LAKEMILL_GROUP_TIME": "1ms", "LAKEMILL_LEASE_TIME": "3s"}


def day(number):
    return FIRST + timedelta(number)


class Events:
    """A source with two rows for each of the last days, and some of the models that read it."""

    def __init__(self, mill, *models):
        self.mill, self.lake, self.s = mill, mill.lake(), mill.schema
        self.run(
            f"create schema {{s}}; create table {{s}}.events as select id::int as id, "
            f"timestamp '{FIRST}' + to_hours(id * 12) as at_, id::int as v, 0 as seen from range({DAYS * 2}) t(id)"
        )
        mill.write({"sources.yml": SOURCES.format(s=self.s)})
        for name in models:
            self.add(name, *MODELS[name])

    def add(self, name, settings, query):
        sql = query.format(events="{{ source('raw', 'events') }}", micro="{{ ref('micro') }}")
        self.mill.write({f"{name}.sql": f"-- @model: {{materialized: incremental, {settings}}}\n{sql}"})

    def run(self, sql):
        return self.lake.execute(sql.format(s=self.s)).fetchall()

    def rows(self, name):
        return self.run(f"from {{s}}.{name} order by all")

    def rebuilt(self, name):
        rows = ROWS.format(events="{s}.events")
        return self.run(
            f"from ({MODELS[name][1].removesuffix(NEWER).format(events='{s}.events', micro=f'({rows})')}) order by all"
        )

    def backfill(self, select, start, end, *options, exit=0):  # noqa: A002
        range_ = ("--start", day(start), "--end", day(end))
        self.last = self.mill.json("backfill", self.mill.name, "-s", select, *range_, *options, exit=exit)["run"]
        return {step["model"]: step for step in self.last["steps"]}


@pytest.mark.parametrize("seed", range(2))
def test_a_history_with_failures_equals_a_full_rebuild(mill, seed):
    events, chance = Events(mill, *MODELS), random.Random(seed)
    mill.build()
    for number in range(1, 3):
        start = chance.randrange(DAYS - 2)
        end = chance.randrange(start + 2, min(start + 4, DAYS))
        inside = f"at_ >= '{day(start)}' and at_ < '{day(end)}'"
        events.run(
            f"update {{s}}.events set v = v + 100, at_ = timestamp '{day(start)}' + to_hours(id * {number + seed} "
            f"% {(end - start) * 24}) where {inside} and id % 3 <> {chance.randrange(3)};"
            f"delete from {{s}}.events where {inside} and id % 7 = {chance.randrange(7)};"
            # One row is new today. The other is later still, but lies in the range.
            f"insert into {{s}}.events values ({100 + number}, '{day(DAYS - 1)}', 1, {2 * number}), "
            f"({200 + number}, '{day(end - 1)}', 1, {2 * number + 1})"
        )
        if fault := [None, "-1", "null"][(number + seed) % 3]:
            events.run(f"update {{s}}.events set v = {fault} where id = {200 + number}")
            failed = events.backfill("micro+ keyed own parts", start, end, exit=1)["micro"]
            assert (failed["state"], failed["batches"]["done"]) == ("failed", end - start - 1)
            assert events.run(f"from {{s}}.micro where id = {200 + number}") == []
            events.run(f"update {{s}}.events set v = 5 where id = {200 + number}")
            if fault == "null":
                events.backfill("keyed own parts", start, end)
            if chance.random() < 0.5:
                mill.build()
            mill.cli("retry", failed_run(mill))
        else:
            events.backfill("micro+ keyed own parts", start, end, "--threads", chance.choice([1, 2]))
        mill.build()
        for name in MODELS:
            assert events.rows(name) == events.rebuilt(name), f"{name} after round {number}"


def failed_run(mill):
    return mill.json("runs", mill.name, "--state", "failed")["runs"][0]["id"]


def test_a_backfill_replaces_just_its_range_and_rolls_back_whole(mill):
    events = Events(mill, "micro", "keyed")
    mill.build()
    before = events.rows("micro")
    events.run(f"update {{s}}.events set v = v + 100; update {{s}}.events set at_ = '{day(0)}' where id = 3")
    steps = events.backfill("micro keyed", 1, 4)
    assert [(step["state"], step["batches"]["done"]) for step in steps.values()] == [("built", 3)] * 2
    assert events.run("select list(id order by id) from {s}.micro where v >= 100") == [([2, 4, 5, 6, 7],)]
    # A key tells where the row that left the range has gone.
    assert events.run("select list(id order by id) from {s}.keyed where v >= 100") == [([2, 3, 4, 5, 6, 7],)]
    mill.cli("rollback", events.last["id"])
    assert events.rows("micro") == events.rows("keyed") == before


def test_a_test_of_the_whole_table_holds_the_batches_until_it_passes(mill):
    events = Events(mill, "micro")
    whole = (
        "select 1 where (select sum(v) from {{ ref('micro') }}) <> (select sum(v) from {{ source('raw', 'events') }})"
    )
    mill.write({"tests/whole.sql": whole})
    assert mill.build()["micro"]["batches"]["done"] == DAYS
    before = events.rows("micro")
    events.run("update {s}.events set v = v + 1")
    assert "whole" in events.backfill("micro", 0, 3, exit=1)["micro"]["error"]
    events.run("update {s}.events set v = -1 where id = 8")
    assert "planned fault" in mill.build("--full-refresh", exit=1)["micro"]["error"]
    assert events.rows("micro") == before


def test_a_build_fills_the_gap_that_a_range_left(mill):
    events = Events(mill, "micro")
    mill.build("--event-time-start", day(0), "--event-time-end", f"{day(1)}T01:00")
    assert len(events.rows("micro")) == 4
    step = mill.build()["micro"]
    assert (step["batches"]["total"], step["reason"]) == (DAYS - 2, "its last run computed only a range")
    assert events.rows("micro") == events.rebuilt("micro")
    assert mill.build()["micro"]["state"] == "unchanged"


def test_a_table_that_becomes_a_microbatch_keeps_the_rows_that_its_source_has_lost(mill):
    events = Events(mill)
    events.add("micro", "unique_key: id", ROWS)
    mill.build()
    before = events.rows("micro")
    events.run("delete from {s}.events where id < 4")
    events.add("micro", *MODELS["micro"])
    assert mill.build()["micro"]["batches"]["total"] == 2
    assert events.rows("micro") == before


def test_hooks_write_before_the_first_batch_and_after_the_last(mill):
    events = Events(mill)
    before = f"create table if not exists {events.s}.log (n int); insert into {events.s}.log values (0)"
    after = f"insert into {events.s}.log select count(*) from {events.s}.micro"
    events.add("micro", f"{MODELS['micro'][0]}, pre_hook: '{before}', post_hook: '{after}'", ROWS)
    mill.build()
    assert events.rows("log") == [(0,), (DAYS * 2,)]


def test_a_backfill_lets_a_run_in_and_survives_a_crash(mill, stack):
    events = Events(mill, "micro")
    mill.build()
    events.run("update {s}.events set v = v + 100")
    hours = ("--start", day(-24), "--end", day(DAYS))
    backfill = mill.json("backfill", mill.name, "-s", "micro", *hours, "--no-wait")["run"]["id"]

    def shown():
        return mill.json("show", backfill)["run"]

    between = mill.json("run", mill.name, "--wait")["run"]
    wait_until(lambda: shown()["attempt"] > 1)
    os.kill(stack.state["processes"]["runner"], signal.SIGKILL)
    ended = wait_until(lambda: (run := shown())["state"] not in ("queued", "running") and run, 90)
    assert (ended["state"], ended["attempt"]) == ("succeeded", 3)
    assert between["end_time"] < ended["end_time"]
    assert events.rows("micro") == events.rebuilt("micro")
    assert ended["steps"][0]["batches"]["done"] == 30


@pytest.mark.parametrize(
    ("select", "end", "cause"),
    [("micro", 0, "range is empty"), ("plain", 1, "no selected model is incremental"), ("timeless", 1, "`event_time`")],
)
def test_a_backfill_that_cannot_work_is_refused(mill, select, end, cause):
    Events(mill, "micro").add("timeless", "unique_key: id", ROWS)
    mill.write({"plain.sql": "select 1 as one"})
    mill.cli("apply")
    refused = mill.cli("backfill", mill.name, "-s", select, "--start", day(0), "--end", day(end), exit=None)
    assert refused.exit
    assert cause in refused.stderr
