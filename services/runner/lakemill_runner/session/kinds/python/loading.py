"""Runs a Python model's file, and lets it import those of the project's other files that came with its step."""

import contextlib
import importlib.abc
import importlib.machinery
import linecache
import os
import sys
import types
from pathlib import Path

from lakemill.v1.step_pb2 import Step


class _ProjectImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports from the step and never from the disk, whose files may have changed since the plan."""

    def __init__(self, step: Step, folder: str) -> None:
        self._modules, self._folder = step.python.modules, folder

    def find_spec(self, name: str, *_where: object, **_how: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._modules:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=self._modules[name].is_package)

    def exec_module(self, module: types.ModuleType) -> None:
        if (found := self._modules[module.__name__]).path:
            self.execute(module, found.path, found.source)

    def execute(self, module: types.ModuleType, path: str, source: str) -> None:
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        module.__file__ = str(Path(self._folder, path))
        exec(compile(source, path, "exec"), module.__dict__)


def load(step: Step, folder: str) -> types.ModuleType:
    """`folder` is the project's, where relative paths then start. It is empty in a deployment."""
    # A stored version goes on running after its folder has gone.
    with contextlib.suppress(OSError):
        os.chdir(folder)
    sys.meta_path.insert(0, importer := _ProjectImporter(step, folder))
    module = sys.modules["lakemill_model"] = types.ModuleType("lakemill_model")
    module.__package__ = ".".join(step.path.split("/")[:-1])
    importer.execute(module, step.path, step.python.source)
    return module


def own_paths(step: Step) -> set[str]:
    """Returns the names that the project's files have in a traceback."""
    return {step.path, *(module.path for module in step.python.modules.values())}
