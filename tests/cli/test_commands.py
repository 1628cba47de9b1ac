"""Every command, in every format, against a real stack."""

import contextlib
import csv
import io
import json
from xml.etree import ElementTree

import duckdb
import pytest
import yaml

from lakemill_cli.main import lakemill
from tests.support.mill import Mill

ORDERS = """-- @model:
--   materialized: table
--   tests: {{id: [not_null, unique]}}
select id, amount{} from {{{{ source('{}', 'events') }}}}
"""


def set_up(mill):
    sources = {
        "name": mill.schema,
        "tables": [{"name": "events", "freshness": {"error_after": {"count": 1, "period": "day"}}}],
    }
    mill.write(
        {
            "data/events.csv": "id,amount\n1,10\n2,20\n",
            "models/orders.sql": ORDERS.format("", mill.schema),
            "models/total.sql": "select sum(amount) as total from {{ ref('orders') }}",
            "models/sources.yml": json.dumps({"sources": [sources]}),
        }
    )
    mill.cli("load", "data/events.csv", "--table", f"{mill.schema}.events")
    mill.build()
    return mill


@pytest.fixture
def shop(mill):
    return set_up(mill)


@pytest.fixture(scope="module")
def shared(stack, tmp_path_factory):
    """For commands that leave a project as they found it."""
    with contextlib.closing(Mill(stack, tmp_path_factory.mktemp("shared"))) as mill:
        set_up(mill)
        mill.cli("build", "--env", "kept", "--full")
        yield mill


def add_event(shop, row):
    shop.write({"data/more.csv": f"id,amount\n{row}\n"})
    shop.cli("load", "data/more.csv", "--table", f"{shop.schema}.events", "--append")


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


# A command, the key of its JSON that holds the result, and what all three formats must mention.
REPEATABLE = [
    ("plan", "order", "orders"),
    ("compile", "steps", "sum(amount)"),
    ("build --force", "run", "built"),
    ("test", "run", "passed"),
    ("freshness", "run", "passed"),
    ("ci --full", "run", "orders"),
    ("run {name} --wait --force", "run", "built"),
    ("runs {name}", "runs", "succeeded"),
    ("show {run}", "run", "total"),
    ("show {run} --sql", "snapshot", "sum(amount)"),
    ("logs {run}", "logs", "info"),
    ("cancel {run}", "run", "succeeded"),
    ("maintain", "runs", "succeeded"),
    ("env list {name}", "environments", "kept"),
    ("list", "projects", "{name}"),
    ("get {name}", "models", "models/total.sql"),
    ("versions {name}", "versions", "1"),
    ("lineage --project {name}", "models", "events"),
    ("lineage --column {schema}.total.total", "columns", "amount"),
    ("contracts {name}", "contracts", "orders"),
    ("configure {name} --description Sales", "project", "Sales"),
    ("pause {name}", "project", "{name}"),
    ("resume {name}", "project", "{name}"),
    ("load data/events.csv --table {schema}.copy --replace", "tables", "copy"),
    ("diff {schema}.events {schema}.orders", "identical", "identical"),
    ("diff production kept --project {name}", "tables", "identical"),
    ("attach", "sql", "ATTACH"),
    ("status", "runners", "catalog.sock"),
    ("token create robot", "secret", ""),
    ("token list", "tokens", "robot"),
]


@pytest.mark.parametrize(("line", "key", "mention"), REPEATABLE, ids=[line for line, _, _ in REPEATABLE])
def test_a_command_prints_a_table_json_and_csv(shared, line, key, mention):
    names = {"name": shared.name, "schema": shared.schema, "run": shared.last_run["id"]}
    if line == "token list":
        shared.cli("token", "create", "robot")
    table, as_json, as_csv = (
        shared.cli(*line.format(**names).split(), "--format", kind) for kind in ("table", "json", "csv")
    )
    assert as_json.json[key]
    assert as_json.json["warnings"] == []
    header, *rows = csv.reader(io.StringIO(as_csv.stdout))
    assert rows
    assert {len(row) for row in rows} == {len(header)}
    for result in (table, as_json, as_csv):
        assert mention.format(**names) in result.stdout


