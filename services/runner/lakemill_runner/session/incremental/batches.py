"""Which rows of the model make the batch, and which stored rows give way to them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.step_pb2 import STRATEGY_APPEND, STRATEGY_INSERT_OVERWRITE, Incremental
from lakemill_common.storage import exact_cast
from lakemill_runner.faults import refusal
from lakemill_runner.session.incremental.keys import Keys, column_list
from lakemill_runner.session.incremental.loads import Loads
from lakemill_runner.session.work import Work

BATCH = "temp.lakemill_batch"
_KEYS = "temp.lakemill_keys"

# Narrows anything that can follow FROM to a query of some of its rows.
Window = Callable[[str], str]


@dataclass(frozen=True)
class Batch:
    sql: str
    replaces: list[Keys]
    # No stored row outside it can equal a row of the batch.
    window: Window | None = None
    # The loads that have changed. A stored row of theirs that the batch does not bring again is gone.
    superseded: Keys | None = None


def choose_batch(work: Work, config: Incremental, target: Table, sql: str, loads: Loads | None) -> Batch | None:
    """None when there is nothing to do."""
    model, key = f"(\n{sql}\n)", list(config.unique_key)
    if config.delta_keys_sql:
        keys = _changed_keys(work, config, target)
        return Batch(keys.matching(work, model), [keys])
    window = _watermark_window(work, config, target) if config.watermark else None
    superseded = None
    if loads:
        if not (pending := loads.pending(model)):
            return None
        new_rows = pending.matching(work, model)
        if superseded := loads.superseded():
            window = functools.partial(superseded.matching, work)
    else:
        new_rows = window(model) if window else sql
    if config.strategy == STRATEGY_APPEND:
        # Replacing by load id makes it harmless to process a load again.
        return Batch(new_rows, [Keys(BATCH, [config.load_key])] if loads else [], superseded=superseded)
    if config.strategy != STRATEGY_INSERT_OVERWRITE:
        return Batch(new_rows, [Keys(BATCH, key)], window, superseded)
    # A row that moved to another partition must not stay in its old one.
    replaces = [Keys(BATCH, list(config.partition_key)), *([Keys(BATCH, key)] if key else [])]
    if not (window or loads):
        return Batch(new_rows, replaces)
    partitions = _stage_keys(work, list(config.partition_key), f"(\n{new_rows}\n)")
    rows = partitions.matching(work, f"({loads.finished_rows(sql)})" if loads else model)
    return Batch(rows, replaces, superseded=superseded)


def _watermark_window(work: Work, config: Incremental, target: Table) -> Window | None:
    column = identifier(config.watermark)
    [(_, kind)] = work.shape(f"SELECT {column} FROM {target.sql}")
    # An unsigned maximum could not go below zero.
    newest = f"max({column})" + (
        "::HUGEINT" if kind.id.startswith("u") and kind.id.endswith(("int", "integer")) else ""
    )
    bound = f"{newest} - {config.lookback}" if config.lookback else f"max({column})"
    [(value, bound_type)] = work.run(f"SELECT ({bound})::VARCHAR, typeof({bound}) FROM {target.sql}")
    if value is None:
        return None
    # A literal, and UNION ALL in place of OR: either of the others makes the lake read every file of the source.
    return lambda rows: (
        f"SELECT * FROM {rows} WHERE {column} >= CAST({literal(value)} AS {bound_type})\n"
        f"UNION ALL SELECT * FROM {rows} WHERE {column} IS NULL"
    )


def _changed_keys(work: Work, config: Incremental, target: Table) -> Keys:
    key, given = list(config.unique_key), work.shape(config.delta_keys_sql)
    if len(given) != len(key):
        raise refusal(f"delta_keys_sql gives {len(given)} columns, but unique_key has {len(key)}: give one for each")
    types = {fold(name): kind for name, kind in work.shape(f"FROM {target.sql}")}
    values = (
        f"{exact_cast(f'#{position}', kind, types[fold(name)], name)} AS {identifier(name)}"
        for position, (name, (_, kind)) in enumerate(zip(key, given, strict=True), 1)
    )
    return _stage_keys(work, key, f"(SELECT {', '.join(values)} FROM (\n{config.delta_keys_sql}\n))")


def _stage_keys(work: Work, columns: list[str], rows: str) -> Keys:
    work.stage(_KEYS, f"SELECT DISTINCT {column_list(columns)} FROM {rows}")
    return Keys(_KEYS, columns)
