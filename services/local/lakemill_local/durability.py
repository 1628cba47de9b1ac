"""Publishes a folder so that a power cut leaves either all of it or none."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def rename_durably(draft: Path, target: Path) -> None:
    # One by one, a new cluster's 1,500 files take seconds. At once, they share the disk's flushes.
    with ThreadPoolExecutor(64) as threads:
        list(threads.map(_sync, [draft, *draft.rglob("*")]))
    draft.rename(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
