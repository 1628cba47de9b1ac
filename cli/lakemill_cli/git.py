"""This module asks git about a project's folder."""

import re
import subprocess
from pathlib import Path

_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def git_commit(folder: Path) -> str:
    """Returns "" outside a repository. The usual layout is read directly, which spares every build a subprocess."""
    git = next((each / ".git" for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if not git:
        return ""
    try:
        head = (git / "HEAD").read_text().strip()
        commit = (git / head.removeprefix("ref: ")).read_text() if head.startswith("ref: ") else head
    except OSError:
        commit = _ask(folder, "rev-parse", "HEAD")
    return found[0] if (found := _COMMIT.match(commit)) else ""


def are_checkouts_of_one_folder(one: Path, other: Path) -> bool:
    """Whether both stand at the same path in clones or worktrees of one repository."""
    return bool(_identities(one) & _identities(other))


def _identities(folder: Path) -> set[tuple[str, str]]:
    # A shallow clone lacks the first commit, but has the origin.
    first_commits = _ask(folder, "rev-list", "--max-parents=0", "HEAD").splitlines()
    origin = _ask(folder, "config", "remote.origin.url").splitlines()
    path = _ask(folder, "rev-parse", "--show-prefix")
    return {(repository, path) for repository in (*first_commits, *origin)}


def _ask(folder: Path, *arguments: str) -> str:
    """Returns "" if git, the folder or the repository is missing."""
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True).stdout
    except OSError:
        return ""
