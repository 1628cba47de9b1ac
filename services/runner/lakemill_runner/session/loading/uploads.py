"""Unpacks the files that a load has received, and tells their formats."""

import codecs
import hashlib
import re
import shutil
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from lakemill import file_formats
from lakemill.errors import LakemillError, Reason
from lakemill.v1 import lake_pb2 as pb
from lakemill_common.csvfile.options import bad_file, blaming
from lakemill_runner.session.loading import workbook
from lakemill_runner.upload_files import upload_path

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_SIGNATURES = {
    rb"PAR1": pb.FILE_FORMAT_PARQUET,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": pb.FILE_FORMAT_EXCEL,
    rb"\s*(\[\s*)?\{|\s*\[\s*\]": pb.FILE_FORMAT_JSON,
}
_NOTHING = re.compile(rb"\s*(\[\s*\]\s*)?")
_HEAD_BYTES, _CHUNK_BYTES = 4096, 2**20


@dataclass(frozen=True)
class Upload:
    """One file of a load, unpacked, alone in a folder. A workbook's sheet has been saved as CSV."""

    name: str
    path: Path
    format: pb.FileFormat.ValueType
    # The columns that its folders' names give, as `day=2026-03-31/` does.
    keys: dict[str, str]
    is_empty: bool
    # It covers the content and `keys`, and is computed while the load goes on.
    digest: Future[str]
    sheet: workbook.Sheet


def unpacked(header: pb.LoadHeader, scratch: Path, threads: Executor) -> list[Upload]:
    """Leaves out empty files, as Spark writes for an idle task, unless there are no others."""
    uploads, room = [], header.most_bytes
    for number, file in enumerate(header.files):
        sheet = workbook.Sheet()
        with blaming(file.name):
            path = _decompressed(upload_path(scratch, number), room)
            room -= path.stat().st_size
            file_format = header.format or _format_of(file.name, path)
            if file_format == pb.FILE_FORMAT_EXCEL:
                path, sheet = workbook.sheet_as_csv(path, header.sheet)
            elif header.sheet:
                raise bad_file("only a workbook has sheets: leave out --sheet")
        keys = _keys_in(file.name)
        is_empty = path.stat().st_size < _HEAD_BYTES and bool(_NOTHING.fullmatch(_head(path)))
        if file_format == pb.FILE_FORMAT_JSON:
            _strip_byte_order_mark(path)
        digest = threads.submit(_digest, path, keys)
        uploads.append(Upload(file.name, path, file_format, keys, is_empty, digest, sheet))
    return [each for each in uploads if not each.is_empty] or uploads[:1]


def _decompressed(path: Path, room: int) -> Path:
    head = _head(path)
    if not (codec := next((name for start, name in _CODECS.items() if head.startswith(start)), None)):
        return path
    import pyarrow  # It takes longer to import than most loads take.

    plain = path.with_name("plain")
    with pyarrow.CompressedInputStream(str(path), codec) as packed, plain.open("wb") as target:
        while target.tell() <= room:
            try:
                chunk = packed.read(_CHUNK_BYTES)
            except OSError as error:
                raise bad_file(f"the {codec} file is damaged or cut short ({error})") from error
            if not target.write(chunk):
                return plain
    raise LakemillError(
        Reason.LIMIT_EXCEEDED, "unpacked, the load is larger than LAKEMILL_LOAD_SIZE or the scratch disk allows"
    )


def _format_of(name: str, path: Path) -> pb.FileFormat.ValueType:
    """Only a name with no ending, such as that of stdin, leaves it to the content."""
    if not (ending := file_formats.ending(name)):
        head = _head(path)
        return next((each for start, each in _SIGNATURES.items() if re.match(start, head)), pb.FILE_FORMAT_CSV)
    if ending not in file_formats.BY_ENDING:
        endings = ", ".join(file_formats.BY_ENDING)
        raise bad_file(f"cannot tell the format: give --input-format, or end the name in one of {endings}")
    return file_formats.BY_ENDING[ending]


def _keys_in(name: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in PurePosixPath(name).parent.parts)
    nulls = ("NULL", "__HIVE_DEFAULT_PARTITION__")
    return {unquote(key): "" if text in nulls else unquote(text) for key, equals, text in pairs if key and equals}


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


def _strip_byte_order_mark(path: Path) -> None:
    """The path may be a link to the user's own file, so it is unlinked before it is written."""
    with path.open("rb") as marked:
        if marked.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            path.unlink()
            with path.open("wb") as plain:
                shutil.copyfileobj(marked, plain)


def _digest(path: Path, keys: dict[str, str]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(repr(sorted(keys.items())).encode())).hexdigest()
