"""This module reads a project's folder into the message that the catalog takes."""

import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from lakemill.v1.manifest_pb2 import ProjectSource
from lakemill_cli.git import git_commit
from lakemill_cli.refusal import RefusalError

# These are the planner's limits, so that a folder past them is refused before it is read.
MAX_FILES, MAX_BYTES = 100_000, 256 * 2**20
DEFAULT_INSTALL_FOLDER = "dbt_packages/"

_CODE = (".sql", ".py", ".yml", ".yaml", ".md")
_PROJECT_FILES = ("lakemill.yml", "dbt_project.yml")
_NEVER_ENTERED = frozenset({"__pycache__", "node_modules", "dbt_packages"})
_PACKAGE_FILES = ("dbt_project.yml", "packages.yml", "dependencies.yml")
# dbt reads these whatever .dbtignore lists.
_DBT_ROOT_FILES = (*_PACKAGE_FILES, "package-lock.yml", "profiles.yml", "selectors.yml")
# The folders of a package that dbt reads: their settings, and the default of each.
_PACKAGE_FOLDERS = {
    **{f"{role}-paths": [f"{role}s/"] for role in ("model", "seed", "macro", "test", "snapshot")},
    "analysis-paths": ["analyses/"],
    **{f"{role}-paths": [] for role in ("docs", "source", "data")},
}
# What marks a virtual environment, a conda environment, dbt's output and a LAKEMILL_HOME, whatever they are called.
_MARKS = frozenset({"pyvenv.cfg", "conda-meta", "partial_parse.msgpack", "stack.lock"})


def read_source(folder: Path, variables: Mapping[str, str] | None = None) -> ProjectSource:
    folder = folder.resolve()
    if not folder.is_dir():
        raise RefusalError(f"{folder} is not a folder: name a project's folder, or make one with 'lakemill init'")
    source = ProjectSource(folder=str(folder), vars=variables, git_commit=git_commit(folder))
    # Sizes are checked first, so that a folder that is too large is refused before anything is read.
    paths, top = _within_limits(folder, _files(folder)), install_folder(folder)
    for package, own in itertools.groupby(paths, lambda path: _package_folder(path, top)):
        owner = source.packages.add(folder=package) if package else source
        for path in own:
            with open(os.path.join(folder, path), "rb", buffering=0) as file:  # noqa: PTH118, PTH123 - pathlib is slow.
                owner.files.add(path=path.removeprefix(package), content=file.readall())
    return source


def file_stamps(folder: Path) -> dict[str, tuple[int, int]]:
    """Returns the size and the time of the last save of each file that `read_source` reads."""
    return {path: (size, os.stat(f"{folder}/{path}").st_mtime_ns) for path, size in _files(folder)}  # noqa: PTH116


def install_folder(root: Path) -> str:
    """Returns what the paths of the installed packages start with."""
    written = next(iter(_path_settings(root).get("packages-install-path", ())), DEFAULT_INSTALL_FOLDER)
    if "{" not in written:
        return written
    from lakemill_cli.deps.declarations import rendered

    return f"{posixpath.normpath(rendered(written, {}))}/"


def _package_folder(path: str, top: str) -> str:
    return f"{top}{path.removeprefix(top).partition('/')[0]}/" if top and path.startswith(top) else ""


def _files(root: Path) -> Iterator[tuple[str, int]]:
    top = install_folder(root)
    packages = {file.parent.name: file.parent.resolve() for file in (root / top).glob("*/dbt_project.yml") if top}
    yield from _Walk(root, packages.values()).files()
    for name, folder in packages.items():
        yield from ((f"{top}{name}/{path}", size) for path, size in _PackageWalk(folder).files())


