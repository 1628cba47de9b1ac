"""Gets the files of a load into a session's scratch folder."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from lakemill.errors import LakemillError, Reason
from lakemill.v1.lake_pb2 import LoadHeader, LoadRequest
from lakemill_runner.upload_files import is_as_described, upload_path

MAX_FILES = 10_000


def admit(header: LoadHeader, most_bytes: int, reads_local_files: bool) -> None:
    """Checks the limits, and completes the header. Its files keep their paths only if all can be read in place."""
    if not header.files:
        header.files.add(name=header.file_name, size=header.size)
    if len(header.files) > MAX_FILES:
        raise LakemillError(Reason.LIMIT_EXCEEDED, f"a load takes at most {MAX_FILES:,} files: append the others")
    if sum(abs(each.size) for each in header.files) > most_bytes:
        raise LakemillError(Reason.LIMIT_EXCEEDED, f"the load has over {most_bytes:,} bytes (LAKEMILL_LOAD_SIZE)")
    header.most_bytes = most_bytes
    if not (
        reads_local_files and all(is_as_described(each) and os.access(each.path, os.R_OK) for each in header.files)
    ):
        for each in header.files:
            each.ClearField("path")


def link(header: LoadHeader, scratch: Path) -> None:
    for number, file in enumerate(header.files):
        _place(scratch, number).symlink_to(file.path)


async def receive(header: LoadHeader, scratch: Path, parts: AsyncIterator[LoadRequest]) -> None:
    """The files' bytes follow one another, and the messages may cut them anywhere."""
    broken = LakemillError(Reason.BAD_FILE, "a file changed or broke off while it was sent; nothing was loaded")
    data = memoryview(b"")
    for number, file in enumerate(header.files):
        with _place(scratch, number).open("wb") as target:
            while (missing := file.size - target.tell()) > 0:
                if not data:
                    if (part := await anext(parts, None)) is None:
                        raise broken
                    data = memoryview(part.data)
                data = data[target.write(data[:missing]) :]
    if data:
        raise broken
    async for part in parts:
        if part.data:
            raise broken


def _place(scratch: Path, number: int) -> Path:
    (path := upload_path(scratch, number)).parent.mkdir(parents=True)
    return path
