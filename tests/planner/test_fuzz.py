"""Whatever users type, the answer is a result or a message, and never a crash."""

import contextlib
import os

from hypothesis import given, settings
from hypothesis import strategies as st

from lakemill.errors import LakemillError
from lakemill_planner import kinds
from lakemill_planner.config import values
from lakemill_planner.config.conventions import LAKEMILL
from lakemill_planner.config.fields import Fields

seeded = settings(
    derandomize=True, max_examples=int(os.environ.get("FUZZ_EXAMPLES", "80")), deadline=None, database=None
)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


KEYS = st.sampled_from(
    [
        *sorted(Fields(kinds.field_readers(), LAKEMILL).names),
        *("id", "m", "enforced", "where", "values", "to", "field", "severity", "config", "arguments", "type", "limit"),
        *("unique", "not_null", "accepted_values", "relationships", "check", "expression", "column_name", "test_name"),
        *(
            "tables",
            "freshness",
            "warn_after",
            "count",
            "external_location",
            "identifier",
            "path",
            "+tags",
            "constraints",
        ),
    ]
)
SCALARS = st.sampled_from(
    ["null", "true", "1", "-1.5", ".inf", "2020-01-01", "''", "incremental", "'{{ x }}'", "'(('", "!!binary aa=="]
)
YAML = st.recursive(
    KEYS | SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(KEYS, inner, max_size=3).map(
            lambda items: "{" + ", ".join(f"{key}: {each}" for key, each in items.items()) + "}"
        )
    ),
    max_leaves=8,
)


def answers(harness, files):
    manifest = harness.plan({"m.sql": "select 1 as id", **files})
    assert manifest.models or manifest.diagnostics


@seeded
@given(
    soup(
        "-- @model:",
        "\n",
        "\n--   ",
        "-- ",
        "tags: ",
        "tests: ",
        "[",
        "]",
        "{",
        "}",
        ": ",
        "- ",
        "&a ",
        "*a",
        "!!",
        "'",
        "\t",
        "select 1",
    )
)
def test_any_header_text(harness, text):
    answers(harness, {"m.sql": "-- @model:\n--   " + text})


@seeded
@given(KEYS, YAML, st.sampled_from(["view", "incremental"]))
def test_any_value_of_any_field(harness, key, value, materialized):
    answers(
        harness,
        {
            "m.sql": f"-- @model: {{{key}: {value}}}\nselect 1 as id",
            "lakemill.yml": f"models: {{+materialized: {materialized}}}",
        },
    )
    answers(harness, {"m.sql": f"-- @model: {{tests: {{id: [{{{key}: {value}}}]}}}}\nselect 1 as id"})
    answers(
        harness,
        {"p.yml": f"models: [{{name: m, {key}: {value}}}, {{name: m, columns: [{{name: id, {key}: {value}}}]}}]"},
    )
    answers(harness, {"p.yml": f"sources: [{{name: raw, tables: [{{name: shops, {key}: {value}}}], {key}: {value}}}]"})


@seeded
@given(
    st.sampled_from(["name", "vars", "models", "sources", "tests", "attach", "threads", "model-paths", "profile"]),
    YAML,
    st.booleans(),
)
def test_any_project_file(harness, key, value, dbt):
    answers(
        harness,
        {
            "dbt_project.yml" if dbt else "lakemill.yml": f"{key}: {value}",
            "models/n.sql": "select 1",
            "profiles.yml": f"m: {value}",
        },
    )


@seeded
@given(
    soup(
        "select ",
        "from ",
        "pivot ",
        " on ",
        "{{",
        "}}",
        "{%",
        "%}",
        "{#",
        "'",
        '"',
        "--",
        "/*",
        "*/",
        "\n",
        ";",
        "(",
        ")",
        "$$",
        "ref('m')",
        "config(",
        " if ",
        "é",
        "\u00a0",
        "m",
        ".",
    )
)
def test_any_sql(harness, text):
    answers(harness, {"n.sql": text, "macros/x.sql": text})


@seeded
@given(soup("m", "+", ",", " ", "2", "*", "[", ".", "/", ":", "tag:", "path:", "source:", "main"))
def test_any_selector(harness, text):
    with contextlib.suppress(LakemillError):
        assert set(harness.steps(harness.manifest({"m.sql": "select 1"}), text)) <= {"m"}


@seeded
@given(soup("1", "0", ".", " ", "-", "e9", "hours", "d", "month", "9" * 20))
def test_any_lookback(harness, text):
    with contextlib.suppress(ValueError):
        assert values.lookback(text).isascii()
