"""Fills a home under a release with all that users store, and then hands it to today's code."""

import contextlib
import json
import re
import shutil
from pathlib import Path

from tests.support.mill import open_lake
from tests.support.stack import Stack
from tests.support.waiting import wait_until
from tests.upgrade.releases import ReleasedCli, UpgradedMill
from tests.upgrade.tour import options, tour

_SHOP = {
    "seeds/regions.csv": "region,manager\nnorth,N\nsouth,S\n",
    "models/sources.yml": """
sources:
  - name: raw
    schema: RAW
    freshness: {warn_after: 1 day, error_after: 2 days}
    tables: [{name: orders, tests: {id: [not_null]}}, {name: events}, {name: loads}, {name: notes}]
""",
    "models/stg_orders.sql": "select * from {{ source('raw', 'orders') }}",
    "models/orders.sql": """
{{ config(materialized='incremental', unique_key='id', watermark='day') }}
select * from {{ ref('stg_orders') }}
""",
    "models/finished_events.sql": """
{{ config(materialized='incremental', load_key='load_id', loads_sql='select load_id from RAW.loads') }}
select * from {{ source('raw', 'events') }}
""",
    "models/all_events.sql": """
{{ config(materialized='incremental', load_key='load_id') }}
select * from {{ source('raw', 'events') }}
""",
    "models/deliveries.sql": """
{{ config(materialized='incremental', load_key='filename') }}
select * from read_csv('in/*.csv', filename=true)
""",
    "models/notes.sql": "{{ config(materialized='table') }} select * from {{ source('raw', 'notes') }}",
    "models/managers.sql": """-- @model:
--   materialized: table
--   description: What each manager sold.
--   tests: {manager: [not_null, unique], region: [{relationships: {to: regions, field: region}}]}
select manager, region, sum(amount) as amount from {{ ref('orders') }} join {{ ref('regions') }} using (region)
group by all
""",
    "models/order_count.py": """# @model: {deterministic: true}
def model(ctx, session):
    return ctx.ref("orders").aggregate("count(*) as orders")
""",
    "tests/amounts_are_positive.sql": "from {{ ref('orders') }} where amount <= 0",
}
_WITNESS = """
import importlib.util
import pyarrow

def model(ctx, session):
    names = ["lakemill", *(f"lakemill_{part}" for part in ("cli", "common", "local", "planner", "catalog", "runner"))]
    return pyarrow.table({"file": [importlib.util.find_spec(name).origin for name in names]})
"""
_WAITING = """
import pathlib, time

def model(ctx, session):
    while not pathlib.Path("FLAG").exists():
        time.sleep(0.05)
    return session.sql("select 42 as answer")
"""
_COPY = """-- @model:
--   materialized: table
--   tests: {n: [unique]}
from RAW.numbers
"""


