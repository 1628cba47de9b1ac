"""A stand-in for dbt's package hub on a local port, and local git repositories."""

import contextlib
import functools
import http.server
import io
import json
import subprocess
import tarfile
import threading
from pathlib import Path


class Hub:
    """Serves the hub's JSON and the packages' archives from a folder."""

    def __init__(self, folder: Path, url: str) -> None:
        self.folder, self.url = folder, url
        self._packages = {}

    def publish(self, package, version, files=None, *, needs=(), dbt_versions=(), members=()):
        """`members` are further entries of the archive, each a TarInfo."""
        name, path = package.split("/")[1], f"{package}-{version}.tar.gz"
        files = {"dbt_project.yml": f"name: {name}\nversion: {version}\nconfig-version: 2\n", **(files or {})}
        for folder in (self.folder, self.folder / "api/v1"):
            (folder / package).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(self.folder / path, "w:gz") as archive:
            for inner, text in files.items():
                info = tarfile.TarInfo(f"{name}-{version}/{inner}")
                info.size = len(text.encode())
                archive.addfile(info, io.BytesIO(text.encode()))
            for member in members:
                archive.addfile(member)
        release = {"name": name, "packages": list(needs), "require_dbt_version": list(dbt_versions)}
        versions = self._packages.setdefault(package, {})
        versions[version] = release | {"downloads": {"tarball": self.url + path}}
        (self.folder / f"api/v1/{package}.json").write_text(json.dumps({"name": name, "versions": versions}))
        (self.folder / "api/v1/index.json").write_text(json.dumps(list(self._packages)))


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_args):
        pass


@contextlib.contextmanager
def running_hub(folder: Path):
    handler = functools.partial(_QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Hub(folder, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def write(folder: Path, files: dict[str, str]) -> Path:
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def commit(repository: Path, files: dict[str, str], tag: str) -> str:
    """Returns the commit, in a repository that is made if need be."""
    git = ["git", "-C", write(repository, files), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", tag], ["tag", tag]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
