"""Fetches a package's files, from an archive or a git repository, into a folder that they cannot leave."""

import io
import json
import os
import subprocess
import tarfile
import zlib
from pathlib import Path
from typing import Any

import httpx

from lakemill_cli.deps.declarations import without_secrets
from lakemill_cli.folder import MAX_BYTES, MAX_FILES
from lakemill_cli.refusal import RefusalError

_PATIENCE_SECONDS = 30


def read_json(url: str) -> Any:
    try:
        return json.loads(_download(url))
    except ValueError:
        raise RefusalError(f"{without_secrets(url)} did not answer with JSON") from None


def unpack(url: str, folder: Path) -> Path:
    """Returns the one folder that the archive holds."""
    try:
        with tarfile.open(fileobj=io.BytesIO(_download(url))) as archive:
            archive.extractall(folder, _within_limits(archive), filter=_checked)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise RefusalError(f"cannot unpack {without_secrets(url)}: {str(error).splitlines()[0]}") from None
    if len(inner := [each for each in folder.glob("*") if each.is_dir()]) != 1:
        raise RefusalError(f"{without_secrets(url)} must hold one folder, with the package in it")
    return inner[0]


def check_out(url: str, revision: str, folder: Path, project: Path) -> str:
    """Returns the commit. An address that is a relative path starts from the project."""
    folder.mkdir()
    repository = folder.with_suffix(".git")
    # A git hook that runs this command has variables set that would point git at the project's own repository.
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")}

    def git(*arguments: str) -> str:
        command = ["git", f"--git-dir={repository}", f"--work-tree={folder}", *arguments]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        if done.returncode:
            raise RefusalError(without_secrets(f"git could not fetch {revision} of {url}: {done.stderr.strip()}"))
        return done.stdout.strip()

    git("init", "--quiet")
    git("fetch", "--quiet", "--depth=1", "--", url, revision)
    git("checkout", "--quiet", "FETCH_HEAD")
    return git("rev-parse", "HEAD")


def drop_outward_links(folder: Path) -> None:
    """A package's files are sent to the server, so a link in it must not lead to a file of the user's."""
    links = [path for path in folder.rglob("*") if path.is_symlink()]
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(folder.resolve())]:
        link.unlink()


def _download(url: str) -> bytes:
    content = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_PATIENCE_SECONDS) as response:
            if not response.is_success:
                raise RefusalError(f"{without_secrets(url)} answered {response.status_code} {response.reason_phrase}")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    raise RefusalError(f"{without_secrets(url)} is larger than {MAX_BYTES >> 20} MB")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RefusalError(without_secrets(f"cannot download {url}: {error}")) from None
    return bytes(content)


def _within_limits(archive: tarfile.TarFile) -> list[tarfile.TarInfo]:
    members, size = [], 0
    for member in archive:
        members.append(member)
        size += member.size
        if len(members) > MAX_FILES or size > MAX_BYTES:
            raise tarfile.TarError(f"it holds more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MB")
    return members


def _checked(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Refuses a path that leaves the folder. Links are left out, since a later member could write through one."""
    return tarfile.data_filter(member, folder) if member.isfile() or member.isdir() else None
