"""The snapshot fixtures of `dbt-tests-adapter`, each taken through the steps of its own test."""

import pytest

from tests.dbt import adapter_fixtures

VARIOUS, EPHEMERAL = "simple_snapshot.test_various_configs", "simple_snapshot.test_ephemeral_snapshot_hard_deletes"
NEW_RECORD = "simple_snapshot.new_record_timestamp_mode"
SEEDING = "create_seed_sql create_snapshot_expected_sql seed_insert_sql populate_snapshot_expected"
# The statements to run before each of two builds, after which the table must equal the fixture's own.
AGAINST_EXPECTED = {
    f"{VARIOUS}:BaseSnapshotColumnNames": (f"{SEEDING}_sql", "invalidate_sql update_sql"),
    f"{VARIOUS}:BaseSnapshotColumnNamesFromDbtProject": (f"{SEEDING}_sql", "invalidate_sql update_sql"),
    f"{VARIOUS}:BaseSnapshotDbtValidToCurrent": (
        f"{SEEDING}_valid_to_current_sql",
        "invalidate_sql update_with_current_sql",
    ),
    f"{VARIOUS}:BaseSnapshotMultiUniqueKey": (
        "create_multi_key_seed_sql create_multi_key_snapshot_expected_sql seed_multi_key_insert_sql "
        "populate_multi_key_snapshot_expected_sql",
        "invalidate_multi_key_sql update_multi_key_sql",
    ),
}
# The rows after a column has been added and a row deleted, of the three that there were.
NEW_COLUMNS = {
    f"{EPHEMERAL}:BaseSnapshotNewColumnWithDeletes": 6,
    f"{EPHEMERAL}:BaseSnapshotNewColumnTimestampStrategy": 4,
    f"{EPHEMERAL}:BaseSnapshotNewColumnSpecificCheckCols": 4,
}
NEW_RECORDS = [
    f"{NEW_RECORD}:BaseSnapshotNewRecordTimestampMode",
    "simple_snapshot.new_record_check_mode:BaseSnapshotNewRecordCheckMode",
]
OPEN_END = "simple_snapshot.new_record_dbt_valid_to_current:BaseSnapshotNewRecordDbtValidToCurrent"
SIMPLE, CHECK = (f"simple_snapshot.test_snapshot:{name}" for name in ("BaseSimpleSnapshot", "BaseSnapshotCheck"))
BASIC = ("basic.test_snapshot_check_cols:BaseSnapshotCheckCols", "basic.test_snapshot_timestamp:BaseSnapshotTimestamp")


@pytest.fixture(scope="module")
def cases():
    names = (*AGAINST_EXPECTED, *NEW_COLUMNS, *NEW_RECORDS, OPEN_END, SIMPLE, CHECK, *BASIC)
    return adapter_fixtures.load(*names, fixtures=("seed_new_record_mode_statements", "invalidate_sql_statements"))


class Project:
    def __init__(self, mill, *cases):
        self.mill, self.lake, self.texts = mill, mill.lake(), {}
        for case in cases:
            mill.write({"lakemill.yml": ""})  # Each install removes it.
            case.install(mill)
            self.texts |= case.constants | case.fixtures
        self.lake.execute(f"create schema {mill.schema}; use lake.{mill.schema}")

    def run(self, names):
        """Runs the fixture's statements of these names."""
        for text in map(self.texts.get, names.split()):
            for sql in [text] if isinstance(text, str) else text:
                self.lake.execute(sql.format(database="lake", schema=self.mill.schema))

    def snapshot(self, *options, exit=0):  # noqa: A002
        return self.mill.build("--select", "resource_type:snapshot", *options, exit=exit)

    def rows(self, sql):
        return self.lake.sql(f"from ({sql}) order by all").fetchall()

    def count(self, rows):
        return self.rows(f"select count(*) from {rows}")[0][0]

    def assert_as_expected(self, *others):
        """dbt's own comparison leaves out the columns that start with `dbt_`."""
        names = ", ".join(name for name in self.lake.table("snapshot_expected").columns if name not in others)
        assert self.rows(f"select {names} from snapshot_actual") == self.rows(f"select {names} from snapshot_expected")


