"""Lets production copy a table that an environment has built from the same SQL and the same inputs.

An environment notes in each build record what the table was made from. Production compares that with what it would
read itself. Nothing here does any I/O, and the session checks what only the lake's history can tell.
"""

import hashlib
import secrets
from collections.abc import Iterable

from lakemill.hooks import HOOKS, statements_of
from lakemill.kinds import kind_of, materialized_as
from lakemill.step_sql import reads_hidden_columns
from lakemill.tables import Table
from lakemill.v1.hooks_pb2 import HookStatement
from lakemill.v1.reuse_pb2 import Promotion, Provenance
from lakemill.v1.session_pb2 import RunStep, StepOutcome
from lakemill.v1.step_pb2 import Snapshot, Step
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_runner.coordinator.execution.lake_view import LakeView

_IDLE_HOOKS = (HookStatement.EFFECT_NOTE, HookStatement.EFFECT_COMMENT)


def choose(request: RunStep, lake: LakeView, assignment: Assignment) -> BuildRecord | None:
    """Puts the newest of the environments' tables that fits into the request, and returns its record."""
    step = request.step
    if not (built := [record for record in assignment.promotable if record.provenance.step_hash == step.hash]):
        return None
    # A copy never takes the place of rows that earlier runs have left.
    is_whole = not kind_of(step).holds_history or request.full_refresh or not request.existing
    if assignment.run.options.force or not (is_whole and _is_repeatable(step)) or request.slice.HasField("start_time"):
        return None
    for record in built:
        made = record.provenance
        is_same = made.setup_hash == _setup_hash(step, assignment.snapshot)
        if is_same and not lake.batches_due(step, record) and all(_reads_same(x, step, lake) for x in made.inputs):
            request.promotion.CopyFrom(
                Promotion(
                    source=record.target,
                    read_snapshot=record.read_snapshot,
                    commit_snapshot=record.commit_snapshot,
                    borrowed=[each.table for each in made.inputs if not each.identity],
                    refresh=record.refresh,
                    is_from_production=made.is_from_production,
                )
            )
            return record
    return None


def note_copy(record: BuildRecord, original: BuildRecord) -> None:
    """Gives the record of a copy what only the build that computed its rows could know."""
    record.provenance.identity, record.seconds = original.provenance.identity, original.seconds
    if original.HasField("resume_time"):
        record.resume_time.CopyFrom(original.resume_time)


def keep_identity(record: BuildRecord, step: Step, lake: LakeView) -> None:
    """Carries the identity of a table that its step has left as it was over to its new record."""
    if (before := lake.records.get(Table.of(record.target))) and before.HasField("provenance"):
        record.provenance.identity = _identity(before, step, lake)


def note_provenance(
    record: BuildRecord, request: RunStep, outcome: StepOutcome, lake: LakeView, assignment: Assignment
) -> None:
    """Notes what an environment has just made a table or a view from, unless production must not rely on that."""
    step, run_plan = request.step, assignment.snapshot
    if step.sample or not _is_repeatable(step) or not _is_as_planned(record):
        return
    if kind_of(step).is_view:
        record.provenance.identity = step.hash
        return
    batches = outcome.slice.progress
    is_whole = outcome.full and batches.done == batches.total and not request.slice.HasField("start_time")
    asked = (shape.table for template in step.deferred for shape in template.shapes)
    inputs = _inputs(map(Table.of, (*step.inputs, *asked)), step, lake, run_plan.schema_prefix)
    if inputs is not None and (is_whole or not kind_of(step).holds_history):
        if is_copy := outcome.is_unaffected and request.added_columns.HasField("original"):
            inputs.append(Provenance.Input(table=request.added_columns.original))
        record.provenance.CopyFrom(
            Provenance(
                identity=secrets.token_hex(16),
                environment=assignment.run.environment,
                production_target=_in_production(Table.of(record.target), run_plan.schema_prefix).message,
                step_hash=step.hash,
                setup_hash=_setup_hash(step, run_plan),
                inputs=inputs,
                is_from_production=is_copy,
            )
        )


def _is_repeatable(step: Step) -> bool:
    """Whether the step's hash and its inputs decide its rows, wherever it runs."""
    kind = kind_of(step)
    if step.volatility or kind.foreign_language or kind.keeps_versions or len(step.outputs) != 1:
        return False
    if any(each.cause or each.path[0] == HOOKS for each in step.deferred) or reads_hidden_columns(step.sql):
        return False
    return all(each.effect in _IDLE_HOOKS or each.HasField("export") for each in statements_of(step))


def _is_as_planned(record: BuildRecord) -> bool:
    """A template that was rendered again gave SQL which the step's hash does not cover."""
    return all(reads.sql_hash == "planned" for key, reads in record.reads.items() if key.endswith("/sql"))


def _inputs(tables: Iterable[Table], step: Step, lake: LakeView, prefix: str) -> list[Provenance.Input] | None:
    """Lists what an environment's step has read, through views. It returns None if some of that has no identity."""
    found: dict[Table, Provenance.Input] = {}
    waiting = list(tables)
    for table in (each for each in waiting if each not in found):
        if table in lake.targets_of(step) or lake.history(table).doubt:
            return None
        record, is_moved = lake.records.get(table, BuildRecord()), table.schema.startswith(prefix)
        identity = _identity(record, step, lake) if is_moved else ""
        if is_moved and not identity:
            return None
        found[table] = Provenance.Input(table=_in_production(table, prefix).message, identity=identity)
        waiting += map(Table.of, record.inputs)
    return list(found.values())


def _reads_same(read: Provenance.Input, step: Step, lake: LakeView) -> bool:
    """Whether production has the table or view that the environment read, as far as its records tell."""
    table = Table.of(read.table)
    # This also keeps a later step of the transaction from writing what the copy stands on.
    if lake.history(table).doubt:
        return False
    if not read.identity:
        return not lake.wrote(table)
    if not (record := lake.records.get(table)):
        return False
    if materialized_as(record.materialization).is_view:
        return record.hash == read.identity and _is_as_planned(record)
    return _identity(record, step, lake) == read.identity


def _identity(record: BuildRecord, step: Step, lake: LakeView) -> str:
    """It is empty once anything else has written the record's table."""
    table = Table.of(record.target)
    if not record.provenance.identity or lake.wrote(table):
        return record.provenance.identity
    is_view = materialized_as(record.materialization).is_view
    is_intact = lake.owns(table) and (is_view or not lake.change_since(step, record, [record.target]))
    return record.provenance.identity if is_intact else ""


def _in_production(table: Table, prefix: str) -> Table:
    return Table(table.schema.removeprefix(prefix), table.name)


def _setup_hash(step: Step, run_plan: Snapshot) -> str:
    setup, batches = run_plan.setup, step.incremental.microbatch.SerializeToString(deterministic=True)
    facts = (sorted(setup.settings.items()), sorted(setup.extensions), step.stores_in_order, step.reads_in_order)
    return hashlib.blake2b(repr(facts).encode() + batches, digest_size=16).hexdigest()
