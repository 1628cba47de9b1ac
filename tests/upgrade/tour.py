"""The documented commands, run on a small project, for comparing what two versions of Lakemill answer."""

import re
import shlex

from tests.support.mill import Mill

_TOTALS = """-- @model:
--   materialized: table
--   description: One row.
--   columns: {total: {description: The sum, tests: [not_null, {check: {expression: total < 100}}]}}
select sum(n) * {{ var('factor', 1) }} + OFFSET as total from {{ source('raw', 'numbers') }}
"""


def tour(mill: Mill) -> dict[str, object]:
    """Returns the JSON of each command, by the command as it is written here."""
    answers = {}

    def run(command, exit=0, **values):  # noqa: A002
        words = [word.format(p=mill.name, s=mill.schema, **values) for word in shlex.split(command)]
        answers[command] = mill.json(*words, exit=exit)
        return answers[command]

    source = f"{{name: raw, schema: {mill.schema}_raw, freshness: {{warn_after: 1 day}}, tables: [{{name: numbers}}]}}"
    mill.write({"numbers.csv": "n\n1\n2\n", "models/sources.yml": f"sources: [{source}]"})
    mill.write({"models/totals.sql": _TOTALS.replace("OFFSET", "0"), "models/gone.sql": "select 1 as one"})
    run("init ../{p}_starter")
    run("load numbers.csv --table {s}_raw.numbers")
    mill.write({"numbers.csv": "n\n2\n1\n"})
    run("load numbers.csv --table {s}_raw.numbers --append")
    run("plan")
    run("compile")
    run("apply --cron @monthly --description Sums")
    run("run {p} --wait")
    run("test")
    run("freshness")
    mill.write({"models/totals.sql": _TOTALS.replace("OFFSET", "1"), "models/gone.sql": None})
    run("ci --keep")
    run("build --env dev")
    run("env list {p}")
    run("diff production dev --project {p}", exit=1)
    for environment in mill.json("env", "list", mill.name)["environments"]:
        run("env drop {p} {name}", name=environment["name"])
    built = run("build")["run"]["id"]
    run("show {run} --sql", run=built)
    run("logs {run}", run=built)
    run("rollback {run}", run=built)
    run("build --var factor=1000", exit=1)
    run("retry {p}@last", exit=1)
    run("prune {p}")
    run("runs {p}")
    run("list --search {p}")
    run("get {p} --include-sql")
    run("get {p} --model totals --include-ast")
    run("versions {p}")
    run("versions {p} --compare 1 2")
    run("lineage --project {p}")
    run("lineage --column {s}.totals.total")
    run("contracts {p}")
    run("diff {s}.totals {s}_raw.numbers", exit=1)
    run("query 'from {s}.totals'")
    run("query nonsense", exit=2)
    run("attach")
    run("configure {p} --share-with ci --run-time-limit 1h")
    run("pause {p}")
    run("resume {p}")
    run("token revoke {id}", id=run("token create visitor --scope {s}")["token"]["id"])
    run("token list")
    run("status")
    run("maintain")
    run("rename {p} {p}_renamed")
    run("delete {p}_renamed")
    return answers


def options(mill: Mill, *command: str) -> set[str]:
    """Returns every command and option that `--help` lists, from this command down."""
    text = mill.cli(*command, "--help").stdout
    found = {
        " ".join([*command, option]) for option in re.findall(r"(?:^  |^  -\w, | / )(--[a-z-]+)", text, re.MULTILINE)
    }
    for name in re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE):
        found |= options(mill, *command, name)
    return found


def fields(value, path: str = "") -> set[str]:
    """Returns the path of every field in some JSON, with the type of its value."""
    if isinstance(value, dict):
        return {field for name, item in value.items() for field in fields(item, f"{path}.{name}")} | {f"{path}: object"}
    if isinstance(value, list):
        return {field for item in value for field in fields(item, f"{path}[]")} | {f"{path}: array"}
    return {f"{path}: {type(value).__name__}"}


def narrowed(value, like):
    """Returns some JSON without the fields that `like` lacks, since a later version may add any."""
    if isinstance(value, dict) and isinstance(like, dict):
        return {name: narrowed(item, like[name]) for name, item in value.items() if name in like}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(narrowed, value, like))
    return value