class OldHome:
    """Each test that changes something has a project of its own here, but for those that share `shop`."""

    def __init__(self, code: Path, stack: Stack, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.code, self.stack = code, stack
        self._folder, self._cleanup = folder, cleanup
        self._release: ReleasedCli | None = None
        self._mills: list[UpgradedMill] = []

    def fill(self, release: ReleasedCli) -> None:
        self._release = release
        assert release.run(self._folder, ["up"], {}).exit == 0
        # This comes first, because its `maintain` would tidy up what the others leave.
        self.released_answers = tour(visitor := self.new_project())
        self.released_options = options(visitor)
        self._fill_shop()
        self._fill_dbt_project()
        self._leave_runs_to_undo_and_to_retry()
        self.released_rows, self.released_state = self.rows(), self.stored_state()
        self._leave_open_runs()
        assert release.run(self._folder, ["down"], {}).exit == 0

    def upgrade(self) -> None:
        self._release = None
        for mill in self._mills:
            mill.release = None
        self.waiting.write({"go": ""})
        self.stack.up()
        self.upgraded_rows, self.upgraded_state = self.rows(), self.stored_state()

    def new_project(self, files: dict[str, str] | None = None) -> UpgradedMill:
        """In the files, RAW stands for the schema of the project's sources."""
        mill = self._cleanup.enter_context(contextlib.closing(UpgradedMill(self.stack, self._folder, self._release)))
        mill.write({name: text.replace("RAW", f"{mill.schema}_raw") for name, text in (files or {}).items()})
        self._mills.append(mill)
        return mill

    def rows(self) -> dict[str, list[tuple]]:
        """Returns the rows of every table and view of the users, and those of `orders` at its first build."""
        with open_lake(self.shop.cli("attach").stdout) as lake:
            names = lake.sql(
                "select table_schema || '.' || table_name from information_schema.tables "
                "where table_catalog = 'lake' and table_schema <> '_lakemill'"
            ).fetchall()
            first_orders = f"{self.shop.schema}.orders at (version => {self._first_snapshot})"
            tables = [first_orders, *(name for (name,) in names)]
            return {table: lake.sql(f"from {table} order by all").fetchall() for table in tables}

    def stored_state(self) -> dict[str, object]:
        """Returns the answers of the commands that only tell what the catalog has stored."""
        name = self.shop.name
        commands = [f"get {name} --include-sql", f"get {name} --version 1", f"versions {name}", f"runs {name}"]
        commands += [f"env list {name}", "token list", f"show {self.failed_run}"]
        commands += [f"show {self._first_run} --sql", f"logs {self._first_run}"]
        return {command: self.shop.json(*command.split()) for command in commands}

    def _fill_shop(self) -> None:
        shop = self.shop = self.new_project(_SHOP)
        load(shop, "orders", "id,day,region,amount\n1,2026-03-01,north,10\n2,2026-03-02,south,20\n")
        load(shop, "events", "load_id,event\na,1\na,2\nb,3\n")
        load(shop, "loads", "load_id\na\n")
        shop.write({"in/monday.csv": "parcel\n1\n2\n"})
        self._inline_notes()
        self._first_snapshot = shop.build()["orders"]["lake_snapshot"]
        self._first_run = shop.last_run["id"]

        # The source forgets the first two days, which from now on only the model holds.
        load(shop, "orders", "id,day,region,amount\n3,2026-03-03,north,30\n", "--replace")
        load(shop, "events", "load_id,event\nc,4\n", "--append")
        load(shop, "loads", "load_id\nc\n", "--append")
        shop.write({"in/tuesday.csv": "parcel\n3\n", "models/big_orders.sql": "from {{ ref('orders') }} where id > 1"})
        shop.build("--cron", "0 6 29 2 *", "--cron-timezone", "Europe/Berlin")
        # The first release took a field for the seconds too.
        shop.cli("configure", shop.name, "--full-refresh-cron", "0 0 3 29 2 *")
        shop.cli("freshness")

        self.edit = {"models/notes.sql": _SHOP["models/notes.sql"] + " where id > 1"}
        shop.write(self.edit)
        shop.build("--env", "dev")
        self.undo_edit = {name: _SHOP[name] for name in self.edit}
        shop.write(self.undo_edit)

        self.token = shop.json("token", "create", "dashboards", "--scope", f"{shop.schema}.managers")["secret"]
        revoked = shop.json("token", "create", "former")
        shop.cli("token", "revoke", revoked["token"]["id"])
        self.revoked_token = revoked["secret"]

    def _inline_notes(self) -> None:
        """Writes as a client with DuckLake's defaults does, which keeps a few rows in Postgres and in no file."""
        attach, removed = re.subn(r",\s*DATA_INLINING_ROW_LIMIT 0", "", self.shop.cli("attach", "--writable").stdout)
        assert removed
        schema = f"{self.shop.schema}_raw"
        with open_lake(attach) as lake:
            lake.execute(f"create table {schema}.notes (id integer, note text)")
            lake.execute(f"insert into {schema}.notes values (1, 'one'), (2, 'two'), (3, 'three')")
            lake.execute(f"update {schema}.notes set note = 'second' where id = 2")
            lake.execute(f"delete from {schema}.notes where id = 3")
            assert not lake.sql(f"from ducklake_list_files('lake', 'notes', schema => '{schema}')").fetchall()

    def _fill_dbt_project(self) -> None:
        self.dbt = self.new_project()
        self.dbt.write({"lakemill.yml": None})
        self.dbt.env["BAKERY_REGION"] = "north"
        shutil.copytree(self.code / "tests/dbt/projects/bakery", self.dbt.dir, dirs_exist_ok=True)
        self.dbt.build()
        self.released_dbt_steps = self.dbt.build()

    def _leave_runs_to_undo_and_to_retry(self) -> None:
        self.regretted = self.new_project({"models/copy.sql": _COPY})
        load(self.regretted, "numbers", "n\n1\n")
        self.regretted.build()
        load(self.regretted, "numbers", "n\n2\n", "--append")
        self.regretted.build()

        self.failed = self.new_project({"models/copy.sql": _COPY, "models/reader.sql": "from {{ ref('copy') }}"})
        load(self.failed, "numbers", "n\n1\n1\n")
        self.failed.build(exit=1)
        self.failed_run = self.failed.last_run["id"]

        self.witness = self.new_project({"models/code.py": _WITNESS})
        self.witness.build()

    def _leave_open_runs(self) -> None:
        """Leaves one run in the middle of a step, and one queued behind it."""
        mill = self.waiting = self.new_project()
        mill.write({"models/slow.py": _WAITING.replace('"FLAG"', json.dumps(str(mill.dir / "go")))})
        mill.cli("apply")
        self.open_runs = [mill.json("run", mill.name)["run"]["id"] for _ in range(2)]
        wait_until(lambda: [mill.json("show", run)["run"]["state"] for run in self.open_runs] == ["running", "queued"])


def load(mill: UpgradedMill, table: str, csv: str, *options: str) -> None:
    mill.write({"upload.csv": csv})
    mill.cli("load", "upload.csv", "--table", f"{mill.schema}_raw.{table}", *options)
