"""Every strategy, driven through random histories, must always equal a full rebuild."""

import random

import pytest

FAULT = "if((select broken from {s}.switch), error('planned fault'), true)"
ROWS = f"select k1, k2, part, v, ts, load from {{s}}.raw where {FAULT}"
NEWER = (
    "{{% if is_incremental() %}} and (ts is null or ts >= (select coalesce(max(ts), 0) - 3 from {{{{ this }}}}))"
    "{{% endif %}}"
)
EVENTS = f"select * from {{s}}.events where {FAULT}"
KEY = "unique_key: [k1, k2]"
WATERMARK = "watermark: ts, lookback: 3"
# By name: the settings and the query.
MODELS = {
    "by_watermark": (f"{KEY}, {WATERMARK}", ROWS),
    "merged": (f"{KEY}, {WATERMARK}, incremental_strategy: merge", ROWS),
    "partitioned": (f"{KEY}, {WATERMARK}, incremental_strategy: insert_overwrite, partition_key: part", ROWS),
    "own_merge": (KEY, ROWS + NEWER),
    "own_delete_insert": (f"{KEY}, incremental_strategy: delete_insert", ROWS + NEWER),
    "by_delta": (f"{KEY}, delta_keys_sql: 'select k1, k2 from {{s}}.changed'", ROWS + " and v % 5 <> 0"),
    "merged_loads": (f"{KEY}, load_key: load", ROWS),
    "own_append": (
        "incremental_strategy: append",
        EVENTS + "{{% if is_incremental() %}} and id > (select max(id) from {{{{ this }}}}) {{% endif %}}",
    ),
    "appended_loads": ("load_key: load, loads_sql: 'select load from {s}.finished'", EVENTS),
}
FULL = {"appended_loads": "from {s}.events semi join {s}.finished using (load)", "own_append": "from {s}.events"}


class History:
    def __init__(self, lake, schema, seed):
        self.lake, self.schema, self.random = lake, schema, random.Random(seed)
        self.clock, self.load, self.unfinished = 10, 0, []
        self.run(
            "create schema {s}; create table {s}.switch as select false as broken;"
            "create table {s}.finished (load int);"
            "create table {s}.raw (k1 int, k2 varchar, part int, v int, ts int, load int);"
            "create table {s}.changed (k1 int, k2 varchar); create table {s}.events (id int, load int)"
        )

    def run(self, sql):
        return self.lake.execute(sql.format(s=self.schema)).fetchall()

    def advance(self):
        pick, statements = self.random.choice, ["begin"]
        self.clock, self.load = self.clock + pick([0, 0, 1, 5]), self.load + 1
        keys = {(pick([1, 2, 3, 4, "null"]), pick(["'a'", "'b'", "null"])) for _ in range(pick([0, 1, 3, 6]))}
        for index, (k1, k2) in enumerate(sorted(keys, key=str)):
            late_or_tied = pick([self.clock, self.clock, self.clock - 1, self.clock - 3, "null"])
            values = f"{k1}, {k2}, {pick([1, 2, 3, 'null'])}, {self.random.randrange(20)}, {late_or_tied}, {self.load}"
            statements += [
                f"delete from {{s}}.raw where k1 is not distinct from {k1} and k2 is not distinct from {k2}",
                f"insert into {{s}}.raw values ({values}); insert into {{s}}.changed values ({k1}, {k2})",
                f"insert into {{s}}.events values ({self.load * 10 + index}, {self.load})",
            ]
        self.unfinished.append(self.load)
        self.random.shuffle(self.unfinished)
        for _ in range(min(pick([0, 1, 2]), len(self.unfinished))):
            statements.append(f"insert into {{s}}.finished values ({self.unfinished.pop()})")
        self.run("; ".join([*statements, "commit"]))


@pytest.mark.parametrize("seed", range(2))
def test_every_strategy_equals_a_full_rebuild(mill, seed):
    history = History(mill.lake(), mill.schema, seed)
    for name, (settings, query) in MODELS.items():
        header = f"-- @model: {{{{materialized: incremental, {settings}}}}}\n"
        mill.write({f"{name}.sql": (header + query).format(s=mill.schema)})
    for round_number in range(8):
        history.advance()
        if round_number in (3, 5):
            history.run("update {s}.switch set broken = true")
            before = {name: history.run(f"from {{s}}.{name} order by all") for name in MODELS}
            steps = mill.build(exit=1)
            # A model that has no new row may never reach the fault.
            assert {step["state"] for step in steps.values()} <= {"failed", "unchanged"}
            assert all("planned fault" in step["error"] for step in steps.values() if step["state"] == "failed")
            assert {name: history.run(f"from {{s}}.{name} order by all") for name in MODELS} == before
            history.run("update {s}.switch set broken = false")
            continue
        for _ in range(history.random.choice([1, 1, 2])):
            mill.build("--force")
        history.run("delete from {s}.changed")
        for name, (_, query) in MODELS.items():
            full = history.run(FULL.get(name, query.removesuffix(NEWER)))
            stored = history.run(f"from {{s}}.{name}")
            assert sorted(stored, key=str) == sorted(full, key=str), f"{name} after round {round_number}"
