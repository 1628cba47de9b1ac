"""Prints, as JSON, what the named test classes of `dbt-tests-adapter` define. It runs in dbt's environment."""

import importlib
import inspect
import json
import sys
import tempfile
from pathlib import Path

# The fixtures that hold a project's files and settings. The others may run dbt, and are called only when named.
PROJECT = (
    *("models", "properties", "macros", "snapshots", "seeds", "tests", "analyses"),
    *("selectors", "project_config_update"),
)
# A fixture may write a file here before it reads it.
SCRATCH = tempfile.TemporaryDirectory()


def fixture_value(instance, name):
    if name == "test_data_dir":
        return Path(SCRATCH.name, "data")
    function = inspect.unwrap(getattr(type(instance), name))
    needed = list(inspect.signature(function).parameters)[1:]
    value = function(instance, *(fixture_value(instance, each) for each in needed))
    return next(value) if inspect.isgenerator(value) else value


def describe(name, more):
    module_name, _, class_name = name.partition(":")
    module = importlib.import_module(f"dbt.tests.adapter.{module_name}")
    instance = getattr(module, class_name, object)()
    if class_name and type(instance) is object:
        sys.exit(f"{module_name} has no class {class_name}")
    return {
        "fixtures": {each: fixture_value(instance, each) for each in (*PROJECT, *more) if hasattr(instance, each)},
        "constants": {key: value for key, value in vars(module).items() if isinstance(value, str)},
        "folder": str(Path(module.__file__).parent),
    }


if __name__ == "__main__":
    names, more = json.load(sys.stdin)
    print(json.dumps({name: describe(name, more) for name in names}))
