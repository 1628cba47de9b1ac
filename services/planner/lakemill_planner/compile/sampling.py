"""A sampled environment reads only a window of time from each input that has an `event_time`."""

import json
import re
from collections.abc import Collection, Iterable

from lakemill.kinds import kind_of
from lakemill.tables import Table, identifier
from lakemill.v1.batches_pb2 import TimeWindow
from lakemill.v1.manifest_pb2 import SOURCE_KIND_TABLE, Model
from lakemill_common.batching import moment
from lakemill_common.column_rules import event_time_column
from lakemill_planner.compile.lineage import Lineage

# dbt pastes the setting into its filter, so some projects write a cast there. Other SQL would escape its vetting.
_CAST = re.compile(r"cast\(\w+ as \w+\)|\w+::\w+", re.ASCII | re.IGNORECASE)


def conditions(models: Iterable[Model], window: TimeWindow) -> dict[Table, str]:
    """Returns, for each table of the lake that has an event time, the condition that a row lies in the window."""
    columns: dict[Table, str] = {}
    for model in models:
        sources = (ref for ref in model.source_refs if ref.event_time and ref.kind == SOURCE_KIND_TABLE)
        columns |= {Table.of(ref.table): ref.event_time for ref in sources}
        if kind_of(model.step).owns_tables and len(model.step.outputs) == 1 and (column := _event_time(model)):
            columns[Table.of(model.step.outputs[0].target)] = column
    return {table: _condition(column, window) for table, column in columns.items()}


def views_between(lineage: Lineage, moved: Collection[int], timed: Collection[Table]) -> set[int]:
    """Returns the views through which the moved models would read all of a table that has an event time."""
    steps, hiding = [model.step for model in lineage.models], set[int]()
    for index, step in enumerate(steps):
        has_no_rows = kind_of(step).is_inlined or (
            kind_of(step).is_view and Table.of(step.outputs[0].target) not in timed
        )
        if has_no_rows and (hiding & {*lineage.after[index]} or any(Table.of(x) in timed for x in step.inputs)):
            hiding.add(index)
    found = [parent for index in moved for parent in lineage.after[index] if parent in hiding]
    for index in found:
        found += (parent for parent in lineage.after[index] if parent in hiding and parent not in found)
    return set(found) - lineage.ephemeral


def _event_time(model: Model) -> str:
    named: str = json.loads(model.config_json or "{}").get("event_time") or ""
    return named or event_time_column(model.step, [(column.name, column.type) for column in model.columns])


def _condition(event_time: str, window: TimeWindow) -> str:
    """The bounds are bare literals, which take the column's own type and so let the lake skip files."""
    column = event_time if _CAST.fullmatch(event_time) else identifier(event_time)
    end = f" AND {column} < '{moment(window.end_time)}'" if window.HasField("end_time") else ""
    return f"{column} >= '{moment(window.start_time)}'{end}"
