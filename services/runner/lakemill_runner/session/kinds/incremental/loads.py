"""Increments by load id. The processed ids live in the lake and commit with the rows, so any runner can carry on."""

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.step_pb2 import Incremental
from lakemill_common.storage import Shape
from lakemill_runner.names import loads_table
from lakemill_runner.session.checksums import checksum
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.unit_of_work import UnitOfWork

_FINISHED = "temp.lakemill_finished"
_PENDING = "temp.lakemill_pending"
_SUPERSEDED = "temp.lakemill_superseded"
_REWRITTEN = "temp.lakemill_rewritten"
_CONTESTED = "temp.lakemill_contested"
# Between a finished load and its row in the table of processed ones.
_SAME_LOAD = "finished.lakemill_name IS NOT DISTINCT FROM processed.name"


class Loads:
    """The loads of one model: which are finished, and which of those have been processed as they are now.

    The table of processed loads has each one's id as it was stored, its name, its number of rows and a fingerprint of
    them. The name is the id without the project's folder, so a file stays the same load when the folder moves.
    """

    def __init__(self, work: UnitOfWork, config: Incremental, target: Table, shape: Shape) -> None:
        self._work = work
        self._config = config
        self._target = target
        self._processed = loads_table(target)
        self._key = identifier(config.load_key)
        self._pending = 0
        ignored = set(map(fold, (config.load_key, *config.volatile_columns)))
        compared = sorted((each for each in shape if fold(each[0]) not in ignored), key=lambda each: fold(each[0]))
        total = checksum((identifier(name), str(kind)) for name, kind in compared)
        self._fingerprint = f"{total}::VARCHAR" if config.whole_loads else "NULL::VARCHAR"

    def finished_rows(self, sql: str) -> str:
        if not self._config.loads_sql:
            return sql
        self._list_finished(f"(\n{sql}\n)")
        return Keys(_FINISHED, [self._config.load_key]).matching(self._work, f"(\n{sql}\n)")

    def start_over(self) -> None:
        """Records every load as processed, after a full build."""
        if not self._config.loads_sql:
            self._list_finished(self._target.sql)
        self._work.create_table(self._processed, self._as_processed(_FINISHED))

    def pending(self, model: str) -> Keys | None:
        """Returns the loads that are new or have changed, if there are any."""
        self._list_finished(model)
        self._complete_processed()
        as_it_was = (
            "finished.lakemill_fingerprint = processed.fingerprint"
            if self._compares_rows
            else "finished.lakemill_rows <= processed.row_count"
        )
        self._pending = self._work.stage(
            _PENDING,
            f"SELECT finished.* FROM {_FINISHED} AS finished "
            f"ANTI JOIN {self._processed.sql} AS processed ON {_SAME_LOAD} AND {as_it_was}",
        )
        return Keys(_PENDING, [self._config.load_key]) if self._pending else None

    def superseded(self) -> Keys | None:
        """Returns the ids under which the pending loads have rows in the table, if the batch has all their rows now."""
        found = self._compares_rows and self._work.stage(
            _SUPERSEDED,
            f"SELECT cast_to_type(processed.load_id, finished.{self._key}) AS {self._key} "
            f"FROM {_PENDING} AS finished JOIN {self._processed.sql} AS processed ON {_SAME_LOAD}",
        )
        return Keys(_SUPERSEDED, [self._config.load_key]) if found else None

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
            work, processed = self._work, self._processed.sql
            work.outcome.annotated = True
            work.write(f"DELETE FROM {processed} AS processed USING {_PENDING} AS finished WHERE {_SAME_LOAD}")
            work.write(f"INSERT INTO {processed} {self._as_processed(_PENDING)}")

    @property
    def _compares_rows(self) -> bool:
        """A load that `loads_sql` calls finished is taken to be final, which spares reading the old ones."""
        return self._config.whole_loads and not self._config.loads_sql

    def _list_finished(self, rows: str) -> None:
        if self._config.loads_sql:
            ids = f"SELECT DISTINCT #1 AS {self._key} FROM (\n{self._config.loads_sql}\n)"
            loads = f"SELECT *, 0 AS lakemill_rows, NULL::VARCHAR AS lakemill_fingerprint FROM ({ids})"
        else:
            loads = self._summary(rows)
        self._work.stage(_FINISHED, f"SELECT *, {self._name(f'{self._key}::VARCHAR')} AS lakemill_name FROM ({loads})")

    def _summary(self, rows: str) -> str:
        totals = f"count(*) AS lakemill_rows, {self._fingerprint} AS lakemill_fingerprint"
        return f"SELECT {self._key}, {totals} FROM {rows} GROUP BY 1"

    def _name(self, load_id: str) -> str:
        if not (folder := self._work.database.folder):
            return load_id
        prefix = literal(folder.rstrip("/") + "/")
        return f"if(starts_with({load_id}, {prefix}), substr({load_id}, length({prefix}) + 1), {load_id})"

    def _complete_processed(self) -> None:
        """Creates the table of processed loads, or gives it the names and fingerprints that it lacks."""
        work, processed = self._work, self._processed.sql
        work.ensure_schema(self._processed.schema)
        work.run(f"CREATE TABLE IF NOT EXISTS {processed} (load_id VARCHAR, row_count BIGINT)")
        if "name" not in dict(work.shape(f"FROM {processed}")):
            # An id from before a move starts with another folder, so it takes the longest name that it ends in.
            own = self._name("processed.load_id")
            moved = (
                f"SELECT arg_max(lakemill_name, length(lakemill_name)) FROM {_FINISHED} AS finished WHERE "
                f"lakemill_name <> finished.{self._key}::VARCHAR AND ends_with(processed.load_id, '/' || lakemill_name)"
            )
            name = f"coalesce(nullif({own}, load_id), ({moved}), load_id)"
            self._rewrite(f"SELECT *, {name} AS name, NULL::VARCHAR AS fingerprint FROM {processed} AS processed")
        if self._compares_rows and work.run(f"SELECT 1 FROM {processed} WHERE fingerprint IS NULL LIMIT 1"):
            self._rewrite(
                "SELECT processed.* REPLACE (coalesce(processed.fingerprint, lakemill_fingerprint, '') AS fingerprint) "
                f"FROM {processed} AS processed LEFT JOIN ({self._summary(self._target.sql)}) AS stored "
                f"ON stored.{self._key}::VARCHAR IS NOT DISTINCT FROM processed.load_id"
            )

    def _rewrite(self, processed: str) -> None:
        # Replacing a table that this transaction created deletes its file before the new rows are read from it.
        self._work.stage(_REWRITTEN, processed)
        self._work.create_table(self._processed, f"FROM {_REWRITTEN}")
        self._work.outcome.annotated = True

    def _as_processed(self, loads: str) -> str:
        return (
            f"SELECT {self._key}::VARCHAR AS load_id, lakemill_rows::BIGINT AS row_count, lakemill_name AS name, "
            f"lakemill_fingerprint AS fingerprint FROM {loads}"
        )
