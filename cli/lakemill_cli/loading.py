"""This module finds the files of a load, and sends them."""

import contextlib
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from lakemill import file_formats
from lakemill.v1 import lake_pb2 as pb
from lakemill_cli.connection import Connection
from lakemill_cli.refusal import RefusalError

STDIN = "-"
_CHUNK_BYTES = 2**20
# Hidden files, the markers and checksums of Spark, and the lock files of Excel.
_NO_DATA = (".", "_", "~$")


def load(
    connection: Connection, paths: Sequence[str], header: pb.LoadHeader, note: Callable[[str], None]
) -> pb.LoadResponse:
    """Loads files, folders, globs, pipes and stdin in one commit. `header` says where to, and how to read them."""
    with tempfile.TemporaryDirectory() as spool:
        listed = {each.resolve(): each for path in paths for each in _expanded(path, bool(header.format), note)}
        if not header.table.name and not all(map(_is_database, listed.values())):
            raise RefusalError("say where the rows go, with --table SCHEMA.TABLE")
        # A file that is named by itself gets no columns from the folders that it happens to lie in.
        is_alone = list(listed.values()) == list(map(Path, paths)) and len(listed) == 1
        contents = []
        for number, path in enumerate(listed.values()):
            with _opened(path) as file:
                if is_stream := str(path) == STDIN or not path.is_file():
                    with (copy := Path(spool, str(number))).open("wb") as target:
                        shutil.copyfileobj(file, target)
            contents.append(content := copy if is_stream else path)
            name, state = "stdin" if str(path) == STDIN else path.name if is_alone else path.as_posix(), content.stat()
            # DuckDB would not open a database that its owner has open, but it opens a copy.
            where = "" if _is_database(path) else _as_text(str(content.resolve()))
            header.files.add(name=_as_text(name), size=state.st_size, path=where, modified_ns=state.st_mtime_ns)
        return connection.lake.Load(_parts(header, contents))


def _expanded(given: str, has_format: bool, note: Callable[[str], None]) -> Iterator[Path]:
    if given == STDIN or os.path.lexists(path := os.path.expanduser(given)):  # noqa: PTH111 (a pattern is no Path)
        matches = [Path(given if given == STDIN else path)]
    elif not (matches := sorted(map(Path, glob.glob(path, recursive=True)))):  # noqa: PTH207 (it may be absolute)
        raise RefusalError(f"{given}: no such file or folder, and no file matches it")
    for match in matches:
        yield from _files_in(match, has_format, note) if match.is_dir() else [match]


def _files_in(folder: Path, has_format: bool, note: Callable[[str], None]) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    found, others = list[Path](), list[Path]()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = sorted(name for name in folders if "=" in name or not name.startswith(_NO_DATA))
        for name in sorted(name for name in names if not name.startswith(_NO_DATA)):
            is_data = has_format or file_formats.ending(name) in file_formats.BY_ENDING
            (found if is_data else others).append(Path(parent, name))
    if not found:
        raise RefusalError(f"{folder} has no file to load" + ": --input-format takes files of any name" * bool(others))
    if others:
        more = f" and {len(others) - 1} more" * (len(others) > 1)
        note(f"warning: passed over {others[0]}{more}, for an ending that names no format")
    return found


def _is_database(path: Path) -> bool:
    return file_formats.BY_ENDING.get(file_formats.ending(path.name)) == pb.FILE_FORMAT_DUCKDB


def _opened(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    return contextlib.nullcontext(sys.stdin.buffer) if str(path) == STDIN else path.open("rb")


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, but a message's text must."""
    return os.fsencode(name).decode(errors="replace")


def _parts(header: pb.LoadHeader, contents: list[Path]) -> Iterator[pb.LoadRequest]:
    yield pb.LoadRequest(header=header)
    for path in contents:
        # The runner sees that a file which has gone is missing from the stream, and says so.
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield pb.LoadRequest(data=chunk)