@pytest.mark.parametrize("name", AGAINST_EXPECTED, ids=lambda name: name.partition(":")[2])
def test_renamed_columns_open_ends_and_composite_keys(mill, cases, name):
    project = Project(mill, cases[name])
    if model := cases[name].fixtures["models"].get("seed.sql"):
        # It selects from its own table, which is a cycle. dbt's test gets away with that by never building it.
        mill.write({"models/seed.sql": "{{ config(materialized='ephemeral', alias='inlined') }}" + model})
    for statements in AGAINST_EXPECTED[name]:
        project.run(statements)
        project.snapshot()
    project.assert_as_expected()
    if "FromDbtProject" in name:
        settings = (mill.dir / "dbt_project.yml").read_text()
        mill.write({"dbt_project.yml": settings.replace("test_scd_id", "another_id")})
        assert "lacks the snapshot's columns another_id" in project.snapshot(exit=1)["snapshot_actual"]["error"]


def test_a_new_column_beside_a_deletion(mill, cases):
    project, tables = Project(mill, cases[next(iter(NEW_COLUMNS))]), {}
    for name, rows in NEW_COLUMNS.items():
        tables[table := name.partition(":")[2]] = rows
        entry = cases[name].fixtures["models"]["snapshots.yml"]
        mill.write({f"snapshots/{table}.yml": entry.replace("snapshot_customers", table)})
    for statements in ("_source_create_sql _source_insert_sql", "_source_alter_sql _source_delete_sql"):
        project.run(statements)
        project.snapshot()
    for table, rows in tables.items():
        assert project.count(table) == rows
        assert project.rows(f"select id, dummy_column from {table} where dbt_is_deleted = 'True'") == [(3, None)]


@pytest.mark.parametrize("name", NEW_RECORDS, ids=lambda name: name.partition(":")[2])
def test_a_row_is_deleted_comes_back_and_is_deleted_again(mill, cases, name):
    project = Project(mill, cases[NEW_RECORDS[0]], cases[name])
    project.run("seed_new_record_mode_statements")
    project.snapshot()
    project.run("invalidate_sql_statements _update_sql _delete_sql")
    project.snapshot()
    project.lake.execute("insert into snapshot_expected from snapshot_expected where id = 1")
    project.assert_as_expected("dbt_valid_from", "dbt_valid_to", "dbt_scd_id", "dbt_updated_at", "dbt_is_deleted")
    for statements in ("_reinsert_sql", "_delete_sql"):
        project.run(statements)
        project.snapshot()
    versions = "select dbt_valid_from, dbt_is_deleted, dbt_valid_to is null from snapshot_actual where id = 1"
    expected = [("False", False), ("True", False), ("False", False), ("True", True)]
    assert [row[1:] for row in project.rows(versions)] == expected


def test_a_deletion_is_marked_once_under_an_open_end(mill, cases):
    project = Project(mill, cases[OPEN_END])
    for statements in ("seed_new_record_mode_statements", "_delete_sql", ""):
        project.run(statements)
        project.snapshot("--force")
    assert project.count("snapshot_actual where id = 1 and dbt_is_deleted = 'True'") == 1


def test_updates_inserts_deletes_revivals_and_a_new_column(mill, cases):
    project = Project(mill, cases[SIMPLE])
    checking = cases[CHECK].fixtures["snapshots"]["snapshot.sql"]
    mill.write({"snapshots/check.sql": checking.replace("snapshot snapshot", "snapshot checking")})
    mill.build()
    for change in (
        "insert into fact from seed where id > 20; delete from fact where id between 16 and 20; "
        "update fact set last_name = left(last_name, 3) where id <= 10",
        "insert into fact from seed where id between 16 and 18; alter table fact add full_name varchar; "
        "update fact set full_name = first_name, updated_at = updated_at + interval '1 day' where id between 11 and 15;"
        "update fact set email = left(email, 3) where id between 6 and 15",
    ):
        project.lake.execute(change)
        project.snapshot()
    ids = "select list(id order by id) from {} group by dbt_valid_to is null".format
    assert project.rows(ids("snapshot")) == [([*range(1, 19), *range(21, 31)],), ([*range(11, 21)],)]
    assert project.rows(ids("checking")) == [([*range(1, 31)],), ([*range(6, 16)],)]


def test_the_basic_suite(mill, cases):
    project = Project(mill, *map(cases.get, BASIC))
    mill.build()
    for change, counts in {
        "select 1": [20, 20, 20, 20],
        "update added set some_date = some_date + interval 1 hour where id between 11 and 20": [30, 30, 20, 30],
        "update added set name = name || '_updated' where id < 11": [40, 30, 30, 30],
    }.items():
        project.lake.execute(change)
        project.snapshot("--var", "seed_name=added")
        assert [project.count(f"{name}_snapshot") for name in ("cc_all", "cc_date", "cc_name", "ts")] == counts
