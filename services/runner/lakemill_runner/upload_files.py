"""What a runner and its sessions agree on about the files of a load."""

from pathlib import Path

from lakemill.v1.lake_pb2 import LoadFile


def upload_folder(scratch: Path) -> Path:
    return scratch / "upload"


def upload_path(scratch: Path, number: int) -> Path:
    """Each file has a folder to itself, for the copies that are made of it."""
    return upload_folder(scratch) / str(number) / "sent"


def is_as_described(file: LoadFile) -> bool:
    """Whether this machine has, at the file's path, the very file that the client saw."""
    path = Path(file.path)
    try:
        return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == (file.size, file.modified_ns)
    except OSError:
        return False
