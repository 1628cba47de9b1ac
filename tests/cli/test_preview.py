"""The commands that show rows while a model is being edited: `preview`, `query`, `compile` and `--watch`."""

import json
import signal

SHOP = {
    "seeds/prices.csv": "item,price\ntea,2\njam,3\n",
    "models/cents.sql": "{{ config(materialized='ephemeral') }} select item, price * 100 as c from {{ ref('prices') }}",
    "models/dear.sql": "{{ config(materialized='table') }} select * from {{ ref('cents') }} where c > 0",
    "models/total.sql": "{{ config(materialized='table') }} with x as (from {{ ref('dear') }}) select sum(c) c from x",
    "models/report.sql": "select c from {{ ref('total') }}",
    "models/tests.yml": "models: [{name: total, columns: [{name: c, tests: [not_null]}]}]",
}
DEARER = {"models/dear.sql": SHOP["models/dear.sql"].replace("c > 0", "c > 200")}


def preview(mill, model, *args):
    """Returns the rows, and the ancestors that were computed along with them."""
    result = mill.cli("preview", "--select", model, "--format", "json", *args)
    _, _, inlined = result.stderr.partition(f"computed along with {model}: ")
    return [tuple(row.values()) for row in result.json], inlined.strip()


def snapshots(mill):
    return mill.lake().execute("select count(*) from lake.snapshots()").fetchall()


def test_a_preview_computes_what_is_edited_or_unbuilt_and_writes_nothing(mill):
    mill.write(SHOP)
    before = snapshots(mill)
    assert preview(mill, "report") == ([(500,)], "prices, dear, total")
    assert preview(mill, "cents", "--limit", 1) == ([("tea", 200)], "prices")
    assert snapshots(mill) == before
    assert "no project" in mill.cli("get", mill.name, exit=2).stderr

    mill.build()
    assert preview(mill, "report") == ([(500,)], "")
    mill.write({**DEARER, "models/broken.sql": "select nothing from {{ ref('total') }}"})
    assert preview(mill, "report") == ([(300,)], "dear, total")
    assert "broken.sql:1" in mill.cli("preview", "--select", "broken", exit=2).stderr
    assert "matches 2: total, report" in mill.cli("preview", "-s", "total report", exit=2).stderr
    assert "UNGROUPED_AGGREGATE" in mill.cli("preview", "--select", "total", "--explain").stdout
    mill.write({"models/broken.sql": None, "seeds/prices.csv": "item,price\nfig,7\n"})
    assert preview(mill, "report") == ([(700,)], "prices, dear, total")
    assert mill.query(f"from {mill.schema}.report") == [(500,)]


def test_a_preview_and_a_query_read_an_environment_where_it_has_built(mill):
    mill.write(SHOP)
    mill.build()
    mill.write({**DEARER, "models/fresh.sql": "select 1 as one"})
    mill.build("--env", "dev")
    assert preview(mill, "report", "--env", "dev") == ([(300,)], "")
    assert "no environment 'typo'" in mill.cli("preview", "-s", "report", "--env", "typo", exit=2).stderr

    def values(sql, *args):
        return [tuple(row.values()) for row in mill.json("query", sql, *args)]

    both = f"select (from {{{{ ref('total') }}}}), (from {mill.schema}.report), count(*) from {{{{ ref('prices') }}}}"
    assert values(both) == values(both, "--project", mill.name) == [(500, 500, 2)]
    assert values(both, "--env", "dev") == [(300, 300, 2)]
    assert values("from {{ ref('fresh') }}", "--env", "dev") == [(1,)]
    assert values(f"select count(*) from {{{{ source('{mill.schema}', 'prices') }}}}") == [(2,)]
    assert values("select '{{ ref(1) }}' -- {{ ref('x') }}") == [("{{ ref(1) }}",)]
    for sql, complaint in {
        "from {{ ref('totl') }}": "did you mean 'total'",
        "from {{ ref('cents') }}": "is ephemeral",
        "select {{ env_var('HOME') }}": "no other Jinja",
        "select {{ var('x') }}": "no other Jinja",
    }.items():
        assert complaint in mill.cli("query", sql, exit=2).stderr
    assert "--project" in mill.another().cli("query", "from {{ ref('total') }}", exit=2).stderr

    # The environment's `total` has its SQL still, but was built from an edit that has been undone.
    mill.write(SHOP)
    assert preview(mill, "report", "--env", "dev") == ([(500,)], "")


