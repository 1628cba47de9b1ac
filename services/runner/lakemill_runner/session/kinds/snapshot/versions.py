"""Compares a snapshot's source with its current versions, and writes the difference."""

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.step_pb2 import HARD_DELETES_IGNORE, HARD_DELETES_NEW_RECORD, VERSIONING_STRATEGY_TIMESTAMP, Versioning
from lakemill_common import versioning
from lakemill_common.versioning import DELETED, NOW, PRESENT, enclosed, version_id
from lakemill_runner.faults import refusal
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.kinds.snapshot.columns import Fitted
from lakemill_runner.session.unit_of_work import UnitOfWork

# A row for each key that needs a write, and a count of the others.
_COMPARED = "temp.lakemill_compared"
# The keys that need a write, each with its source row and the time at which the change takes effect.
_CHANGES = "temp.lakemill_changes"


class Versions:
    """The versions in one snapshot's table. No key has two current ones, or two that overlap."""

    def __init__(self, work: UnitOfWork, config: Versioning, target: Table, source: Fitted) -> None:
        self._work, self._config, self._target, self._source = work, config, target, source
        names = config.columns
        self._valid_from, self._valid_to = identifier(names.valid_from), identifier(names.valid_to)
        self._keys = [f"lakemill_key_{number}" for number, _ in enumerate(config.unique_key, 1)]
        self._key_values = ", ".join(
            f"{enclosed(each)} AS {key}" for each, key in zip(config.unique_key, self._keys, strict=True)
        )
        self._time_type = source.types[fold(names.valid_from)]
        # It is NULL where versions are numbered and not timed.
        self._now = f"TRY_CAST({NOW} AS {self._time_type})"
        self._open_end = f"CAST({versioning.open_end(config)} AS {source.types[fold(names.valid_to)]})"
        or_marked = f" OR {self._valid_to} = {self._open_end}" if config.valid_to_current else ""
        self._is_current = f"({self._valid_to} IS NULL{or_marked})"
        # A table keeps the column, and its meaning, when `hard_deletes` is no longer `new_record`.
        self._flag = identifier(names.is_deleted) if fold(names.is_deleted) in source.types else ""

    def review(self) -> None:
        """Checks a table that another tool or other settings have written, since `update` trusts its keys."""
        self._unify_open_ends()
        if repeated := _repeated_keys(self._work, self._config, f"{self._target.sql} WHERE {self._is_current}"):
            raise refusal(
                f"{self._target} has several current versions of {repeated}. If `unique_key` has changed, it must "
                f"still tell the stored rows apart. Otherwise delete the extra rows, or give them a {self._valid_to}"
            )

    def update(self) -> None:
        work = self._work
        self._compare()
        if not work.value(f"SELECT count(change) FROM {_COMPARED}"):
            return
        self._stage_changes()
        [(added, closed, gone)] = work.run(
            "SELECT count(*) FILTER (lakemill_is_given), count(*) FILTER (lakemill_is_stored), "
            f"count(*) FILTER (NOT lakemill_is_given) FROM {_CHANGES}"
        )
        marks = "temp.lakemill_marks" if gone and self._config.hard_deletes == HARD_DELETES_NEW_RECORD else ""
        if marks:
            work.stage(marks, self._deletion_marks())
        if closed:
            work.write(
                f"UPDATE {self._target.sql} SET {self._valid_to} = lakemill_start "
                f"FROM {self._changed_keys('lakemill_is_stored')} WHERE {self._same_key()} AND {self._is_current}"
            )
        for rows in filter(None, (self._new_versions() if added else "", marks and f"FROM {marks}")):
            work.write(f"INSERT INTO {self._target.sql} BY NAME {rows}")
        work.outcome.rows += added + gone
        work.outcome.wrote = True
        work.note(f"keys: {added + gone - closed} new, {closed - gone} changed, {gone} deleted")

    def _compare(self) -> None:
        """Reads the source once. Counting the rows that it passes over spares a search for repeated keys."""
        work, config, source = self._work, self._config, self._source
        keyed = f"SELECT *, {self._key_values}, true AS lakemill_is_here"
        given = f"{keyed}, {versioning.updated_at(config)} AS lakemill_updated_at"
        is_deleted = f"{self._flag}::VARCHAR ILIKE {DELETED} IS TRUE" if self._flag else "false"
        stored = f"{keyed}, {is_deleted} AS lakemill_is_deleted"
        is_gone = "false" if config.hard_deletes == HARD_DELETES_IGNORE else "NOT stored.lakemill_is_deleted"
        needs_write = (
            f"CASE WHEN given.lakemill_is_here IS NULL THEN {is_gone} "
            f"ELSE stored.lakemill_is_here IS NULL OR stored.lakemill_is_deleted OR {self._differs()} END"
        )
        fields = [f"{name} := given.{name}" for name in (*map(identifier, source.columns), "lakemill_updated_at")]
        fields += [f"{key} := coalesce(given.{key}, stored.{key})" for key in self._keys]
        same_key = " AND ".join(f"given.{key} IS NOT DISTINCT FROM stored.{key}" for key in self._keys)
        work.stage(
            _COMPARED,
            f"SELECT CASE WHEN {needs_write} THEN struct_pack({', '.join(fields)}) END AS change,\n"
            "given.lakemill_is_here IS NOT NULL AS lakemill_is_given, "
            "stored.lakemill_is_here IS NOT NULL AS lakemill_is_stored, count(*) AS lakemill_rows\n"
            f"FROM ({given} FROM (\n{source.sql}\n)) AS given\n"
            f"FULL JOIN ({stored} FROM {self._target.sql} WHERE {self._is_current}) AS stored ON {same_key}\n"
            "GROUP BY 1, 2, 3",
        )
        # A current version that the join gave twice has met two source rows. New keys are few enough to group.
        new_keys = ", ".join(f"change.{key}" for key in self._keys)
        if work.value(
            f"SELECT (SELECT sum(lakemill_rows) FROM {_COMPARED} WHERE lakemill_is_stored) > "
            f"(SELECT count(*) FROM {self._target.sql} WHERE {self._is_current}) OR EXISTS (SELECT 1 "
            f"FROM {_COMPARED} WHERE NOT lakemill_is_stored GROUP BY {new_keys} HAVING sum(lakemill_rows) > 1)"
        ):
            raise _not_unique(config, _repeated_keys(work, config, f"(\n{source.sql}\n)"))

    def _differs(self) -> str:
        config = self._config
        if config.strategy == VERSIONING_STRATEGY_TIMESTAMP:
            # A version that came late starts after its `updated_at`, so `dbt_valid_from` could hide the next.
            new, old = (
                f"given.lakemill_updated_at::{self._time_type}",
                f"stored.{identifier(config.columns.updated_at)}",
            )
            return f"coalesce({new} > {old}, {new} IS NOT NULL)"
        checked = config.check_cols or self._source.columns
        # As in dbt, each key gets a version from which on a new column's value is known, be it NULL.
        if not set(map(fold, checked)).isdisjoint(map(fold, self._source.added)):
            return "true"
        # The join has compared the key, and each further column makes its hash table larger.
        others = [identifier(name) for name in checked if fold(name) not in map(fold, config.unique_key)]
        return " OR ".join(f"given.{name} IS DISTINCT FROM stored.{name}" for name in others) or "false"

    def _stage_changes(self) -> None:
        """A change takes effect at its `updated_at`, unless that lies within the key's history: then it does so now."""
        changed = f"(SELECT change.*, lakemill_is_given, lakemill_is_stored FROM {_COMPARED} WHERE change IS NOT NULL)"
        keys, rows = Keys(changed, self._keys), f"(SELECT *, {self._key_values} FROM {self._target.sql})"
        past = (
            f"SELECT {column_list(self._keys)}, max({self._valid_from}) AS lakemill_last_start, "
            f"max({self._valid_to}) FILTER (NOT {self._is_current})::{self._time_type} AS lakemill_last_end "
            f"FROM ({keys.matching(self._work, rows)}) GROUP BY ALL"
        )
        at = f"lakemill_updated_at::{self._time_type}"
        is_in_order = (
            f"lakemill_is_given AND (lakemill_last_start IS NULL OR {at} > lakemill_last_start) "
            f"AND (lakemill_last_end IS NULL OR {at} >= lakemill_last_end) "
            f"AND ({at} IS NOT NULL OR NOT lakemill_is_stored)"
        )
        undated = "error('a row has changed, but its `updated_at` is NULL, so nothing says when')"
        latest = f"coalesce(greatest({self._now}, lakemill_last_start, lakemill_last_end), {undated})"
        self._work.stage(
            _CHANGES,
            f"SELECT keyed.*, if({is_in_order}, {at}, {latest}) AS lakemill_start, "
            f"if({is_in_order}, {version_id([*self._qualified_keys(), 'lakemill_updated_at'])}, "
            f"{version_id([*self._qualified_keys(), NOW])}) AS lakemill_id\n"
            f"FROM {changed} AS keyed LEFT JOIN ({past}) AS past ON {keys.pairs(self._work, 'past')}",
        )

    def _qualified_keys(self) -> list[str]:
        return [f"keyed.{key}" for key in self._keys]

    def _new_versions(self) -> str:
        names = self._config.columns
        flag = f", {PRESENT} AS {self._flag}" if self._flag else ""
        return (
            f"SELECT {column_list(self._source.columns)}, lakemill_id AS {identifier(names.scd_id)}, "
            f"lakemill_updated_at AS {identifier(names.updated_at)}, lakemill_start AS {self._valid_from}, "
            f"{self._open_end} AS {self._valid_to}{flag} FROM {_CHANGES} WHERE lakemill_is_given"
        )

    def _deletion_marks(self) -> str:
        """Returns a query of the versions that say that a key is gone. Each repeats the key's last values."""
        names = self._config.columns
        scd_id = identifier(names.scd_id)
        return (
            f"SELECT stored.* REPLACE ({version_id([scd_id, NOW])} AS {scd_id}, {DELETED} AS {self._flag}, "
            f"lakemill_start AS {identifier(names.updated_at)}, lakemill_start AS {self._valid_from})\n"
            f"FROM {self._target.sql} AS stored JOIN {self._changed_keys('NOT lakemill_is_given')} "
            f"ON {self._same_key()} WHERE {self._is_current}"
        )

    def _changed_keys(self, condition: str) -> str:
        """It has none of the source's columns, so a name in a key's expression can mean only the table's."""
        return f"(SELECT {column_list(self._keys)}, lakemill_start FROM {_CHANGES} WHERE {condition}) AS keyed"

    def _same_key(self) -> str:
        return Keys(_CHANGES, self._keys).pairs_with(self._work, map(enclosed, self._config.unique_key))

    def _unify_open_ends(self) -> None:
        """Gives every current version today's `dbt_valid_to_current`. An earlier one would pass for its end."""
        table, end = self._target.sql, self._valid_to
        # A true end lies in the past, but for a skewed clock, or is the start of a version.
        far = f"TRY_CAST({NOW} + INTERVAL 1 YEAR AS {self._time_type})"
        far_starts = f"SELECT {self._valid_from} FROM {table} WHERE {self._valid_from} > {far}"
        earlier = self._work.run(
            f"SELECT DISTINCT {end}::VARCHAR FROM {table} WHERE {end} IS DISTINCT FROM {self._open_end} "
            f"AND ({end} IS NULL OR {end} > {far} AND {end} NOT IN ({far_starts}))"
        )
        for (text,) in earlier:
            is_earlier = f"{end} IS NULL" if text is None else f"{end} = {literal(text)}"
            rows = self._work.write(f"UPDATE {table} SET {end} = {self._open_end} WHERE {is_earlier}")
            self._work.outcome.wrote = True
            self._work.note(f"{rows} current versions had the {end} {text or 'NULL'}, and now have today's")


def require_unique_source(work: UnitOfWork, config: Versioning, rows: str) -> None:
    if repeated := _repeated_keys(work, config, rows):
        raise _not_unique(config, repeated)


def _repeated_keys(work: UnitOfWork, config: Versioning, rows: str) -> str:
    """Names a few of the keys that several rows have. `rows` can follow FROM."""
    key = ", ".join(map(enclosed, config.unique_key))
    pairs = ", ".join(f"{literal(each)}, #{number}" for number, each in enumerate(config.unique_key, 1))
    repeated = f"SELECT {key} FROM {rows} GROUP BY ALL HAVING count(*) > 1 LIMIT 5"
    return ", ".join(text for (text,) in work.run(f"SELECT json_object({pairs}) FROM ({repeated})"))


def _not_unique(config: Versioning, repeated: str) -> Exception:
    key = ", ".join(config.unique_key)
    return refusal(
        f"unique_key ({key}) is not unique: several rows have {repeated or 'one key'}. Add a column to the key, or "
        f"keep one row for each, as with `qualify row_number() over (partition by {key} order by … desc) = 1`"
    )