class _Walk:
    def __init__(self, root: Path, packages: Iterable[Path] = ()) -> None:
        self._root = root
        paths = _path_settings(root)
        self._csv_folders = (*paths.get("seed-paths", ()), *(f"{top}fixtures/" for top in paths.get("test-paths", ())))
        # These folders are dbt's output only in a dbt project. Elsewhere they may hold models.
        outputs = ["target/", "logs/"] if (root / "dbt_project.yml").exists() else []
        self._skipped = {*outputs, *paths.get("target-path", ()), install_folder(root)}
        # A local package may stand inside the project. Its files count once, as the package's.
        self._skipped |= {f"{each.relative_to(root).as_posix()}/" for each in packages if each.is_relative_to(root)}
        self._is_ignored = _ignore_rules(root)

    def files(self) -> Iterator[tuple[str, int]]:
        """The path and size of each file to send."""
        # Each pending folder comes with the real paths above it, since a link back to one of them would loop.
        pending: list[tuple[str, tuple[Path, ...]]] = [("", (self._root,))]
        while pending:
            prefix, above = pending.pop()
            with os.scandir(self._root / prefix) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
            if prefix and any(entry.name in _MARKS for entry in entries):
                continue
            for entry in entries:
                path = prefix + entry.name
                if not entry.is_dir():
                    if self._is_wanted(path) and (entry.is_file() or entry.is_symlink()):
                        yield path, entry.stat().st_size
                elif self._is_entered(entry.name, f"{path}/"):
                    real = Path(entry.path).resolve() if entry.is_symlink() else above[-1] / entry.name
                    if not (entry.is_symlink() and any(place.is_relative_to(real) for place in above)):
                        pending.append((f"{path}/", (*above, real)))

    def _is_entered(self, name: str, path: str) -> bool:
        return name not in _NEVER_ENTERED and path not in self._skipped and not self._is_ignored(path)

    def _is_wanted(self, path: str) -> bool:
        lowered = path.lower()
        is_usual = "/seeds/" in f"/{lowered}" or "/tests/fixtures/" in f"/{lowered}"
        holds_rows = lowered.endswith(".csv") and (is_usual or path.startswith(self._csv_folders))
        return (holds_rows or lowered.endswith(_CODE)) and not self._is_ignored(path)


class _PackageWalk(_Walk):
    """Keeps to the folders that a package's project file names. Most packages also hold a project that tests them."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        paths = _path_settings(root)
        self._folders = tuple(each for key, default in _PACKAGE_FOLDERS.items() for each in paths.get(key, default))

    def _is_entered(self, name: str, path: str) -> bool:
        is_on_the_way = path.startswith(self._folders) or any(each.startswith(path) for each in self._folders)
        return is_on_the_way and super()._is_entered(name, path)

    def _is_wanted(self, path: str) -> bool:
        return path in _PACKAGE_FILES or (path.startswith(self._folders) and super()._is_wanted(path))


def _within_limits(folder: Path, files: Iterator[tuple[str, int]]) -> list[str]:
    paths, total = [], 0
    for path, size in files:
        paths.append(path)
        total += size
        if len(paths) > MAX_FILES:
            raise RefusalError(
                f"{folder} has more than {MAX_FILES:,} project files: "
                "name the project's own folder, or list what to leave out in .lakemillignore"
            )
        if total > MAX_BYTES:
            raise RefusalError(
                f"{folder} has more than {MAX_BYTES >> 20} MB of project files, counting {path}: "
                "bring large data in with 'lakemill load', and not as a seed"
            )
        if not path.isprintable() and re.search("[\ud800-\udfff]", path):
            raise RefusalError(f"the name of {path} is not UTF-8: rename the file")
    return sorted(paths)


def _path_settings(root: Path) -> dict[str, list[str]]:
    """The project file's folders, each as a prefix of paths. The planner reports what is wrong with that file."""
    content = next((path.read_bytes() for name in _PROJECT_FILES if (path := root / name).is_file()), b"")
    if b"-path" not in content:
        return {}
    import yaml

    try:
        settings = yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return {
        key: [
            f"{posixpath.normpath(path)}/".removeprefix("./")
            for path in (value if isinstance(value, list) else [value])
            if isinstance(path, str)
        ]
        for key, value in (settings.items() if isinstance(settings, dict) else ())
        if "-path" in key
    }


def _ignore_rules(root: Path) -> Callable[[str], bool]:
    """Returns what tells whether a path is left out. A folder's path ends with a slash."""
    own, dbts = (
        path.read_text("utf-8-sig").splitlines() if path.is_file() else []
        for path in (root / ".lakemillignore", root / ".dbtignore")
    )
    if not own and not dbts:
        return lambda _path: False
    import pathspec

    as_git_does = pathspec.GitIgnoreSpec.from_lines(own)
    # Unlike git, dbt asks only about files, and the last pattern that matches decides. So `*` and then `!macros/`
    # keeps every macro, and an exception reaches into a folder that is left out.
    as_dbt_does = pathspec.PathSpec(pathspec.GitIgnoreSpec.from_lines(dbts).patterns)
    has_exceptions = any(line.startswith("!") for line in dbts)

    def is_ignored(path: str) -> bool:
        is_spared = path in _DBT_ROOT_FILES or (has_exceptions and path.endswith("/"))
        return as_git_does.match_file(path) or (not is_spared and as_dbt_does.match_file(path))

    return is_ignored
