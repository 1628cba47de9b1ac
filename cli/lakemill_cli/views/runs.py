"""This module describes runs, their steps and their tests."""

from collections.abc import Iterable, Iterator

from lakemill.durations import range_in_words
from lakemill.jsonform import word
from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.runs_pb2 import LogLine, Run, RunKind, RunState, StepResult, StepState, TestResult, Verdict
from lakemill.v1.step_pb2 import Materialization
from lakemill_cli.listing import Listing, facts, shown
from lakemill_cli.text import counted, duration, indented, safe_line
from lakemill_cli.views import refreshes
from lakemill_cli.views.samples import samples

_STATES = ("built", "unchanged", "failed", "skipped", "cancelled")


def runs(listed: Iterable[Run]) -> Listing:
    header = ("id", "project", "kind", "state", "env", "version", "trigger", "created", "duration", "steps", "detail")
    rows = (
        (
            run.id,
            run.project,
            word(RunKind, run.kind),
            word(RunState, run.state),
            run.environment,
            run.version or None,
            _trigger(run),
            run.create_time,
            seconds(run),
            tally(run),
            _first_line(next(map(why, run.steps), "") or run.error or run.waiting_for),
        )
        for run in listed
    )
    return Listing(header, rows, "No runs.")


def steps(run: Run) -> Listing:
    header = ("model", "state", "materialized", "target", "rows", "duration", "runner", "session", "reason")
    rows = (
        (
            step.model,
            word(StepState, step.state),
            word(Materialization, step.materialization),
            step.target,
            step.rows if step.HasField("rows") else None,
            step.seconds or None,
            step.runner,
            step.session,
            _first_line(why(step)),
        )
        for step in run.steps
    )
    return Listing(header, rows)


def tests(run: Run) -> Listing:
    rows = (
        (step.model, test.name, word(Verdict, test.verdict), test.failing_rows or None, test.stored_in)
        for step in run.steps
        for test in step.tests
    )
    return Listing(("model", "test", "verdict", "failing_rows", "stored_in"), rows, "No tests ran.")


def freshness(run: Run) -> Listing:
    rows = (
        (
            step.model.removeprefix("source:"),
            word(Verdict, step.freshness.verdict) or word(StepState, step.state),
            step.freshness.loaded_time,
            step.freshness.age_seconds if step.freshness.HasField("loaded_time") else None,
        )
        for step in run.steps
    )
    return Listing(("source", "verdict", "loaded", "age"), rows, "No source has a freshness limit.")


def logs(lines: Iterable[LogLine]) -> Listing:
    return Listing(("time", "level", "model", "message"), ((x.time, x.level, x.model, x.message) for x in lines))


def log_line(line: LogLine) -> str:
    return f"{shown(line.time)}  {line.level:<7}  {f'{line.model}: ' if line.model else ''}{line.message}"


def outcome_listing(run: Run) -> Listing:
    return {pb.RUN_KIND_TEST: tests, pb.RUN_KIND_FRESHNESS: freshness}.get(run.kind, steps)(run)


def outcome(run: Run) -> Iterator[str]:
    """Yields the last lines of a command that waited. A build's steps are left out, as progress has shown them."""
    if run.kind in (pb.RUN_KIND_TEST, pb.RUN_KIND_FRESHNESS) or run.options.dry_run:
        yield from outcome_listing(run).lines()
    yield from problems(run)
    yield summary(run)
    if run.state == pb.RUN_STATE_FAILED and run.kind == pb.RUN_KIND_BUILD:
        yield f"After editing the project, build again. After fixing a source: lakemill retry {run.id}"


def details(run: Run) -> Iterator[str]:
    options, has_range = run.options, run.options.HasField("event_time_start")
    yield from facts(
        run=run.id,
        project=run.project,
        environment=run.environment,
        kind=word(RunKind, run.kind),
        state=word(RunState, run.state),
        waiting_for=run.waiting_for,
        version=run.version or None,
        definition=run.definition_hash,
        selected=" ".join(run.selection.select),
        excluded=" ".join(run.selection.exclude),
        range=range_in_words(options.event_time_start, options.event_time_end) if has_range else None,
        trigger=_trigger(run),
        follows_run=run.origin_run_id,
        author=run.author,
        profile=run.compute_profile,
        attempts=run.attempt if run.attempt > 1 else None,
        created=run.create_time,
        duration=seconds(run),
        steps=tally(run),
        trace=run.trace_id,
    )
    yield ""
    yield from steps(run).lines()
    yield from problems(run)


