"""Hashes, and what one plan keeps for the next. Keys hold content, so nothing needs to be invalidated."""

import hashlib
import threading
from collections.abc import Hashable
from typing import Any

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
    """One plan's view: it finds what the last plan of the folder kept, and passes on only what it uses."""

    def __init__(self, earlier: dict[Hashable, Any]) -> None:
        self._earlier = earlier
        self.kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable) -> Any:
        found = self._earlier.get(key)
        if found is None:
            return self.kept.get(key)
        self.kept[key] = found
        return found

    def keep(self, key: Hashable, value: Any) -> None:
        self.kept[key] = value


class Memos:
    """The memos of the folders planned last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_slot: dict[Hashable, tuple[dict[Hashable, Any], int, int]] = {}

    def open(self, slot: Hashable) -> Memo:
        return Memo(self._by_slot.get(slot, ({},))[0])

    def close(self, slot: Hashable, memo: Memo, files: int, size: int) -> None:
        with self._lock:
            self._by_slot.pop(slot, None)
            self._by_slot[slot] = (memo.kept, files, size)
            while len(self._by_slot) > 1 and self._is_full():
                del self._by_slot[next(iter(self._by_slot))]

    def _is_full(self) -> bool:
        _, files, sizes = zip(*self._by_slot.values(), strict=True)
        return len(files) > _REMEMBERED_PROJECTS or sum(files) > _REMEMBERED_FILES or sum(sizes) > _REMEMBERED_BYTES
