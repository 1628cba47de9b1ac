"""This module shows the SQL of steps, as it was compiled and as it really ran."""

from collections.abc import Callable, Iterable, Iterator

from lakemill.exports import place_of
from lakemill.hooks import HOOKS, text_of
from lakemill.jsonform import word
from lakemill.kinds import kind_of
from lakemill.step_sql import foreign_code, sql_fields, templates_of
from lakemill.v1.runs_pb2 import Run
from lakemill.v1.step_pb2 import Materialization, Step
from lakemill_cli.listing import Listing, shown
from lakemill_cli.text import counted, duration, safe_line

# The headings of the queries beside a step's body. Any other goes by its field's name.
_TITLES = {
    "sql": "when incremental",
    "delta_keys_sql": "changed keys",
    "loads_sql": "finished loads",
    "replaceable_sql": "rows that may be replaced",
}


def compiled(steps: Iterable[Step]) -> Listing:
    rows = (
        (step.model, word(Materialization, step.materialization), targets(step), step.sql, step.incremental.sql)
        for step in steps
    )
    return Listing(("model", "materialized", "target", "sql", "incremental_sql"), rows)


def script(steps: Iterable[Step], only: Step | None = None) -> Iterator[str]:
    """With `only`, all but that step's own query is in comments, so that the whole can be run as that query."""
    beside = _statement if only is None else _commented
    for step in steps:
        yield _comment(f"{step.model}: {word(Materialization, step.materialization)} {targets(step)}".rstrip())
        yield from _hooks(step, beside, is_post=False)
        if kind_of(step).is_data:
            yield _comment(f"loaded from {step.path}")
        elif kind_of(step).foreign_language:
            yield from map(_comment, foreign_code(step).splitlines())
        elif step.sql:
            yield _statement(step.sql) if step == only else beside(step.sql)
        yield from _hooks(step, beside, is_post=True)
        for path, sql, _ in sql_fields(step):
            if path[0] not in ("sql", "python", "exports", HOOKS):
                title = f"test {path[1]}" if path[0] == "tests" else _TITLES.get(path[-1], path[-1])
                yield from (_comment(f"{step.model}: {title}"), beside(sql))
        yield from (_comment(f"{step.model}: exported to {place_of(each)}") for each in step.exports)
        for cause in dict.fromkeys(each.cause for each in templates_of(step) if each.cause):
            yield _comment(f"{step.model}: the run renders more, from a template that {cause}")
        yield ""


def statements(run: Run) -> Listing:
    rows = (
        (step.model, each.start_time, each.seconds, each.rows if each.HasField("rows") else None, each.sql)
        for step in run.steps
        for each in step.statements
    )
    return Listing(("model", "started", "duration", "rows", "sql"), rows)


def transcript(run: Run) -> Iterator[str]:
    for step in run.steps:
        for each in step.statements:
            amount = f", {counted(each.rows, 'row')}" if each.HasField("rows") else ""
            amount += ", interrupted" * each.interrupted
            yield from (_comment(f"{step.model}: {duration(each.seconds)}{amount}"), _statement(each.sql), "")


def targets(step: Step) -> str:
    return ", ".join(shown(output.target) for output in step.outputs)


def _hooks(step: Step, written: Callable[[str], str], is_post: bool) -> Iterator[str]:
    for hook in (each for each in step.hooks if each.is_post == is_post and each.statements):
        yield _comment(f"{step.model}: the hook at {hook.place}{', when incremental' * hook.for_increment}")
        yield from (written(sql) if (sql := text_of(each)) else _comment(each.note) for each in hook.statements)


def _comment(text: str) -> str:
    return f"-- {safe_line(text)}"


def _commented(sql: str) -> str:
    return "\n".join(map(_comment, _statement(sql).splitlines()))


def _statement(sql: str) -> str:
    """The semicolon must not land in a closing comment."""
    sql = sql.strip()
    return sql + ("\n;" if "--" in sql.rpartition("\n")[2] else ";")
