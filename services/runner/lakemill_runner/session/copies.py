"""Copies tables between production and its environments, in the transaction of the step that they are for."""

from lakemill.tables import Table
from lakemill.v1.reuse_pb2 import Promotion
from lakemill.v1.session_pb2 import LakeObject
from lakemill_runner.names import loads_table
from lakemill_runner.session.ducklake import WritableLake, at_snapshot, linking, past
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.unit_of_work import in_order

# Below this, writing the rows is as quick as looking at the files.
_LINKED_BYTES = 2**20


def start_from_production(run: StepRun) -> bool:
    """Puts production's tables in the place of the step's outputs, if it is to. Says whether it did."""
    work, request = run.work, run.request
    if not request.starting_copies or request.slice.HasField("progress"):
        return False
    for each in request.starting_copies:
        source, target = Table.of(each.source), Table.of(each.target)
        _copy(run, source, work.lake.current_snapshot(), target, each.condition)
        work.note(f"started from the history in {source}")
    del request.existing[:]
    request.existing.extend(LakeObject(schema=x.target.schema, name=x.target.name) for x in request.starting_copies)
    return True


def promote(run: StepRun) -> bool:
    """Copies what an environment has built, if that is still what the step would compute. Says whether it did."""
    promotion, outcome = run.request.promotion, run.work.outcome
    outcome.promoted = run.request.HasField("promotion") and _still_holds(run.work.lake, promotion)
    if outcome.promoted and not promotion.is_from_production:
        replace_by(run, Table.of(promotion.source), promotion.commit_snapshot)
    return outcome.promoted


def replace_by(run: StepRun, source: Table, snapshot: int) -> None:
    """Gives the step's one table all the rows that another had at a snapshot."""
    [target] = run.targets
    run.work.outcome.rows, run.work.outcome.full = _copy(run, source, snapshot, target), True


def _still_holds(lake: WritableLake, promotion: Promotion) -> bool:
    """The source is read as it was committed, so it may have been replaced or dropped since, as `ci` drops it."""
    source, borrowed = Table.of(promotion.source), set(map(Table.of, promotion.borrowed))
    read, committed = promotion.read_snapshot, promotion.commit_snapshot
    if not past.are_untouched(lake, borrowed, read, committed):
        return False
    built = lake.find([source], committed).get(source)
    return built is not None and past.is_as_committed(lake, built, read, committed)


def _copy(run: StepRun, source: Table, snapshot: int, target: Table, condition: str = "") -> int:
    """Returns the number of rows. The load ids that the source has processed go with it."""
    work, lake = run.work, run.work.lake
    found = lake.find([source, loads_table(source)], snapshot)
    rows, existing = f"FROM {at_snapshot(source, snapshot)}", run.targets[target]
    # Linked files would belong to no partition. The lake keeps no size for a table that has been dropped.
    may_link = not (condition or work.layouts.get(target)) and not 0 < found[source].bytes < _LINKED_BYTES
    if may_link and (links := linking.link_files(lake, found[source], snapshot, target)):
        work.create_table(target, f"{rows} LIMIT 0", existing)
        for path in links:
            work.run(linking.register_sql(target, path))
        count = int(work.value(f"SELECT count(*) FROM {target.sql}"))
    else:
        rows += f" WHERE {condition}" if condition else ""
        if run.step.stores_in_order:
            work.database.set(preserve_insertion_order="true")
        count = work.create_table(target, in_order(rows) if run.step.stores_in_order else rows, existing)
    if loads_table(source) in found:
        work.create_table(loads_table(target), f"FROM {at_snapshot(loads_table(source), snapshot)}")
    elif run.step.incremental.load_key:
        work.run(f"DROP TABLE IF EXISTS {loads_table(target).sql}")
    work.note_columns(work.columns_of(target))
    work.outcome.wrote = True
    return count
