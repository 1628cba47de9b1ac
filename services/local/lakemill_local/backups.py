"""Saves a running stack's state in a folder, and brings it back into any home, on any major version of Postgres.

A backup holds each database as plain SQL, and the lake's files.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path

from lakemill_common.settings import SettingsError
from lakemill_local import children, services
from lakemill_local.durability import rename_durably
from lakemill_local.home import Home
from lakemill_local.postgres import Postgres
from lakemill_local.services import CATALOG_DATABASE, LAKE_DATABASE

# A lake that is ahead of its catalog is caught up with, and one that is behind is not. So the catalog comes first.
_DATABASES = (CATALOG_DATABASE, LAKE_DATABASE)
_FILES = "files"
# Newer releases of pg_dump write these lines, and older releases of Postgres refuse them.
_NOT_PORTABLE = re.compile(rb"(SET transaction_timeout = 0;|\\(un)?restrict \w+)\n")
# Raising the epochs outranks any runner that took a run over between the two dumps.
_OUTRANK = "update slots set epoch = epoch + 1000"
_STAGED, _REPLACED = "restoring-", "replaced-"


def back_up(home: Home, target: Path) -> None:
    """The stack must be up, and may be at work."""
    if target.exists():
        raise SettingsError(f"{target} exists already: name a new folder")
    if target.is_relative_to(home.path):
        raise SettingsError(f"{target} is inside the stack's own folder: name one outside {home.path}")
    postgres = services.postgres_of(home)
    target.parent.mkdir(parents=True, exist_ok=True)
    with _draft_in(target.parent) as draft:
        with _holding_files(postgres):
            for database in _DATABASES:
                _dump(postgres, database, draft / f"{database}.sql")
            shutil.copytree(home.lake, draft / _FILES, copy_function=_copy_if_still_there)
        rename_durably(draft, target)


def stage(home: Home, source: Path) -> Path:
    """Restores beside the home's state, which its next start swaps out. Returns the folder that will then keep it."""
    if not all((source / name).exists() for name in (_FILES, *(f"{database}.sql" for database in _DATABASES))):
        raise SettingsError(f"{source} is not a folder that 'lakemill backup' has written")
    if home.lake.is_mount() or home.postgres.is_mount():
        raise SettingsError(f"a volume is mounted inside {home.path}, and cannot be set aside: restore into a new home")
    stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    with _draft_in(home.path) as draft:
        with _serving(restored := Home(draft)) as postgres:
            for database in _DATABASES:
                _psql(postgres, database, "--single-transaction", f"--file={source / database}.sql")
            _refuse_newer_release(postgres)
            _psql(postgres, CATALOG_DATABASE, f"--command={_OUTRANK}")
        shutil.copytree(source / _FILES, restored.lake, dirs_exist_ok=True)
        rename_durably(draft, home.path / f"{_STAGED}{stamp}")
    return home.path / f"{_REPLACED}{stamp}"


def finish_restores(home: Home) -> None:
    """For the holder of the stack's lock, before Postgres starts. If it is interrupted, the next call goes on."""
    for staged in sorted(home.path.glob(f"{_STAGED}*")):
        (kept := staged.with_name(staged.name.replace(_STAGED, _REPLACED))).mkdir(exist_ok=True)
        for part in (home.lake, home.postgres):
            if not (kept / part.name).exists():
                part.rename(kept / part.name)
            if (staged / part.name).exists():
                (staged / part.name).rename(part)
        shutil.rmtree(staged)
        if not any(kept.glob("*/*")):  # The home was new.
            shutil.rmtree(kept)


@contextlib.contextmanager
def _draft_in(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".lakemill-draft-", dir=parent) as folder:
        yield Path(folder)


@contextlib.contextmanager
def _holding_files(postgres: Postgres) -> Iterator[None]:
    """Upkeep removes no file that an open transaction of the lake's database could still need."""
    with subprocess.Popen(
        _psql_command(postgres, LAKE_DATABASE), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as psql:
        assert psql.stdin
        assert psql.stdout
        psql.stdin.write(b"begin isolation level repeatable read; select 1;\n")
        psql.stdin.flush()
        psql.stdout.readline()
        yield
        psql.communicate(b"commit;\n")
        if psql.returncode:
            raise SettingsError("Postgres stopped during the backup: take it again")


def _dump(postgres: Postgres, database: str, file: Path) -> None:
    command = [str(postgres.programs() / "pg_dump"), "--no-owner", "--no-privileges", postgres.url(database)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as dump, file.open("wb") as output:
        output.writelines(line for line in dump.stdout or () if not _NOT_PORTABLE.fullmatch(line))
    if dump.returncode:
        raise SettingsError(f"the {database}'s database could not be saved")


def _copy_if_still_there(source: str, target: str) -> None:
    """A file that goes meanwhile is in no dump: it was that of a failed step, or upkeep was about to remove it."""
    with contextlib.suppress(FileNotFoundError):
        shutil.copy2(source, target)


@contextlib.contextmanager
def _serving(home: Home) -> Iterator[Postgres]:
    """Runs the home's Postgres, and none of its services."""
    postgres = services.postgres_of(home)
    server = services.postgres_process(home, postgres)
    server.start()
    try:
        while not server.is_ready():
            if server.has_just_ended():
                raise SettingsError(server.last_words())
            time.sleep(0.01)
        yield postgres
    finally:
        children.stop([server], patience_seconds=60)
        shutil.rmtree(home.sockets)


def _refuse_newer_release(postgres: Postgres) -> None:
    known = len(list((resources.files("lakemill_catalog") / "migrations").iterdir()))
    if int(_psql(postgres, CATALOG_DATABASE, "--command=select max(number) from migrations")) > known:
        raise SettingsError("the backup was taken with a newer release: upgrade Lakemill")


def _psql(postgres: Postgres, database: str, *options: str) -> str:
    done = subprocess.run([*_psql_command(postgres, database), *options], capture_output=True)
    if done.returncode:
        raise SettingsError(f"the {database}'s database could not be restored: {os.fsdecode(done.stderr).strip()}")
    return done.stdout.decode()


def _psql_command(postgres: Postgres, database: str) -> list[str]:
    options = ("--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1")
    return [str(postgres.programs() / "psql"), *options, f"--dbname={postgres.url(database)}"]
