"""The fixtures of `dbt-tests-adapter` for cross-database macros, seeds, ephemeral and incremental models, and hooks.

Each test builds many of its classes at once, as the packages of one project, and checks what their own tests check.
"""

import re
from pathlib import Path

import pytest

from tests.dbt import adapter_fixtures


def classes(module, **names):
    return {key: f"{module}:{name}" for key, name in names.items()}


def utils(names, prefix="utils.test_"):
    """Such a class is named after its module."""
    return {name: f"{prefix}{name}:Base{name.title().replace('_', '')}" for name in names.split()}


SELF_TESTING = utils(
    "any_value bool_or cast cast_bool_to_text concat date date_spine date_trunc generate_series get_intervals_between "
    "get_powers_of_two hash last_day length listagg null_compare position replace right safe_cast split_part "
    "string_literal"
) | {
    "dateadd": "utils.test_dateadd:BaseDateAdd",
    "datediff": "utils.test_datediff:BaseDateDiff",
    "quotes": "utils.test_escape_single_quotes:BaseEscapeSingleQuotesQuote",
}
# The class for `type_float` is left out: under dbt-duckdb too, its seed is a DOUBLE and its model a FLOAT.
ACTUAL_AND_EXPECTED = (
    utils("array_append array_concat array_construct")
    | utils("type_boolean type_int type_numeric type_string type_timestamp", "utils.data_types.test_")
    | {"type_bigint": "utils.data_types.test_type_bigint:BaseTypeBigInt"}
)
OTHER_UTILS = utils("equals except intersect current_timestamp") | {
    "mixed_nulls": "utils.test_null_compare:BaseMixedNullCompare",
    "timestamps": "utils.test_timestamps:BaseCurrentTimestamps",
}
SEEDS = classes(
    "simple_seed.test_seed",
    basic="BaseBasicSeedTests",
    refreshed="BaseSeedConfigFullRefreshOn",
    unrefreshed="BaseSeedConfigFullRefreshOff",
    custom_schema="BaseSeedCustomSchema",
    pipes="BaseSeedWithUniqueDelimiter",
    enabling="BaseSimpleSeedEnabledViaConfig",
    bom="BaseSimpleSeedWithBOM",
    formats="BaseSeedSpecificFormats",
    empty="BaseTestEmptySeed",
) | {"typed": "simple_seed.test_seed_type_override:BaseSimpleSeedColumnOverride"}
EPHEMERAL = classes("ephemeral.test_ephemeral", multi="BaseEphemeralMulti", nested="BaseEphemeralNested")
INCREMENTAL = {
    "keys": "incremental.test_incremental_unique_id:BaseIncrementalUniqueKey",
    "more_keys": "incremental.test_incremental_unique_id:BaseIncrementalUniqueKey",
    "changes": "incremental.test_incremental_on_schema_change:BaseIncrementalOnSchemaChange",
    "excluding": "incremental.test_incremental_merge_exclude_columns:BaseMergeExcludeColumns",
} | classes(
    "incremental.test_incremental_predicates",
    predicates="BaseIncrementalPredicates",
    short="TestPredicatesDeleteInsert",
)
LOGGING_HOOKS = classes(
    "hooks.test_model_hooks",
    hyphens="BasePrePostModelHooks",
    underscores="TestPrePostModelHooksUnderscores",
    refs="BaseHookRefs",
    in_config="BasePrePostModelHooksInConfig",
    keywords="BasePrePostModelHooksInConfigKwargs",
    twice="BasePrePostModelHooksInConfigWithCount",
)
ALTERING_HOOKS = classes(
    "hooks.test_model_hooks",
    on_seeds="BasePrePostModelHooksOnSeeds",
    plus="BasePrePostModelHooksOnSeedsPlusPrefixed",
    on_snapshots="BasePrePostModelHooksOnSnapshots",
)
RUN_HOOKS = "hooks.test_run_hooks:BasePrePostRunHooks"
# What the error says, for each project that dbt fails too.
REFUSED = {
    "simple_seed.test_seed:BaseSeedParsing": "seed.csv",
    "ephemeral.test_ephemeral:BaseEphemeralErrorHandling": "invalid_method",
    "hooks.test_model_hooks:BaseDuplicateHooksInConfigs": "pre-hook",
    "hooks.test_run_hooks:BaseAfterRunHooks": "test_column",
}
LOGGED = (
    "test_state, target_name, target_schema, target_type, target_pass, "
    "run_started_at <> '' and invocation_id <> '' and thread_id like '%Thread%'"
)
SEED_TEXTS, HOOK_TEXTS = "simple_seed.seeds", "hooks.fixtures"


@pytest.fixture(scope="module")
def cases():
    groups = (SELF_TESTING, ACTUAL_AND_EXPECTED, OTHER_UTILS, SEEDS, EPHEMERAL, INCREMENTAL, LOGGING_HOOKS)
    names = (name for group in (*groups, ALTERING_HOOKS) for name in group.values())
    return adapter_fixtures.load(*names, RUN_HOOKS, *REFUSED, SEED_TEXTS, HOOK_TEXTS)


