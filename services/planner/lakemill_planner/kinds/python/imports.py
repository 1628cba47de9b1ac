"""Finds the project's own files that a Python model imports, directly or not, from their syntax trees."""

import posixpath
import sys
from collections.abc import Callable, Iterator

from lakemill.v1.step_pb2 import PythonModule
from lakemill_planner.config.files import text_of
from lakemill_planner.kinds.python.code import Import, imports_in, parsed
from lakemill_planner.memo import digest


class Imports:
    """Holds the modules of one model. A name is looked for in its folder, and then in each one above, to the top."""

    def __init__(self, model_path: str, read: Callable[[str], bytes | None]) -> None:
        """`read` gives the content of a file that may be imported."""
        folders = model_path.split("/")[:-1]
        self._roots = ["/".join(folders[:depth]) for depth in range(len(folders), -1, -1)]
        self._read, self._package = read, ".".join(folders)
        self.modules: dict[str, PythonModule] = {}
        # Comments and layout do not change these.
        self._hashes: dict[str, str] = {}

    @property
    def hashes(self) -> list[str]:
        return [digest(name, code) for name, code in sorted(self._hashes.items())]

    def follow(self, imports: list[Import]) -> None:
        waiting = [name for each in imports for name in _absolute(each, self._package)]
        for name in waiting:
            for found, path in self._find(name):
                if found not in self.modules:
                    waiting += self._add(found, path)

    def _find(self, name: str) -> list[tuple[str, str]]:
        """Returns a module after the packages that it lies in, each with its file. A plain folder has none."""
        parts = name.split(".")
        # A file such as `statistics.py` must not take the place of a module that DuckDB or pyarrow may need.
        for root in () if parts[0] in sys.stdlib_module_names else self._roots:
            paths = [self._file(posixpath.join(root, *parts[:end])) for end in range(1, len(parts) + 1)]
            if any(paths):
                last = max(index for index, path in enumerate(paths) if path)
                return [(".".join(parts[: index + 1]), paths[index]) for index in range(last + 1)]
        return []

    def _file(self, stem: str) -> str:
        return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if self._read(path) is not None), "")

    def _add(self, name: str, path: str) -> list[str]:
        """Returns the names that the module imports in its turn."""
        source = text_of(path, self._read(path) or b"") if path else ""
        is_package = not path or path.endswith("/__init__.py")
        tree, self._hashes[name] = parsed(source, path)
        self.modules[name] = PythonModule(path=path, source=source, is_package=is_package)
        package = name if is_package else name.rpartition(".")[0]
        return [found for each in imports_in(tree) for found in _absolute(each, package)]


def _absolute(statement: Import, package: str) -> Iterator[str]:
    """Yields each name that the statement may import: `from a import b` takes the module `a.b`, if there is one."""
    around = package.split(".")[: len(package.split(".")) + 1 - statement.level] if statement.level else []
    if module := ".".join(filter(None, (*around, statement.module))):
        yield from (module, *(f"{module}.{name}" for name in statement.names))