def test_a_preview_renders_templates_that_ask_about_unbuilt_parents(mill):
    pivoted = """
        {% set items = run_query("select item from " ~ ref('dear') ~ " order by 1").columns[0].values() if execute %}
        {% set columns = adapter.get_columns_in_relation(ref('dear')) %}
        select {% for item in items or [] %} sum(twice(c)) filter (item = '{{ item }}') as {{ item }}, {% endfor %}
        {{ columns | length }} as n from {{ ref('dear') }}"""
    hook = "on-run-start: ['create macro twice(x) as 2 * x']\n"
    mill.write({**SHOP, "models/wide.sql": pivoted, "models/last.sql": "from {{ ref('wide') }}"})
    mill.write({"lakemill.yml": (mill.dir / "lakemill.yml").read_text() + hook})
    assert mill.json("preview", "--select", "last") == [{"jam": 600, "tea": 400, "n": 2}]
    mill.build("--select", "+dear")
    assert preview(mill, "last") == ([(600, 400, 2)], "wide")


def test_a_preview_refuses_to_guess_what_only_a_build_computes(mill):
    code = "def model(ctx, session):\n    return session.sql('select 1 as n')\n"
    mill.write({"models/coded.py": code, "models/reader.sql": "from {{ ref('coded') }}"})
    assert "build --env dev --select coded" in mill.cli("preview", "--select", "reader", exit=2).stderr
    mill.build("--env", "dev", "--select", "coded")
    assert preview(mill, "reader", "--env", "dev") == preview(mill, "coded", "--env", "dev") == ([(1,)], "")


def test_one_compiled_model_is_a_query_which_can_be_explained(mill):
    mill.write(SHOP)
    mill.build()
    script = mill.cli("compile", "--select", "total").stdout
    assert "test not_null" in script
    assert mill.cli("query", "-", "--format", "json", stdin=script).json == [{"c": 500}]
    assert "Total Time" not in mill.cli("query", "-", stdin=f"explain {script}").stdout
    analyzed = mill.cli("query", "-", stdin=f"-- why?\nEXPLAIN ANALYZE {script}").stdout
    assert "Total Time" in analyzed
    assert "UNGROUPED_AGGREGATE" in analyzed
    for sql in (f"explain analyze delete from {mill.schema}.total", "explain analyze from postgres_query('a', 'b')"):
        mill.cli("query", sql, exit=2)
    assert mill.query(f"from {mill.schema}.total") == [(500,)]


def test_watch_runs_again_after_each_save_and_outlives_an_error(mill):
    def save(sql):
        (mill.dir / "draft.txt").write_text(sql)
        (mill.dir / "draft.txt").replace(mill.dir / "one.sql")

    save("select 1 as n")
    watching = mill.process("preview", "--select", "one", "--watch", "--format", "csv")
    assert [watching.stdout.readline() for _ in range(2)] == ["n\n", "1\n"]
    save("select missing")
    assert any("missing" in line for line in watching.stderr)
    save("select 22 as n")
    assert [watching.stdout.readline() for _ in range(2)] == ["n\n", "22\n"]
    watching.send_signal(signal.SIGINT)
    assert watching.wait() == 130

    building = mill.process("build", "--env", "dev", "--watch", "--format", "json")
    assert json.loads(building.stdout.readline())["run"]["state"] == "succeeded"
    save("select 333 as n")
    assert json.loads(building.stdout.readline())["run"]["state"] == "succeeded"
    assert mill.json("query", "from {{ ref('one') }}", "--env", "dev") == [{"n": 333}]
    assert "--watch goes with --env" in mill.cli("build", "--watch", exit=2).stderr


def test_a_slow_statement_keeps_its_costliest_operators(mill):
    slow = "select a.range as n from range(20) a join range(30) b on a.range % 2 = b.range % 2"
    table = "{{ config(materialized='table') }}"
    mill.write({"slow.sql": f"{table} pivot ({slow}) on n % 2 using count(sleep_ms(1 + n // 99))"})
    mill.build()
    shown = mill.cli("show", mill.last_run["id"], "--model", "slow", "--profile").stdout
    assert "nothing spilled" in shown
    [step] = mill.json("show", mill.last_run["id"], "--profile")["run"]["steps"]
    slowest = max(step["statements"], key=lambda statement: statement["seconds"])
    assert 300 in {operator["input_rows"] for operator in slowest["profile"]["operators"]}