class Project:
    """Holds several classes as packages. A table is named `package.table` here."""

    def __init__(self, mill, cases, names):
        self.mill, self.lake = mill, mill.lake()
        adapter_fixtures.install_together(mill, {key: cases[name] for key, name in names.items()})

    def run(self, package, sql):
        schema = f"{self.mill.schema}_{package}"
        self.lake.execute(f"create schema if not exists {schema}; {sql.format(schema=schema)}")

    def edit(self, path, replacements):
        file = self.mill.dir / "dbt_packages" / path
        file.write_text(re.sub("|".join(replacements), lambda found: replacements[found[0]], file.read_text()))

    def read(self, table, columns="*"):
        return self.lake.sql(f"select {columns} from {self.mill.schema}_{table} order by all")

    def rows(self, table, columns="*"):
        return self.read(table, columns).fetchall()

    def assert_equal(self, table, other):
        """As in dbt's check, the columns are matched by name, and the database casts their values to one type."""
        first, second = self.read(table), self.read(other)
        assert sorted(first.columns) == sorted(second.columns), table
        second = second.select(*first.columns)
        assert (first.except_(second).fetchall(), second.except_(first).fetchall()) == ([], []), table


def failed(steps):
    return [name for name, step in steps.items() if step["state"] not in ("built", "unchanged")]


def verdicts(steps):
    return [test["verdict"] for step in steps.values() for test in step["tests"]]


def entries(mill):
    """Returns what a pair of hooks logs, in the columns of `LOGGED`."""
    return [(state, "default", mill.schema, "duckdb", "", True) for state in ("end", "start")]


def test_cross_database_macros(mill, cases):
    project = Project(mill, cases, SELF_TESTING | ACTUAL_AND_EXPECTED | OTHER_UTILS)
    # As under dbt-duckdb, these dates need the casts that the fixture has for Postgres, or the ISO spelling.
    dates = {"09/01/2023": "2023-09-01", "09/12/2023": "2023-09-12"}
    project.edit("get_intervals_between/models/test_get_intervals_between.sql", dates)
    project.edit("date_spine/models/test_date_spine.sql", {"'postgres'": "'duckdb'"})
    steps = mill.build(exit=1)

    assert failed(steps) == ["test_mixed_null_compare"]
    assert sorted(verdicts(steps)) == ["failed", *["passed"] * len(SELF_TESTING)]
    for name in ACTUAL_AND_EXPECTED:
        project.assert_equal(f"{name}.actual", f"{name}.expected")
        assert project.read(f"{name}.actual").types == project.read(f"{name}.expected").types, name
    assert project.rows("equals.equal_values", "expected") == [("same",)] * 3
    assert project.rows("equals.not_equal_values", "expected") == [("different",)] * 6
    for word, results in {
        "except": {"a_minus_b": "a_minus_b", "b_minus_a": "b_minus_a", "a_minus_empty": "a"}
        | dict.fromkeys(("a_minus_a", "empty_minus_a", "empty_minus_empty"), "empty"),
        "intersect": {"a_overlap_b": "a_overlap_b", "b_overlap_a": "a_overlap_b", "a_overlap_a": "a"}
        | dict.fromkeys(("a_overlap_empty", "empty_overlap_a", "empty_overlap_empty"), "empty"),
    }.items():
        for model, expected in results.items():
            project.assert_equal(f"{word}.test_{word}_{model}", f"{word}.data_{word}_{expected}")
    assert project.rows("current_timestamp.current_ts", "current_ts_column = now()") == [(True,)]
    types = project.read("timestamps.get_current_timestamp").types
    assert list(map(str, types)) == ["TIMESTAMP WITH TIME ZONE", "TIMESTAMP", "TIMESTAMP"]


