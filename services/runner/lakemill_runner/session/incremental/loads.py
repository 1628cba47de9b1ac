"""Increments by load id. The processed ids live in the lake and commit with the rows, so any runner can carry on."""

from lakemill.tables import Table, identifier
from lakemill.v1.step_pb2 import Incremental
from lakemill_runner.names import loads_table
from lakemill_runner.session.incremental.keys import Keys, column_list
from lakemill_runner.session.work import Work

_FINISHED = "temp.lakemill_finished"
_PENDING = "temp.lakemill_pending"
_CONTESTED = "temp.lakemill_contested"


class Loads:
    """Without `loads_sql` nothing says when a load is whole, so one that has gained rows is processed again."""

    def __init__(self, work: Work, config: Incremental, target: Table) -> None:
        self._work = work
        self._config = config
        self._target = target
        self._processed = loads_table(target)
        self._key = identifier(config.load_key)
        self._pending = 0

    def finished_rows(self, sql: str) -> str:
        if not self._config.loads_sql:
            return sql
        self._list_finished(f"(\n{sql}\n)")
        return Keys(_FINISHED, [self._config.load_key]).matching(self._work, f"(\n{sql}\n)")

    def start_over(self) -> None:
        """After a full build."""
        if not self._config.loads_sql:
            self._list_finished(self._target.sql)
        self._work.create_table(self._processed, self._as_processed(_FINISHED))

    def pending(self, model: str) -> Keys | None:
        self._list_finished(model)
        self._work.ensure_schema(self._processed.schema)
        self._work.run(f"CREATE TABLE IF NOT EXISTS {self._processed.sql} (load_id VARCHAR, row_count BIGINT)")
        self._pending = self._work.stage(
            _PENDING,
            f"SELECT finished.* FROM {_FINISHED} AS finished "
            f"ANTI JOIN {self._processed.sql} AS processed ON finished.{self._key}::VARCHAR IS NOT DISTINCT FROM "
            "processed.load_id AND finished.lakemill_rows <= processed.row_count",
        )
        return Keys(_PENDING, [self._config.load_key]) if self._pending else None

    def rivals(self, batch: str, sql: str) -> str | None:
        """A query of the batch's keys that the model also gives outside it, where the load to finish last would win."""
        work, key = self._work, list(self._config.unique_key)
        stored = Keys(batch, key).matching(work, self._target.sql)
        # A batch of new keys, the usual kind, is spared a second look at the model.
        if not work.stage(_CONTESTED, f"SELECT {column_list(key)} FROM ({stored})"):
            return None
        rows = Keys(_CONTESTED, key).matching(work, f"(\n{self.finished_rows(sql)}\n)")
        # A batch is made of whole partitions, or else of whole loads.
        parts = Keys(batch, list(self._config.partition_key) or [self._config.load_key])
        return f"SELECT DISTINCT {column_list(key)} FROM ({parts.others(work, f'({rows})')})"

    def mark_processed(self) -> None:
        if self._pending:
            self._work.outcome.annotated = True
            self._work.write(f"INSERT INTO {self._processed.sql} {self._as_processed(_PENDING)}")

    def _list_finished(self, rows: str) -> None:
        if self._config.loads_sql:
            loads = f"SELECT DISTINCT #1 AS {self._key}, 0 AS lakemill_rows FROM (\n{self._config.loads_sql}\n)"
        else:
            loads = f"SELECT {self._key}, count(*) AS lakemill_rows FROM {rows} GROUP BY ALL"
        self._work.stage(_FINISHED, loads)

    def _as_processed(self, loads: str) -> str:
        return f"SELECT {self._key}::VARCHAR AS load_id, lakemill_rows::BIGINT AS row_count FROM {loads}"
