"""Keeps what one plan made for the next. Keys hold content, so nothing needs to be invalidated."""

import hashlib
import threading
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

# A planned model takes about 20 KB here. The project planned last is kept whatever its size.
_REMEMBERED_FILES = 10_000
_REMEMBERED_PROJECTS = 32
_REMEMBERED_BYTES = 128 * 2**20


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()[:32]


class Memo:
    """Finds what the folder's last plans kept, and passes on to the next only what this plan uses."""

    def __init__(self, earlier: dict[Hashable, Any], environment: str) -> None:
        self._earlier, self.environment = earlier, environment
        self.kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable) -> Any:
        for each in (key, (self.environment, key)):
            if (found := self._earlier.get(each) or self.kept.get(each)) is not None:
                self.kept[each] = found
                return found
        return None

    def keep(self, key: Hashable, value: Any, *, reads_target: bool = False) -> None:
        """A value that a template made from `target` serves only plans for the same environment."""
        self.kept[(self.environment, key) if reads_target else key] = value


class _Slot(NamedTuple):
    # What a folder's last plan for production kept, and its last plan for any environment.
    production: dict[Hashable, Any]
    environment: dict[Hashable, Any]
    files: int
    size: int


class Memos:
    """Holds the memos of the folders that were planned last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_slot: dict[Hashable, _Slot] = {}

    def open(self, slot: Hashable, environment: str) -> Memo:
        last = self._by_slot.get(slot, _Slot({}, {}, 0, 0))
        other, own = (last.production, last.environment) if environment else (last.environment, last.production)
        return Memo(other | own, environment)

    def close(self, slot: Hashable, memo: Memo, files: int, size: int) -> None:
        with self._lock:
            last = self._by_slot.pop(slot, _Slot({}, {}, 0, 0))
            kept = (last.production, memo.kept) if memo.environment else (memo.kept, last.environment)
            self._by_slot[slot] = _Slot(*kept, files, size)
            while len(self._by_slot) > 1 and _is_too_much(self._by_slot.values()):
                del self._by_slot[next(iter(self._by_slot))]


def _is_too_much(slots: Collection[_Slot]) -> bool:
    files, size = sum(each.files for each in slots), sum(each.size for each in slots)
    return len(slots) > _REMEMBERED_PROJECTS or files > _REMEMBERED_FILES or size > _REMEMBERED_BYTES
