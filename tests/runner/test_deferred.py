"""Deferred templates where a scenario cannot go: the clock, variables, later runs and the limits."""

import datetime

TABLE = "{{ config(materialized='table') }}"


def test_the_clock_is_that_of_each_run_and_makes_no_new_version(mill):
    times = "timestamptz '{{ run_started_at }}' as started, timestamp '{{ modules.datetime.datetime.now() }}' as now"
    mill.write({"stamp.sql": f"{TABLE} select {times}"})
    runs = [mill.json("build")["run"], mill.json("run", mill.name, "--wait")["run"], mill.json("build")["run"]]
    [(started, now)] = mill.lake().execute(f"from lake.{mill.schema}.stamp").fetchall()
    assert started == now.replace(tzinfo=datetime.UTC) == datetime.datetime.fromisoformat(runs[-1]["start_time"])
    assert [(run["version"], run["steps"][0]["state"]) for run in runs] == [(1, "built")] * 3


def test_a_retry_renders_from_the_files_and_variables_that_its_run_was_sent(mill):
    macro = "{% macro scaled(n) %}{{ n * env_var('FACTOR', '1') | int }}{% endmacro %}"
    asking = f"run_query('from {mill.schema}.late').rows[0][0]"
    mill.write({"macros/m.sql": macro, "a.sql": f"{TABLE} select {{{{ scaled({asking}) if execute else 0 }}}} as n"})
    failed = mill.json("build", "--env", "trial", env={"FACTOR": "3"}, exit=1)["run"]
    mill.write({"macros/m.sql": macro.replace("n *", "n +")})
    mill.cli("plan")
    mill.lake().execute(f"create schema lake.{mill.schema}; create table lake.{mill.schema}.late as select 7 as n")
    mill.cli("retry", failed["id"])
    assert mill.query(f"from {mill.name}__trial__{mill.schema}.a") == [(21,)]


def test_only_an_edit_to_what_a_deferred_model_may_call_changes_it(mill):
    def macros(used, unused):
        return {"macros/m.sql": f"{{% macro b() %}}{unused}{{% endmacro %}}{{% macro a() %}}{used}{{% endmacro %}}"}

    sql = "{% if execute and run_query('select 1') %} select {{ a() }} as n {% endif %}"
    mill.write({"m.sql": TABLE + sql, **macros(1, 1)})
    mill.build()
    mill.write(macros(1, "\n2"))
    assert mill.build()["m"]["state"] == "unchanged"
    mill.write(macros("{{ var('n') }}", 2))
    for n in (2, 3):
        mill.build("--var", f"n={n}")
        assert mill.query(f"from {mill.schema}.m") == [(n,)]


def test_a_missing_table_is_an_answer_that_holds_until_the_table_comes(mill):
    found = f"adapter.get_relation(database, '{mill.schema}', 'extra')"
    mill.write({"m.sql": f"{TABLE} select {{{{ {found} is not none }}}} as is_there"})
    assert [mill.build()["m"]["state"] for _ in range(2)] == ["built", "unchanged"]
    mill.lake().execute(f"create table lake.{mill.schema}.extra as select 1 as n")
    mill.cli("run", mill.name, "--wait")
    assert mill.query(f"from {mill.schema}.m") == [(True,)]


def test_python_reads_a_deferred_ephemeral_model_and_a_template_asks_for_its_columns(mill):
    files = {
        "e.sql": "{{ config(materialized='ephemeral') }} select {{ run_query('select 4').rows[0][0] }} as n",
        "p.py": "def model(ctx, session):\n    return ctx.ref('e')",
        "v.sql": "select '{{ get_columns_in_relation(ref('e')) | map(attribute='name') | join }}' as listed",
    }
    mill.write(files)
    mill.build()
    assert mill.query(f"from {mill.schema}.p, {mill.schema}.v") == [(4, "n")]


def test_what_a_template_may_not_do_fails_its_own_step_alone(mill):
    asks = {
        "many": ("run_query('from range(100001)')", "over 100,000 rows"),
        "chance": ("run_query('select ' ~ range(99999) | random ~ range(99999) | random)", "depend on chance"),
        "draws": ("run_query('select 1').bar_chart(path='chart.svg')", "unsafe"),
        "digs": ("run_query('select 1.5').column_types[0].locale.parse('en')", "unsafe"),
        "broken": ("run_query('select missing')", "missing"),
    }
    mill.write({f"{name}.sql": f"{{% do {ask} %}} select 1" for name, (ask, _) in asks.items()})
    mill.write({"fine.sql": "{% do run_query('select 42 as answer').print_table() %} select 1 as n"})
    steps = mill.build(exit=1)
    assert [name for name, (_, said) in asks.items() if said not in steps[name]["error"]] == []
    assert steps["fine"]["state"] == "built"
    assert "42 |" in mill.cli("logs", mill.last_run["id"]).stdout


def test_a_test_may_calculate_its_failures_and_keep_its_rows(mill):
    config = "{{ config(fail_calc='sum(off)', error_if='> 5', store_failures=true) }}"
    mill.write({"m.sql": TABLE + "select 4 as off", "tests/t.sql": config + "from {{ ref('m') }}"})
    [test] = mill.build()["m"]["tests"]
    assert (test["verdict"], test["failing_rows"]) == ("warned", 4)
    mill.write({"m.sql": TABLE + "select 6 as off"})
    mill.build(exit=1)
    assert mill.query(f"from _lakemill_failures.{mill.name}__t") == [(6,)]


def test_a_version_keeps_the_variables_that_a_template_reads_but_no_password(mill):
    address = "host=/nowhere dbname=crm password={{ env_var('PASS') }}"
    project = (
        f'name: {mill.name}\ndefault_schema: {mill.schema}\nattach: [{{alias: crm, type: postgres, path: "{address}"}}]'
    )
    late = "{{% if execute and run_query('select 1') %}} select '{{{{ env_var('{}') }}}}' as said {{% endif %}}".format
    mill.write({"lakemill.yml": project, "open.sql": late("WORD"), "closed.sql": late("PASS")})
    steps = {
        step["model"]: step
        for step in mill.json("build", env={"WORD": "hi", "PASS": "hunter2"}, exit=1)["run"]["steps"]
    }
    assert mill.query(f"from {mill.schema}.open") == [("hi",)]
    assert "PASS" in steps["closed"]["error"]