def step_line(step: StepResult) -> str:
    amount = counted(step.rows, "row") if step.HasField("rows") and step.state == pb.STEP_STATE_BUILT else ""
    extras = ", ".join(filter(None, (word(Materialization, step.materialization), amount, batches(step))))
    took = duration(step.seconds) if step.seconds else ""
    line = f"{word(StepState, step.state):<9}  {step.model:<30}  {extras:<26}  {took:>7}  {_first_line(why(step))}"
    return safe_line(line.rstrip())


def batches(step: StepResult) -> str:
    done, total = step.batches.done, step.batches.total
    amount = f"{total:,} {'batch' if total == 1 else 'batches'}"
    return "" if not total else amount if done == total else f"{done:,} of {amount}"


def problems(run: Run) -> Iterator[str]:
    """Each note, warning and failure, with the offending rows."""
    for step in run.steps:
        if step.notes:
            yield from (f"note: {step.model}: {note}" for note in step.notes)
    for step in run.steps:
        if step.state == pb.STEP_STATE_FAILED or step.tests or step.freshness.verdict == pb.VERDICT_WARNED:
            yield from step_problems(step)
    if error := own_error(run):
        yield f"error: {error}"


def own_error(run: Run) -> str:
    """What went wrong with the run itself, such as a time limit. Empty when its error only lists the failed steps."""
    return "" if run.counts.failed and run.error.endswith(" failed") else run.error


def step_problems(step: StepResult) -> Iterator[str]:
    broken = [test for test in step.tests if test.verdict != pb.VERDICT_PASSED]
    if step.state == pb.STEP_STATE_FAILED:
        yield from ("", f"failed: {step.model}", indented(why(step)))
        if done := step.batches.done and range_in_words(step.batches.start_time, step.batches.next_time):
            yield indented(f"{batches(step)} are committed: {done}. A retry goes on from there.")
    elif broken:
        yield from ("", f"warning: {step.model}")
    elif step.freshness.verdict == pb.VERDICT_WARNED:
        yield f"warning: {step.model} is stale: it was last loaded {duration(step.freshness.age_seconds)} ago"
    for test in broken:
        yield from map(indented, test_problem(test))
    if broken or step.state == pb.STEP_STATE_FAILED:
        yield ""


def test_problem(test: TestResult) -> Iterator[str]:
    rows = counted(test.failing_rows, "differing row" if test.is_unit else "failing row")
    yield f"{word(Verdict, test.verdict)}: {test.name}: {test.error or rows}"
    yield from map(indented, samples(test.samples).lines())
    if test.HasField("stored_in"):
        yield indented(f"All of them are in {shown(test.stored_in)}")


def summary(run: Run) -> str:
    verdicts = [test.verdict for step in run.steps for test in step.tests]
    checks = ", ".join(f"{verdicts.count(each):,} {word(Verdict, each)}" for each in sorted(set(verdicts)))
    built = "" if run.kind in (pb.RUN_KIND_TEST, pb.RUN_KIND_FRESHNESS) else tally(run)
    counts = "; ".join(filter(None, (built, checks and f"tests: {checks}")))
    kind = "backfill" if run.options.backfill else word(RunKind, run.kind)
    what = " ".join(filter(None, (kind, run.project and f"of {run.project}")))
    where = f" in environment {run.environment}" if run.environment else ""
    return (
        f"{word(RunState, run.state)}: {what}{where} in {duration(seconds(run) or 0)}"
        f"{f' ({counts})' if counts else ''}, run {run.id}"
    )


def tally(run: Run) -> str:
    return ", ".join(f"{count:,} {state}" for state in _STATES if (count := getattr(run.counts, state)))


def seconds(run: Run) -> float | None:
    if not (run.HasField("start_time") and run.HasField("end_time")):
        return None
    return (run.end_time.ToMicroseconds() - run.start_time.ToMicroseconds()) / 1e6


def why(step: StepResult) -> str:
    return step.error or "; ".join(filter(None, (step.reason, refreshes.way(step))))


def _first_line(text: str) -> str:
    line = text.partition("\n")[0]
    return line if len(line) <= 100 else line[:99] + "…"


def _trigger(run: Run) -> str:
    return f"{run.trigger} {run.schedule}".rstrip()
