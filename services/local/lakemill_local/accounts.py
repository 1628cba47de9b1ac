"""Postgres will not run as root, and root's folders are closed to other users. Here are two ways through."""

import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from lakemill_common.settings import SettingsError


@dataclass
class Account:
    """Runs Postgres' programs. As it is, it is the current user."""

    # The command that puts a program in a user namespace, where root looks like another user.
    prefix: tuple[str, ...] = ()
    # Where the kernel allows no namespace: the user to really become.
    other: pwd.struct_passwd | None = None
    _handles: list[int] = field(default_factory=list)

    @classmethod
    def for_postgres(cls) -> "Account":
        if os.geteuid() != 0:
            return cls()
        user = _stand_in()
        prefix = ("unshare", "--user", f"--map-user={user.pw_uid}", f"--map-group={user.pw_gid}")
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return cls(prefix=prefix)
        if not Path("/proc/self/fd").is_dir():
            raise SettingsError("Postgres does not run as root on this system: run lakemill as an ordinary user")
        return cls(other=user)

    def hand_over(self, folder: Path) -> Path:
        """Makes the folder this account's, and gives the path by which its programs reach it."""
        folder.mkdir(mode=0o700, exist_ok=True)
        uid, gid = (self.other.pw_uid, self.other.pw_gid) if self.other else (os.geteuid(), os.getegid())
        if folder.stat().st_uid != uid:
            # The folder itself comes last, so that an interrupted change is taken up again.
            for path in (*folder.rglob("*"), folder):
                os.chown(path, uid, gid, follow_symlinks=False)
        if not self.other:
            return folder
        # An inherited handle leads past the closed folders above, so that none of them has to be loosened.
        self._handles.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        return Path(f"/proc/self/fd/{self._handles[-1]}")

    def run(self, command: list[str], stdin: str = "") -> None:
        become: dict[str, Any] = {}
        if self.other:
            become = {"user": self.other.pw_uid, "group": self.other.pw_gid, "extra_groups": []}
        done = subprocess.run(
            [*self.prefix, *command],
            input=stdin,
            capture_output=True,
            text=True,
            cwd="/",
            env=_environment(),
            pass_fds=self._handles,
            **become,
        )
        if done.returncode:
            raise SettingsError(f"{command[0]} failed: {done.stderr.strip()}")

    def become(self, command: list[str]) -> NoReturn:
        """Replaces this process with the program."""
        os.chdir("/")
        for handle in self._handles:
            os.set_inheritable(handle, True)
        if self.other:
            os.setgroups([])
            os.setgid(self.other.pw_gid)
            os.setuid(self.other.pw_uid)
        os.execvpe((*self.prefix, *command)[0], [*self.prefix, *command], _environment())


def _stand_in() -> pwd.struct_passwd:
    """initdb looks its user up, so the id must be in the password file."""
    users = {user.pw_name: user for user in pwd.getpwall() if user.pw_uid != 0}
    if user := users.get("postgres") or users.get("nobody"):
        return user
    raise SettingsError("Postgres does not run as root: add a user named postgres, or run lakemill as an ordinary user")


def _environment() -> dict[str, str]:
    """Free of PGDATA, PGPORT and the like, which speak of the user's other servers."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "LC_ALL": "C", "TZ": "UTC"}