@pytest.mark.parametrize("name", lakemill.list_commands(None))
def test_every_command_has_help(shared, name):
    assert shared.cli(name, "--help").stdout.startswith(f"Usage: lakemill {name}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("get nothing", "nothing"),
        ("show nothing", "nothing"),
        ("show nothing@last", "nothing"),
        ("run nothing", "nothing"),
        ("build missing", "not a folder"),
        ("build --select orders total", "quote them"),
        ("build --select nothing", "nothing"),
        ("build --env dev --cron @daily", "--env stores nothing"),
        ("apply --cron never", "never"),
        ("apply --cron @daily --clear-cron", "not both"),
        ("apply --compute-profile huge", "huge"),
        ("apply --var x", "NAME=VALUE"),
        ("runs --since soon", "not a time"),
        ("query nonsense", "nonsense"),
        ("load data/events.csv", "--table"),
        ("load data/events.csv --table {schema}.events", "--replace"),
        ("diff {schema}.orders", "with what"),
        ("diff {schema}.orders {schema}.nothing", "nothing"),
        ("diff production nothing", "no environment"),
        ("env drop {name} nothing", "nothing"),
    ],
)
def test_bad_usage_is_exit_2_and_names_the_cause(shared, line, cause):
    result = shared.cli(*line.format(name=shared.name, schema=shared.schema).split(), exit=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_plan_reports_every_error_with_its_place(mill):
    mill.write({"a.sql": "select 1\nfrom {{ ref('nothing') }}", "b.sql": "-- @model:\n--   materialised: x\nselect 1"})
    for command in ("plan", "build"):
        stderr = mill.cli(command, exit=2).stderr
        assert "a.sql:2" in stderr
        assert "b.sql:2" in stderr
    assert len(mill.json("plan", exit=2)["errors"]) == len(mill.json("build", exit=2)["error"]["diagnostics"]) == 2


def test_a_failed_test_is_exit_1_and_shows_the_rows(shop):
    add_event(shop, "4711,1\n4711,2")
    result = shop.cli("build", exit=1)
    assert "4711" in result.stdout
    assert "1 failed, 1 skipped" in result.stdout
    assert [line.split()[:2] for line in result.stderr.splitlines()] == [["failed", "orders"], ["skipped", "total"]]
    assert shop.query(f"from {shop.schema}.total") == [(30,)]
    assert [run["state"] for run in records(shop.cli("runs", shop.name, "--format", "csv").stdout)] == [
        "failed",
        "succeeded",
    ]


def test_sample_rows_are_exact_and_show_what_would_be_invisible(mill):
    row = "select null::int as x, 'NULL' as word, 'a ' as padded, [12345678901234567890.123] as wide"
    mill.write({"m.sql": f"-- @model:\n--   tests: {{x: [not_null]}}\n{row}"})
    assert "NULL  'NULL'  'a '    [12345678901234567890.123]" in mill.cli("build", exit=1).stdout


def test_runs_are_found_by_model_state_and_date(shop):
    add_event(shop, "1,1")
    shop.build(exit=1)

    def found(*filters):
        return [run["state"] for run in shop.json("runs", shop.name, *filters)["runs"]]

    assert found("--model", "orders", "--state", "failed", "--since", "1h") == ["failed"]
    assert found("--until", "1h") == found("--date", "2020-01-01") == []
    assert found("--limit", "1") == ["failed"]


def test_apply_says_what_became_of_the_schedule(shop):
    def last_line(*flags):
        return shop.cli("apply", *flags).stdout.splitlines()[-1]

    assert last_line("--cron", "0 3 1 1 *", "--cron-timezone", "Asia/Tokyo") == "schedule: set (0 3 1 1 * Asia/Tokyo)"
    assert last_line() == "schedule: preserved (0 3 1 1 * Asia/Tokyo)"
    assert not shop.json("pause", shop.name)["project"]["schedule"]["enabled"]
    assert last_line().endswith(", paused)")
    assert last_line("--clear-cron") == "schedule: cleared (none)"


def test_only_the_environment_variables_that_templates_read_are_sent(mill):
    mill.write({"m.sql": "select '{{ env_var('REGION') }}' as region, '{{ env_var('NOT_SET', 'no') }}' as other"})
    mill.cli("build", env={"REGION": "north"})
    assert mill.query(f"from {mill.schema}.m") == [("north", "no")]
    assert mill.json("plan", env={"REGION": "north"})["changes"]["models"] == []
    assert "REGION" in mill.cli("plan", exit=2).stderr
    mill.write({"m.sql": "select '{{ env_var('LAKEMILL_TOKEN') }}' as secret"})
    assert "LAKEMILL_TOKEN" in mill.cli("compile", exit=2).stderr


def test_a_run_joins_the_callers_trace(shop):
    trace = "0af7651916cd43dd8448eb211c80319c"
    assert shop.json("build", env={"TRACEPARENT": f"00-{trace}-b7ad6b7169203331-01"})["run"]["trace_id"] == trace


def test_a_queued_run_can_be_followed(shop):
    run = shop.json("run", shop.name, "--force")["run"]["id"]
    followed = [json.loads(line) for line in shop.cli("logs", run, "--follow", "--format", "json").stdout.splitlines()]
    assert followed
    assert followed == shop.json("logs", run)["logs"]


def test_a_project_is_pruned_renamed_and_deleted(shop):
    shop.write({"models/total.sql": None})
    assert f"lakemill prune {shop.name}" in shop.cli("build").stderr
    assert "-select sum" in shop.cli("versions", shop.name, "--compare", 1, 2).stdout
    shop.cli("prune", shop.name)
    shop.cli("query", f"from {shop.schema}.total", exit=2)
    assert shop.json("rename", shop.name, f"{shop.name}x")["project"]["current_version"] == 2
    shop.cli("delete", f"{shop.name}x")
    shop.cli("get", f"{shop.name}x", exit=2)
    assert shop.query(f"select count(*) from {shop.schema}.orders") == [(2,)]


def test_a_table_is_compared_with_its_past(shop):
    snapshot = next(step["lake_snapshot"] for step in shop.last_run["steps"] if step["model"] == "orders")
    shop.lake().execute(f"update {shop.schema}.events set amount = 4711 where id = 2")
    shop.build()
    lines = shop.cli("diff", f"{shop.schema}.orders@{snapshot}", "--key", "id", exit=1).stdout.splitlines()
    assert ["id=2", "amount", "20", "4711"] in [line.split() for line in lines]


def test_ci_reports_its_diff_and_cleans_up(shop, tmp_path):
    shop.write({"models/orders.sql": ORDERS.format(" * 2 as amount", shop.schema)})
    result = shop.json("ci", "--markdown", tmp_path / "ci.md", "--junit", tmp_path / "ci.xml")
    changed = {each["before"]: (each["key"], each["verdict"]) for each in result["diffs"]}
    assert changed == {f"{shop.schema}.orders": (["id"], "changed"), f"{shop.schema}.total": ([], "changed")}
    assert "2 changed, by id" in (tmp_path / "ci.md").read_text()
    assert ElementTree.parse(tmp_path / "ci.xml").getroot().get("failures") == "0"
    assert shop.json("env", "list", shop.name)["environments"] == []
    assert shop.query(f"from {shop.schema}.total") == [(30,)]


def test_a_failed_ci_keeps_its_environment_until_it_is_dropped(shop, tmp_path):
    shop.write(
        {
            "models/total.sql": "-- @model:\n--   tests: {x: [not_null]}\nselect null::int as x",
            "models/new.sql": "select 1",
        }
    )
    result = shop.cli("ci", "--junit", tmp_path / "ci.xml", exit=1)
    failed = ElementTree.parse(tmp_path / "ci.xml").findall(".//testcase[failure]")
    assert {case.get("classname") for case in failed} == {"total"}
    shop.cli(*result.stdout.splitlines()[-1].split()[1:])
    assert shop.json("env", "list", shop.name)["environments"] == []


def test_contracts_are_written_as_a_yaml_file_each(shared, tmp_path):
    shared.cli("contracts", shared.name, "--output", tmp_path)
    printed = list(yaml.safe_load_all(shared.cli("contracts", shared.name).stdout))
    assert yaml.safe_load((tmp_path / f"{shared.schema}.orders.odcs.yaml").read_text()) in printed


def test_run_results_have_dbts_ids_and_statuses(shop, tmp_path):
    add_event(shop, "1,1")
    shop.cli("build", "--run-results", tmp_path / "target/run_results.json", exit=1)
    results = json.loads((tmp_path / "target/run_results.json").read_text())["results"]
    statuses = {each["unique_id"]: each["status"] for each in results}
    assert statuses[f"model.{shop.name}.orders"] == "error"
    assert statuses[f"model.{shop.name}.total"] == "skipped"
    assert [name.split(".")[0] for name, status in statuses.items() if status == "fail"] == ["test"]


def test_lineage_is_a_tree_or_a_diagram(shared):
    tree = shared.cli("lineage", "--project", shared.name).stdout.splitlines()
    names = [f"{shared.schema}.events", f"└── {shared.schema}.orders", f"    └── {shared.schema}.total"]
    assert [line.partition("  (")[0] for line in tree] == names
    below = shared.cli("lineage", "--source-table", f"{shared.schema}.orders", "--format", "csv").stdout
    assert [(edge["from"], edge["to"]) for edge in records(below)] == [
        (f"{shared.schema}.orders", f"{shared.schema}.total")
    ]
    assert shared.cli("lineage", "--project", shared.name, "--format", "mermaid").stdout.count(" --> ") == 2


def test_a_revoked_token_stays_listed_without_its_secret(shared):
    made = shared.json("token", "create", "reader", "--scope", "marts")
    assert "revoke_time" in shared.json("token", "revoke", made["token"]["id"])["token"]
    listed = shared.cli("token", "list").stdout
    assert made["token"]["id"] in listed
    assert made["secret"] not in listed


def test_query_gives_exact_rows_in_each_format(shared):
    sql = "-- a comment first\nselect '=1+1' as f, 9007199254740993 as n, null as nothing, '日本' as wide"
    assert shared.json("query", sql) == [{"f": "=1+1", "n": 9007199254740993, "nothing": None, "wide": "日本"}]
    assert (
        shared.cli("query", "-", "--format", "csv", stdin=sql).stdout
        == "f,n,nothing,wide\n=1+1,9007199254740993,,日本\n"
    )
    assert shared.cli("query", sql).stdout.splitlines()[2] == "=1+1  9007199254740993     NULL  日本"


def test_every_type_and_awkward_text_is_written_as_duckdb_writes_it(shared, tmp_path):
    texts = ", ".join(f"({each})" for each in ("''", "null", "'a,b'", "'say \"hi\"'", "chr(10)", "chr(13)", "' x '"))
    kinds = (
        "-1::tinyint, 2::uhugeint, 1.25, 1e100, true, date '0044-03-15 (BC)', timestamp '2024-01-01 01:02:03.5', "
        "interval 3 day, '\\x00,'::blob, [1, null], {'a': 'b'}, map {1: 2}, '{\"a\": 1}'::json, 'a'::enum ('a')"
    )
    sql = f'select text as "a ""name"", with marks", {kinds} from (values {texts}) texts(text)'
    for ending, options in {"csv": "", "json": "(array)"}.items():
        duckdb.sql(f"copy (from ({sql})) to '{tmp_path}/rows.{ending}' {options}")
        printed = shared.process("query", sql, "--format", ending, text=False).stdout.read()
        assert printed == (tmp_path / f"rows.{ending}").read_bytes()
    assert shared.json("query", "select 1 where false") == []


def test_a_long_result_keeps_its_order_its_limit_and_its_error(shared):
    ordered = "select range as n from range(400000) order by n desc"
    printed = shared.cli("query", ordered, "--format", "csv", "--limit", 300_001).stdout
    assert printed.split() == ["n", *map(str, range(399_999, 99_998, -1))]
    failing = "select if(range = 3000000, error('a late failure'), range) from range(4000000)"
    assert "a late failure" in shared.cli("query", failing, "--format", "csv", exit=2).stderr


def test_a_long_result_is_printed_whole_and_ends_quietly_in_a_closed_pipe(shared):
    assert shared.cli("query", "from range(250000)").stdout.endswith("249999\n(250,000 rows)\n")
    process = shared.process("query", "from range(1000000000)", "--format", "csv")
    assert process.stdout.readline() == "range\n"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_file_of_many_chunks_is_loaded_with_its_options(mill):
    mill.write({"big.csv": "code;day;price\n" + "".join(f"{n};01/02/2026;1,5\n" for n in range(200_000))})
    flags = [
        "--delimiter",
        ";",
        "--date-format",
        "%d/%m/%Y",
        "--decimal-separator",
        ",",
        "--column-type",
        "code=VARCHAR",
    ]
    mill.cli("load", "big.csv", "--table", f'{mill.schema}."big.one"', *flags)
    rows = mill.query(f'select max(code), max(day), sum(price) from {mill.schema}."big.one"')
    assert rows == [("99999", "2026-02-01", 300000)]


def test_users_text_cannot_drive_a_terminal_or_a_spreadsheet(mill):
    escape = "\x1b]0;title\x07"
    mill.write({"m.sql": "-- @model:\n--   materialized: table\nselect error(chr(27) || ']0;title' || chr(7)) as x"})
    outputs = [
        mill.cli("build", "--description", f"=cmd(){escape}", exit=1),
        mill.cli("get", mill.name),
        mill.cli("logs", f"{mill.name}@last"),
        mill.cli("query", f"select '{escape}' as x"),
        listed := mill.cli("list", "--search", mill.name, "--format", "csv"),
    ]
    for result in outputs:
        assert r"\x1b]0;title\x07" in result.stdout
        assert "\x1b" not in result.stdout + result.stderr
    assert records(listed.stdout)[0]["description"].startswith("'=cmd()")
