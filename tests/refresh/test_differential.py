"""Random projects, driven through random histories, must always hold what a rebuild would.

REFRESH_SEEDS=100-160 runs those seeds, with longer histories.
"""

import os
from collections import Counter

import duckdb
import pytest

from tests.refresh.grammar import SOURCES, Grammar
from tests.refresh.history import History

FIRST, _, LAST = os.environ.get("REFRESH_SEEDS", "").partition("-")
SEEDS, TABLES, ROUNDS = (range(int(FIRST), int(LAST or FIRST) + 1), 30, 12) if FIRST else ([1], 16, 7)
# A parent that is written by other means than a refresh.
LOGGED_ORDERS = """-- @model: {{materialized: incremental, incremental_strategy: delete_insert, unique_key: serial}}
select distinct serial, id, customer_id, day, status, amount from {schema}.orders
{{% if is_incremental() %}} where serial % 5 = 0 or serial > (select max(serial) from {{{{ this }}}}) {{% endif %}}
qualify row_number() over (partition by serial) = 1"""


class Project:
    def __init__(self, mill, seed):
        self.mill, self.lake, self.models = mill, mill.lake(), Grammar(seed).project(TABLES)
        self.history = History(self.lake, mill.schema, seed)
        self.tables = [name for name, model in self.models.items() if model.materialized == "table"]
        self.ways = Counter()
        names = {name: f"{{{{ ref('{name}') }}}}" for name in (*self.models, "logged_orders")}
        names |= {name: f"{mill.schema}.{name}" for name in SOURCES}
        mill.write({"logged_orders.sql": LOGGED_ORDERS.format(schema=mill.schema)})
        for name, model in self.models.items():
            mill.write({f"{name}.sql": self._file(model, "auto", names)})
        # Those that can be refreshed always are, however small.
        for each in mill.json("plan", "--explain-refresh")["order"]:
            if each["model"] in self.tables and not each["refresh"]["obstacle"]:
                mill.write({f"{each['model']}.sql": self._file(self.models[each["model"]], "incremental", names)})
        for name in self.tables[1::5]:
            gate = f"from {mill.schema}.switch where broken and (select count(*) >= 0 from {names[name]})"
            mill.write({f"tests/gate_of_{name}.sql": gate})

    def _file(self, model, mode, names):
        mode = f", refresh_mode: {mode}" * (model.materialized == "table")
        return f"-- @model: {{materialized: {model.materialized}{mode}}}\n{model.sql.format(**names)}"

    def build(self, *options, exit=0):  # noqa: A002
        steps = self.mill.build(*options, exit=exit)
        failed = [(name, note) for name, step in steps.items() for note in step["notes"] if "refresh" in note]
        # DuckDB cannot plan some joins inside a correlated subquery once the CTE that holds them is inlined.
        failed = [(name, note) for name, note in failed if "flattening correlated subquery" not in note]
        assert not failed, f"{failed}\n{self.models[failed[0][0]].sql}"
        self.ways.update(step["refresh"]["way"] for step in steps.values() if step.get("refresh"))
        return steps

    def check(self, steps):
        """Each table is compared with its query over its parents as they are stored, in a DuckDB with no lake."""
        with duckdb.connect(config={"threads": 1}) as copy:
            for name in (*SOURCES, "logged_orders", *self.tables):
                copy.from_arrow(self.lake.sql(f"from {self.mill.schema}.{name}").to_arrow_table()).create(name)
            names = {name: name for name in (*SOURCES, "logged_orders", *self.models)}
            for name, model in self.models.items():
                sql = model.sql.format(**names)
                if name not in self.tables:
                    copy.execute(f"create view {name} as {sql}")
                    continue
                stored, rebuilt = (Counter(map(repr, copy.sql(each).fetchall())) for each in (f"from {name}", sql))
                assert stored == rebuilt, f"{name}: {steps[name].get('refresh')}\n{sql}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_always_equals_a_rebuild(mill, seed):
    project = Project(mill, seed)
    history = project.history
    project.build()
    mishaps = ["fail", "roll back", "expire", "leave some out", *[""] * (ROUNDS - 4)]
    history.random.shuffle(mishaps)
    for mishap in mishaps:
        history.advance()
        if mishap == "fail":
            history.break_tests(True)
            project.build(exit=1)
            history.break_tests(False)
        elif mishap == "roll back":
            project.build()
            mill.cli("rollback", mill.last_run["id"], exit=None)
        elif mishap == "leave some out":
            project.build("--select", " ".join(history.random.sample(project.tables, TABLES // 2)))
        if mishap:
            history.advance()
        if mishap == "expire":
            history.expire()
        project.check(project.build(*history.pick([[], [], [], ["--atomic"], ["--threads", 2]])))
    print(f"seed {seed}: {len(project.tables) * ROUNDS} cases, {dict(project.ways)}")
    assert project.ways["rebuild"] < project.ways.total() / 2
    assert project.ways["replace"]
    assert project.ways["fold"]