def test_seeds_and_ephemeral_models(mill, cases):
    project = Project(mill, cases, SEEDS | EPHEMERAL)
    project.run("basic", cases[SEED_TEXTS].constants["seeds__expected_sql"])
    # The fixture's tests name the types as Postgres does.
    types = {"timestamp without time zone": "TIMESTAMP", "text": "character varying(256)"}
    types |= {name: name.upper() for name in ("date", "integer", "boolean")}
    project.edit("typed/models/schema.yml", {f"type: {theirs}": f"type: {ours}" for theirs, ours in types.items()})
    mill.write({"dbt_packages/bom/seeds/seed_bom.csv": Path(cases[SEED_TEXTS].folder, "seed_bom.csv").read_bytes()})

    assert verdicts(mill.build()) == ["passed"] * 10
    mill.build("--full-refresh", "--select", "basic.seed_actual refreshed.seed_actual unrefreshed.seed_actual")

    for table in (
        *(f"{name}.models__downstream_from_seed_actual" for name in ("basic", "refreshed", "unrefreshed")),
        *("custom_schema.seed_actual", "pipes.models__downstream_from_seed_pipe_separated", "bom.seed_bom"),
    ):
        project.assert_equal(table, "basic.seed_expected")
    listing = f"select table_name from information_schema.tables where table_schema = '{mill.schema}_enabling'"
    assert sorted(project.lake.sql(listing).fetchall()) == [("seed_enabled",), ("seed_tricky",)]
    assert project.rows("formats.big_seed") == [(number,) for number in range(20000)]
    assert project.rows('formats."seed.with.dots"') == [(1,)]
    assert project.rows("formats.seed_unicode") == [("Uh \N{EN DASH} Oh",)]
    assert project.rows("empty.empty_with_header", "a, b, c") == []
    for model in ("dependent", "double_dependent", "super_dependent"):
        project.assert_equal(f"multi.{model}", "multi.seed")
    assert project.rows("nested.root_view") == [(1,), (None,)]


def test_incremental_models(mill, cases):
    project, texts = Project(mill, cases, INCREMENTAL), cases[INCREMENTAL["keys"]].constants
    # A key repeats in their seed, which Lakemill takes only if the strategy is named.
    for name in ("keys", "more_keys"):
        project.edit(f"{name}/dbt_project.yml", {"models:": "models:\n  incremental_strategy: delete+insert"})
    bad_keys = ("--exclude", "not_found_unique_key not_found_unique_key_list")
    assert "thisisnotacolumn" in mill.cli("build", exit=2).stderr
    mill.build(*bad_keys)
    project.run("keys", texts["seeds__duplicate_insert_sql"])
    project.run("more_keys", texts["seeds__add_new_rows_sql"])
    # The seeds are left out, since a build would put their rows back.
    steps = mill.build(*bad_keys, "--exclude", "seed", "--force", exit=1)

    assert failed(steps) == ["incremental_fail"]
    project.assert_equal("keys.str_unique_key", "keys.one_str__overwrite")
    for model in ("unary", "duplicated_unary", "trinary"):
        project.assert_equal(f"keys.{model}_unique_key_list", "keys.unique_key_list__inplace_overwrite")
    assert len(project.rows("more_keys.seed")) == 9
    for model in ("empty_unique_key_list", "no_unique_key", "empty_str_unique_key", "nontyped_trinary_unique_key_list"):
        project.assert_equal(f"more_keys.{model}", "more_keys.seed")
    appending = ("append_new_columns", "append_new_columns_remove_one")
    for model in ("ignore", *appending, "sync_all_columns", "sync_remove_only"):
        project.assert_equal(f"changes.incremental_{model}", f"changes.incremental_{model}_target")
    project.assert_equal("excluding.merge_exclude_columns", "excluding.expected_merge_exclude_columns")
    for name in ("predicates", "short"):
        model = "delete_insert_incremental_predicates"
        project.assert_equal(f"{name}.{model}", f"{name}.expected_{model}")


def test_hooks_of_models_seeds_and_snapshots(mill, cases):
    project, fixtures = Project(mill, cases, LOGGING_HOOKS | ALTERING_HOOKS), cases[HOOK_TEXTS]
    for name in LOGGING_HOOKS:
        project.run(name, Path(fixtures.folder, "data/seed_model.sql").read_text())
    mill.write({"dbt_packages/on_snapshots/test-snapshots/s.sql": fixtures.constants["snapshots__test_snapshot"]})

    assert verdicts(mill.build("--adopt")) == ["passed"] * len(ALTERING_HOOKS)
    for name in LOGGING_HOOKS:
        times = 2 if name == "twice" else 1
        assert project.rows(f"{name}.on_model_hook", LOGGED) == sorted(entries(mill) * times), name


def test_hooks_of_the_run(mill, cases):
    cases[RUN_HOOKS].install(mill)
    log = Path(cases[RUN_HOOKS].folder, "data/seed_run.sql").read_text()
    lake = mill.lake().execute(f"create schema {mill.schema}; use {mill.schema}; {log.format(schema=mill.schema)}")
    mill.cli("build", "--adopt", env={"TERM_TEST": "TESTING"})

    assert lake.sql(f"select {LOGGED} from on_run_hook order by all").fetchall() == entries(mill)
    assert lake.sql("from schemas, db_schemas").fetchall() == [(mill.schema, "test", mill.schema)]
    tables = {name for (name,) in lake.sql("show tables").fetchall()}
    assert tables == {"on_run_hook", "schemas", "db_schemas", "hooks", "example_seed"}


@pytest.mark.parametrize("name", REFUSED)
def test_what_dbt_fails_is_failed_with_its_cause(mill, cases, name):
    cases[name].install(mill)
    done = mill.cli("build", exit=None)
    assert done.exit
    assert REFUSED[name] in done.stdout + done.stderr
