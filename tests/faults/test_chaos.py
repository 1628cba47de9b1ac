"""Faults at random moments, on 3 runners and 2 catalogs. `make chaos` raises their number."""

import collections
import contextlib
import json
import os
import random
import signal
import threading
import time

import duckdb

from tests.faults.cluster import running_cluster
from tests.faults.counting import COUNTERS, WHOLE, assert_counted, assert_refreshed, write_counters, write_refreshed
from tests.support.waiting import wait_until

FAULTS = int(os.environ.get("CHAOS_FAULTS", "7"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
RUNNERS = ["runner0", "runner1", "runner2"]


class Reader(threading.Thread):
    """A client that must always find whole tables."""

    def __init__(self, mills):
        super().__init__()
        self.mills, self.lake = mills, mills[0].lake()
        self.stopping, self.seen = threading.Event(), collections.Counter()

    def run(self):
        while not self.stopping.wait(0.1):
            for mill in self.mills:
                try:
                    self.seen[self.lake.execute(f"select count(r) from {mill.schema}.whole").fetchone()[0]] += 1
                except duckdb.Error as error:
                    if isinstance(error, duckdb.CatalogException) or ".parquet" in str(error):
                        self.seen[str(error)] += 1  # Other errors are those of a Postgres that is down.


class OutsideWriter(threading.Thread):
    """A client on DuckDB's own defaults. Each of its transactions keeps a table's count and sum as they are."""

    ROWS = 50

    def __init__(self, mill):
        super().__init__()
        self.lake, self.table = mill.lake(own_defaults=True), f"{mill.schema}_outside.accounts"
        self.lake.execute(f"create schema {mill.schema}_outside")
        self.lake.execute(f"create table {self.table} as select range as id, 0 as balance from range({self.ROWS})")
        self.stopping, self.commits, self.seen = threading.Event(), 0, set()

    def run(self):
        rng = random.Random(SEED)
        while not self.stopping.wait(0.05):
            payer, payee = rng.sample(range(self.ROWS), 2)
            try:
                self.lake.execute(f"begin; update {self.table} set balance = balance - 1 where id = {payer}")
                [(balance,)] = self.lake.execute(f"select sum(balance) from {self.table} where id = {payee}").fetchall()
                self.lake.execute(f"delete from {self.table} where id = {payee}")
                self.lake.execute(f"insert into {self.table} values ({payee}, {balance} + 1)")
                # The transaction stays open for a moment, so that upkeep can get in.
                time.sleep(rng.uniform(0, 0.3))
                self.lake.execute("commit")
                self.commits += 1
                self.seen.add(self.totals())
            except duckdb.Error:  # It lost a race, or Postgres is down.
                with contextlib.suppress(duckdb.Error):
                    self.lake.execute("rollback")

    def totals(self):
        return self.lake.execute(f"select count(*), count(distinct id), sum(balance) from {self.table}").fetchone()


class Waiter:
    """Keeps one `run --wait` going, and counts those that succeed."""

    def __init__(self, mill, *options):
        self.mill, self.options, self.process, self.runs = mill, options, None, 1
        # Commands that found no server. Each may have queued a run all the same.
        self.unanswered = 0

    def poll(self, again=True):
        if self.process and (self.process.poll() is not None or not again):
            answer = json.loads(stdout := self.process.communicate(timeout=180)[0])
            if run := answer.get("run"):
                assert (run["state"], {step["state"] for step in run["steps"]}) == ("succeeded", {"built"}), stdout
                self.runs += 1
            else:
                assert answer["error"]["reason"] == "UNAVAILABLE", answer
                self.unanswered += 1
            self.process = None
        if again and not self.process:
            self.process = self.mill.process("run", self.mill.name, "--wait", "--format", "json", *self.options)

    def finish(self):
        """Gives the number of runs, which have all succeeded."""
        self.poll(again=False)

        def states():
            runs = self.mill.json("runs", self.mill.name, "--limit", 10_000)["runs"]
            return [run["state"] for run in runs if run["kind"] == "build"]

        wait_until(lambda: set(states()) == {"succeeded"})
        count = len(states())
        assert self.runs <= count <= self.runs + self.unanswered
        return count


class Upkeep:
    """Keeps one `maintain` going, and counts those that succeed."""

    def __init__(self, mill):
        self.mill, self.process, self.rounds = mill, mill.process("maintain"), 0

    def poll(self):
        if self.process.poll() is not None:
            self.process.communicate()
            self.rounds += self.process.returncode == 0
            self.process = self.mill.process("maintain")


def test_nothing_is_lost_or_doubled():
    rng = random.Random(SEED)
    with running_cluster(catalogs=2, GROUP_TIME="100ms", MAX_FAULTS=30) as cluster, contextlib.ExitStack() as cleanup:
        for name in RUNNERS:
            cluster.start(name, THREADS=2, SESSIONS=2)
        mills = [cleanup.enter_context(contextlib.closing(cluster.mill())) for _ in range(3)]
        cluster.wait_for_runners(mills[0], len(RUNNERS))
        writer = OutsideWriter(mills[0])
        for mill in mills:
            write_counters(mill, pause_ms=150)
            write_refreshed(mill, writer.table)
            mill.build()
        waiters = [Waiter(mills[0]), Waiter(mills[1], "--threads", "2"), Waiter(mills[2], "--atomic")]
        reader, upkeep = Reader(mills), Upkeep(mills[0])
        for client in (reader, writer):
            client.start()
            cleanup.callback(client.join)
            cleanup.callback(client.stopping.set)

        def keep_running(seconds):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                for client in (*waiters, upkeep):
                    client.poll()
                time.sleep(0.05)

        def restart(name):
            cluster.kill(name)
            cluster.start(name)

        def freeze(name):
            cluster.signal(name, signal.SIGSTOP)
            keep_running(3)
            cluster.signal(name, signal.SIGCONT)

        def drain(name):
            cluster.signal(name, signal.SIGTERM)
            cluster.processes[name].wait(60)
            cluster.start(name)

        faults = [
            lambda: cluster.kill_sessions(rng.choice(RUNNERS)),
            lambda: restart(rng.choice(RUNNERS)),
            lambda: restart(rng.choice(cluster.catalogs)),
            lambda: restart("planner"),
            lambda: freeze(rng.choice(RUNNERS)),
            lambda: drain(rng.choice(RUNNERS)),
            cluster.crash_postgres,
        ]
        for number in range(FAULTS):
            if number % len(faults) == 0:
                rng.shuffle(faults)
            keep_running(rng.uniform(0.3, 2.5))
            faults[number % len(faults)]()
        # A few faults can cut every round of upkeep short, so the clients go on until one has ended among them.
        while not upkeep.rounds:
            keep_running(0.1)
        counts = [waiter.finish() for waiter in waiters]
        for mill, count in zip(mills, counts, strict=True):
            assert_counted(mill, count)
        writer.stopping.set()
        writer.join()
        for mill, count in zip(mills, counts, strict=True):
            assert_refreshed(mill, writer.table, count)
        assert set(reader.seen) == {WHOLE}
        assert writer.seen == {(writer.ROWS, writer.ROWS, 0)}
        runs = sum(counts)
        print(f"{writer.commits} outside commits, {upkeep.rounds} rounds of upkeep")
        print(f"{FAULTS} faults, {runs} runs, {runs * len(COUNTERS)} appends, {reader.seen[WHOLE]} reads")
