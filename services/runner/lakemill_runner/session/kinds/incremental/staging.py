"""The staged batch on its way into the table."""

from collections.abc import Iterable, Sequence

from lakemill.tables import Table, fold, identifier
from lakemill_runner.session.ducklake.adopted_files import WrittenRows
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, Window
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.kinds.incremental.slices import TimeRange
from lakemill_runner.session.unit_of_work import UnitOfWork

_GONE = "temp.lakemill_gone"


class Staging:
    """A batch in a temporary table, where it is checked and trimmed before it is written."""

    def __init__(self, work: UnitOfWork, target: Table, batch: Batch) -> None:
        self._work = work
        self._target = target.sql
        self._replaces: list[Keys | TimeRange] = list(batch.replaces)
        self._rows = self._stage(batch.sql)

    def add(self, rows: str) -> None:
        self._rows += self._work.write(f"INSERT INTO {BATCH} {rows}")

    def replace(self, stored: Keys | TimeRange) -> None:
        """Has these stored rows deleted too."""
        self._replaces.append(stored)

    def keep_stored_values(self, kept: Sequence[str], keys: Keys) -> None:
        """Gives each row that is already stored its stored values in these columns."""
        staged = {fold(name) for name, _ in self._work.shape(f"FROM {BATCH}")}
        for name, kind in self._work.shape(f"FROM {self._target}"):
            if fold(name) not in staged:
                self._work.run(f"ALTER TABLE {BATCH} ADD COLUMN {identifier(name)} {kind}")
        values = ", ".join(f"{name} = stored.{name}" for name in map(identifier, kept))
        same_key = keys.pairs(self._work, "stored")
        self._work.write(f"UPDATE {BATCH} AS keyed SET {values} FROM {self._target} AS stored WHERE {same_key}")

    def replace_loads(self, loads: Keys, key: list[str]) -> None:
        """Has the stored rows of these loads deleted. With a key, the rows that the batch has are left to that key."""
        if key:
            gone = Keys(BATCH, key).others(self._work, f"({loads.matching(self._work, self._target)})")
            self._work.stage(_GONE, f"SELECT {column_list(key)} FROM ({gone})")
        self._replaces.append(Keys(_GONE, key) if key else loads)

    def leave_out_stored_rows(self, window: Window, ignored: Iterable[str]) -> None:
        """Ties, the lookback and changed loads bring rows again. Leaving them alone spares their files."""
        same = " AND ".join(f"keyed.{text} IS NOT DISTINCT FROM stored.{text}" for text in self._as_text(ignored))
        self._leave_out(window(self._target), same)

    def equals_what_it_replaces(self) -> bool:
        """It is enough to compare the first set of keys: a row that moved differs from its old partition's."""
        if not self._replaces:
            return not self._rows
        stored = self._replaces[0].matching(self._work, self._target)
        # Counting reads only the keys, and settles most cases.
        if self._work.value(f"SELECT count(*) FROM ({stored})") != self._rows:
            return False
        texts = ", ".join(self._as_text())
        return not self._work.run(f"SELECT {texts} FROM {BATCH} EXCEPT ALL SELECT {texts} FROM ({stored}) LIMIT 1")

    def write(self) -> None:
        work = self._work
        # An empty batch has no keys to delete by.
        due = (each for each in self._replaces if self._rows or not (isinstance(each, Keys) and each.table == BATCH))
        deleted = sum(each.delete_from(work, self._target) for each in due)
        work.outcome.rows += self._insert() if self._rows else 0
        work.outcome.wrote |= bool(self._rows or deleted)

    def _stage(self, rows: str) -> int:
        return self._work.stage(BATCH, rows)

    def _leave_out(self, stored: str, same: str) -> None:
        self._rows -= self._work.write(f"DELETE FROM {BATCH} AS keyed USING ({stored}) AS stored WHERE {same}")

    def _insert(self) -> int:
        return self._work.write(f"INSERT INTO {self._target} BY NAME FROM {BATCH}")

    def _as_text(self, ignored: Iterable[str] = ()) -> list[str]:
        # Equal values are not always the same value: 30 days equals 1 month, and -0.0 equals 0.0.
        left_out, shape = set(map(fold, ignored)), self._work.shape(f"FROM {BATCH}")
        return [f"{identifier(name)}::VARCHAR" for name, _ in shape if fold(name) not in left_out]


class FileStaging(Staging):
    """A batch in the files of another engine. DuckDB says which rows belong to it, and that engine writes them."""

    def __init__(self, work: UnitOfWork, target: Table, batch: Batch, model: WrittenRows) -> None:
        self._table, self._model, self._first_rows = target, model, batch.sql
        super().__init__(work, target, batch)

    def add(self, rows: str) -> None:
        self._first_rows = f"({self._first_rows}\n) UNION ALL ({rows}\n)"
        self._rows = self._stage(self._first_rows)

    def keep_stored_values(self, kept: Sequence[str], keys: Keys) -> None:
        stored = f"(FROM {self._target} WHERE rowid IN (\n{keys.within}\n))" if keys.within else self._target
        self._take(self._model.engine.keep_stored_values(self._files, stored, keys.columns, kept))

    def _stage(self, rows: str) -> int:
        return self._take(self._model.engine.pick(self._model, rows))

    def _leave_out(self, stored: str, same: str) -> None:
        others = f"SELECT keyed.* FROM ({self._files.sql}) AS keyed ANTI JOIN ({stored}) AS stored ON {same}"
        self._rows = self._take(self._model.engine.pick(self._files, others))

    def _insert(self) -> int:
        return self._work.adopt(self._table, self._files)

    def _take(self, files: WrittenRows) -> int:
        self._files = files
        return self._work.stage_as_view(BATCH, files.sql)


def staging_of(work: UnitOfWork, target: Table, batch: Batch) -> Staging:
    written = work.written_behind(batch.sql)
    return FileStaging(work, target, batch, written) if written else Staging(work, target, batch)
