"""What a snapshot's table must hold, worked out row by row, and the random histories that it is tried on."""

# ruff: noqa: DTZ001, DTZ901  # A snapshot's times have no zone.

import hashlib
import itertools
import random
from dataclasses import dataclass
from datetime import datetime, timedelta

SOURCE_COLUMNS = "shop int, item varchar, price int, label varchar, updated_at timestamp"
FAR = datetime(9999, 12, 31)
_START = datetime(2020, 1, 1)


@dataclass(frozen=True)
class Snapshot:
    """One mix of settings."""

    strategy: str
    hard_deletes: str
    uses_updated_at: bool
    check_cols: tuple[str, ...] = ()
    open_end: datetime | None = None

    @property
    def name(self):
        return f"{self.strategy}_{len(self.check_cols)}_{self.hard_deletes}"

    def config(self):
        config = {"strategy": self.strategy, "unique_key": ["shop", "item"], "hard_deletes": self.hard_deletes}
        config |= {"updated_at": "updated_at"} if self.uses_updated_at else {}
        config |= {"check_cols": list(self.check_cols) or "all"} if self.strategy == "check" else {}
        return config | ({"dbt_valid_to_current": f"timestamp '{self.open_end}'"} if self.open_end else {})

    def after(self, table, source, now):
        """Returns the rows after a run at `now`, and the keys on which dbt goes wrong in that run."""
        table, hard_for_dbt = [dict(row) for row in table], set()
        given = {key_of(row): row for row in source}
        for key in {*given, *map(key_of, table)}:
            versions, new = [row for row in table if key_of(row) == key], given.get(key)
            current = next((row for row in versions if row["dbt_valid_to"] == self.open_end), None)
            is_alive = current and current.get("dbt_is_deleted") != "True"
            if None in key or (current and current["dbt_valid_from"] != current["dbt_updated_at"]):
                hard_for_dbt.add(key)
            if new and not (is_alive and self._is_same(current, new)):
                at = new["updated_at"] if self.uses_updated_at else now
                is_in_order = all(_precedes(row, at, row is current) for row in versions)
                if not is_in_order or (current and not current["dbt_valid_from"]):
                    hard_for_dbt.add(key)
                start = at if is_in_order else now
                table.append(new | self._version(_hash(*key, start), at, start, "False"))
            elif not new and is_alive and self.hard_deletes != "ignore":
                start = now
                if self.hard_deletes == "new_record":
                    table.append(current | self._version(_hash(current["dbt_scd_id"], now), now, now, "True"))
            else:
                continue
            if current:
                current["dbt_valid_to"] = start
        return table, hard_for_dbt

    def _is_same(self, current, new):
        if self.strategy == "check":
            return all(current[name] == new[name] for name in self.check_cols or new)
        return (new["updated_at"] or datetime.min) <= (current["dbt_updated_at"] or datetime.min)

    def _version(self, scd_id, at, start, is_deleted):
        meta = {"dbt_scd_id": scd_id, "dbt_updated_at": at, "dbt_valid_from": start, "dbt_valid_to": self.open_end}
        return meta | ({"dbt_is_deleted": is_deleted} if self.hard_deletes == "new_record" else {})


SNAPSHOTS = [
    Snapshot(strategy, hard_deletes, uses_updated_at, columns, FAR if (row + column) % 2 else None)
    for row, (strategy, uses_updated_at, columns) in enumerate(
        [("timestamp", True, ()), ("check", False, ()), ("check", True, ("price", "label"))]
    )
    for column, hard_deletes in enumerate(["ignore", "invalidate", "new_record"])
]


def key_of(row):
    return row["shop"], row["item"]


def sources(seed, rounds):
    """Yields the source's rows for each run. Keys go and come back, values turn NULL, and clocks stall or run back."""
    chance, rows, present = random.Random(seed), {}, {}
    for day in range(rounds):
        for shop, item in itertools.product([None, *range(9)], ["", "a", "b|c", "it's", "é", None]):
            row = rows.setdefault(
                (shop, item), {"shop": shop, "item": item} | dict.fromkeys(("price", "label", "updated_at"))
            )
            if not day or chance.random() < 0.4:
                row[chance.choice(["price", "label"])] = None
                row |= chance.choice([{"price": chance.randrange(3)}, {"label": chance.choice("xy")}, {}])
                later = _START + timedelta(days=day, seconds=chance.randrange(9))
                row["updated_at"] = chance.choice([*[later] * 7, row["updated_at"], _START, None])
            present[shop, item] = present.get((shop, item), True) ^ (chance.random() < 0.25)
        yield [dict(row) for key, row in rows.items() if present[key]]


def time_of_run(before, after):
    """The one time of the present day that a run has added to a table."""

    def clock_times(rows):
        times = (value for row in rows for value in row.values() if isinstance(value, datetime))
        return {each for each in times if 2021 < each.year < FAR.year}

    [now] = clock_times(after) - clock_times(before) or [None]
    return now


def _precedes(version, at, is_current):
    start, end = version["dbt_valid_from"], None if is_current else version["dbt_valid_to"]
    return at is not None and (not start or at > start) and (not end or at >= end)


def _hash(*parts):
    return hashlib.md5("|".join(map(_text, parts)).encode()).hexdigest()


def _text(value):
    if isinstance(value, datetime) and value.microsecond:
        return str(value).rstrip("0")
    return "" if value is None else str(value)
