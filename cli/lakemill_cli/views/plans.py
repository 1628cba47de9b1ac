"""This module describes what a folder changes, for `plan` and `apply`."""

from collections.abc import Iterator

from lakemill.jsonform import word
from lakemill.v1.manifest_pb2 import CHANGE_KIND_ADDED, CHANGE_KIND_CHANGED, ChangeKind, Changes, ModelChange
from lakemill.v1.projects_pb2 import ApplyProjectResponse, ScheduleChange
from lakemill.v1.step_pb2 import Materialization
from lakemill_cli.listing import Listing, facts, shown
from lakemill_cli.text import counted, some_of
from lakemill_cli.views import refreshes
from lakemill_cli.views.projects import schedule, variables


def order(response: ApplyProjectResponse) -> Listing:
    kinds = {change.model: word(ChangeKind, change.kind) for change in response.changes.models}
    rows = (
        (
            each.model,
            word(Materialization, each.materialization),
            each.target,
            kinds.get(each.model),
            each.test_count or None,
            some_of(each.parents, 4),
            each.unchecked,
            refreshes.outlook(each.refresh),
        )
        for each in response.order
    )
    return Listing(("model", "materialized", "target", "change", "tests", "after", "unchecked", "refresh"), rows)


def plan(response: ApplyProjectResponse) -> Iterator[str]:
    yield from order(response).lines()
    if response.errors and not response.order:
        return
    yield ""
    # In a new project every model is added, as the order has just said.
    if response.project.latest_version:
        yield from changed_models(response.changes).lines()
    yield from consequences(response)
    yield from target(response.target)
    yield f"{response.project.slug}: {counted(len(response.order), 'step')}; {tally(response.changes)}"


def applied(response: ApplyProjectResponse) -> Iterator[str]:
    yield from changed_models(response.changes).lines()
    yield from consequences(response)
    yield headline(response)
    yield from target(response.target)
    yield from facts(variables=variables(response.version))
    now = schedule(response.project.schedule)
    yield f"schedule: {word(ScheduleChange, response.schedule_change) or 'preserved'} ({now or 'none'})"


def target(name: str) -> list[str]:
    return [f"target: {name}"] if name else []


def headline(response: ApplyProjectResponse) -> str:
    project, number = response.project.slug, response.version.number
    if number != (current := response.project.current_version):
        kept = f"keep version {current}" if current else "have no version until you apply one"
        return f"{project}: version {number} is for this run alone; 'run' and schedules {kept}"
    if response.created:
        return f"{project}: stored version {number} ({tally(response.changes)})"
    return f"{project}: no change since version {number}"


def consequences(response: ApplyProjectResponse) -> Iterator[str]:
    own = response.project.slug
    readers = [x.model if x.project == own else f"{x.project}/{x.model}" for x in response.changes.downstream]
    if readers:
        # Other projects come first: their owners do not know yet.
        yield f"downstream: {some_of(sorted(readers, key=lambda name: '/' not in name), 30)}"
    yield from orphans(response)


def orphans(response: ApplyProjectResponse) -> Iterator[str]:
    if response.orphans:
        names = some_of([shown(table) for table in response.orphans], 30)
        yield f"note: no model builds {names} any more. To drop them: lakemill prune {response.project.slug}"


def changed_models(changes: Changes) -> Listing:
    rows = ((word(ChangeKind, each.kind), each.model, each.target, what_changed(each)) for each in changes.models)
    return Listing(("change", "model", "target", "detail"), rows)


def what_changed(change: ModelChange) -> str:
    if change.kind != CHANGE_KIND_CHANGED:
        return ""
    columns = [
        f"{each.column} {each.old_type} -> {each.new_type}"
        if each.kind == CHANGE_KIND_CHANGED
        else f"+{each.column} {each.new_type}"
        if each.kind == CHANGE_KIND_ADDED
        else f"-{each.column}"
        for each in change.columns
    ]
    return f"columns: {', '.join(columns)}" if columns else "logic" if change.affects_rows else "no effect on rows"


def tally(changes: Changes) -> str:
    kinds = [change.kind for change in changes.models]
    counts = (f"{kinds.count(kind):,} {word(ChangeKind, kind)}" for kind in sorted(set(kinds)))
    return ", ".join(counts) or "no model changed"
