"""The SQL of steps: as compiled, and as it really ran."""

from collections.abc import Iterable, Iterator

from lakemill.jsonform import word
from lakemill.kinds import kind_of
from lakemill.v1.runs_pb2 import Run
from lakemill.v1.step_pb2 import Materialization, Step
from lakemill_cli.listing import Listing, shown
from lakemill_cli.text import counted, duration, safe_line


def compiled(steps: Iterable[Step]) -> Listing:
    rows = (
        (step.model, word(Materialization, step.materialization), targets(step), step.sql, step.incremental.sql)
        for step in steps
    )
    return Listing(("model", "materialized", "target", "sql", "incremental_sql"), rows)


def script(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield _comment(f"{step.model}: {word(Materialization, step.materialization)} {targets(step)}".rstrip())
        if kind_of(step).is_data:
            yield _comment(f"loaded from {step.path}")
        elif kind_of(step).runs_code:
            yield from map(_comment, step.python.source.splitlines())
        elif step.sql:
            yield _statement(step.sql)
        extras = [
            ("when incremental", step.incremental.sql),
            ("changed keys", step.incremental.delta_keys_sql),
            ("finished loads", step.incremental.loads_sql),
            *((f"test {test.name}", test.sql) for test in step.tests),
        ]
        for title, sql in extras:
            if sql:
                yield from (_comment(f"{step.model}: {title}"), _statement(sql))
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
            yield from (_comment(f"{step.model}: {duration(each.seconds)}{amount}"), _statement(each.sql), "")


def targets(step: Step) -> str:
    return ", ".join(shown(output.target) for output in step.outputs)


def _comment(text: str) -> str:
    return f"-- {safe_line(text)}"


def _statement(sql: str) -> str:
    """The semicolon must not land in a closing comment."""
    sql = sql.strip()
    return sql + ("\n;" if "--" in sql.rpartition("\n")[2] else ";")
