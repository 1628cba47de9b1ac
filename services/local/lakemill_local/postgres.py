"""A private Postgres server, from the system's programs, on a Unix socket only."""

import glob
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from lakemill_common import settings
from lakemill_common.settings import SettingsError
from lakemill_local.accounts import Account
from lakemill_local.durability import rename_durably

USER = "lakemill"
# Only names the socket file. It is spelled out in URLs so that a client's $PGPORT cannot change it.
_PORT = 5432
# Debian, Red Hat, Homebrew, Postgres.app, MacPorts and EDB's installer keep the server's programs off the PATH.
_INSTALLS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "/opt/local/lib/postgresql*/bin",
    "/Library/PostgreSQL/*/bin",
)
_HOW_TO_INSTALL = (
    "install it with 'sudo apt-get install postgresql{debian}', 'brew install postgresql@{brew}' or "
    "'conda install -c conda-forge postgresql{conda}', or name its bin folder in LAKEMILL_POSTGRES_BIN"
)
_SETTINGS = {
    "listen_addresses": "",
    "port": _PORT,
    "max_connections": 200,
    # It holds only metadata, and an idle stack should be small.
    "shared_buffers": "32MB",
    "max_wal_size": "256MB",
    # Compiling a query costs more than any of DuckLake's or the catalog's take.
    "jit": "off",
    "max_logical_replication_workers": 0,
    "log_checkpoints": "off",
    # A failed statement may hold a user's data.
    "log_min_error_statement": "panic",
}


@dataclass(frozen=True)
class Postgres:
    """Both folders must be private: whoever reaches the socket is trusted."""

    folder: Path
    socket_folder: Path
    databases: tuple[str, ...] = ()
    # By database, a statement to run before the server starts, if the folder is not where it was last time.
    after_move: Mapping[str, str] = field(default_factory=dict)

    def url(self, database: str) -> str:
        return f"postgresql://{USER}@/{database}?host={self.socket_folder}&port={_PORT}"

    def is_ready(self) -> bool:
        """Reads the status line that `pg_ctl --wait` reads."""
        try:
            return self._pid_file.read_text().split("\n")[7].strip() == "ready"
        except (FileNotFoundError, IndexError):
            return False

    def clear_locks(self) -> None:
        """Only for a caller who knows that the last server is dead.

        Postgres would take any process that has since got the same id, or a zombie, for that server. It still
        refuses to start while an old backend is attached to its shared memory.
        """
        self._pid_file.unlink(missing_ok=True)
        (self.socket_folder / f".s.PGSQL.{_PORT}.lock").unlink(missing_ok=True)

    def serve(self) -> NoReturn:
        """Replaces this process with the server, after creating the cluster if there is none. SIGINT stops it."""
        account, programs = Account.for_postgres(), self.programs()
        cluster, sockets = account.hand_over(self.folder / "cluster"), account.hand_over(self.socket_folder)
        location = self.folder / "location"
        if not self._data.exists():
            location.write_bytes(bytes(self.folder))
            self._create(account, programs, cluster)
        elif not location.exists() or location.read_bytes() != bytes(self.folder):
            for database, statement in self.after_move.items():
                account.run([*_single_user(programs, cluster / "data"), "-j", database], statement)
            location.write_bytes(bytes(self.folder))
        options = {**_SETTINGS, "unix_socket_directories": sockets}
        flags = [f"--{name}={value}" for name, value in options.items()]
        account.become([str(programs / "postgres"), "-D", str(cluster / "data"), *flags])

    @property
    def _data(self) -> Path:
        return self.folder / "cluster" / "data"

    @property
    def _pid_file(self) -> Path:
        return self._data / "postmaster.pid"

    def _create(self, account: Account, programs: Path, cluster: Path) -> None:
        """Built aside and then renamed, so that an interrupted first start leaves no half of a cluster."""
        draft, its_draft = self._data.with_name("draft"), str(cluster / "draft")
        shutil.rmtree(draft, ignore_errors=True)
        options = ["--no-sync", "--auth=trust", f"--username={USER}", "--encoding=UTF8", "--locale=C"]
        account.run([str(programs / "initdb"), "-D", its_draft, *options])
        if self.databases:
            statements = "".join(f"CREATE DATABASE {name}\n" for name in self.databases)
            account.run([*_single_user(programs, cluster / "draft"), "-F", "postgres"], statements)
        rename_durably(draft, self._data)

    def programs(self) -> Path:
        """The first install that can open the cluster: its files belong to one major version."""
        version_file = self._data / "PG_VERSION"
        wanted = version_file.read_text().strip() if version_file.exists() else ""
        for folder in _installs():
            if (folder / "initdb").exists() and (folder / "postgres").exists() and wanted in ("", _major(folder)):
                return folder
        if not wanted:
            raise SettingsError("Postgres is not installed: " + _HOW_TO_INSTALL.format(debian="", brew=17, conda=""))
        how = _HOW_TO_INSTALL.format(debian=f"-{wanted}", brew=wanted, conda=f"={wanted}")
        raise SettingsError(f"{self._data} needs Postgres {wanted}, which is not installed: {how}")


def _single_user(programs: Path, data: Path) -> list[str]:
    """The command that runs statements from its input, while no server is up."""
    return [str(programs / "postgres"), "--single", "-D", str(data), "--exit_on_error=on"]


def _installs() -> Iterator[Path]:
    if chosen := settings.text("POSTGRES_BIN"):
        yield Path(chosen)
        return
    if on_path := shutil.which("initdb"):
        yield Path(on_path).resolve().parent
    yield Path(sys.prefix, "bin")
    for pattern in _INSTALLS:
        yield from map(Path, sorted(glob.glob(pattern), reverse=True))  # noqa: PTH207 - the patterns are absolute.


def _major(programs: Path) -> str:
    banner = subprocess.run([programs / "postgres", "--version"], capture_output=True, text=True).stdout
    return found[0] if (found := re.search(r"\d+", banner)) else ""
