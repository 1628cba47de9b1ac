"""Says which table a model's `renamed_from` means. Plans and runs ask alike."""

from collections.abc import Iterable

from lakemill.kinds import kind_of
from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Output, Step
from lakemill.v1.workers_pb2 import BuildRecord

# The code of the error by which a plan asks for `renamed_from`.
LIKELY_RENAME = "likely_rename"


def with_new_names(stored: Iterable[tuple[str, str]], output: Output) -> tuple[tuple[str, str], ...]:
    """Returns a table's columns as they will be once its model's have been renamed."""
    new_names = {fold(column.renamed_from): column.name for column in output.columns}
    return tuple({new_names.get(fold(name), name): kind for name, kind in stored}.items())


def names_of(steps: Iterable[Step]) -> list[BuildRecord]:
    """Returns as much of the records that these steps would leave as `predecessor` looks at."""
    owning = (step for step in steps if kind_of(step).owns_tables)
    return [BuildRecord(target=output.target, model=step.model) for step in owning for output in step.outputs]


def predecessor(output: Output, built: Iterable[BuildRecord]) -> BuildRecord | None:
    """Finds the record by its table's name or its model's. If several match, the nearest and then the newest wins."""
    if not output.HasField("renamed_from"):
        return None
    old, target = output.renamed_from, Table.of(output.target)
    matches = (
        record
        for record in built
        if fold(old.name) in (fold(record.target.name), fold(record.model))
        and fold(old.schema) in ("", fold(record.target.schema))
        and Table.of(record.target) != target
    )

    def closeness(record: BuildRecord) -> tuple[bool, bool, int]:
        in_same_schema = fold(record.target.schema) == fold(target.schema)
        return in_same_schema, fold(record.target.name) == fold(old.name), record.write_snapshot

    return max(matches, key=closeness, default=None)
