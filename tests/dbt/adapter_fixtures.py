"""Turns a test class of the installed `dbt-tests-adapter` into a project for `mill`.

    cases = adapter_fixtures.load("utils.test_concat:BaseConcat", "simple_snapshot.seeds")
    cases["utils.test_concat:BaseConcat"].install(mill)
    mill.build()

Only the class's files are used. What its test methods do and expect is for the caller to say in Lakemill's commands.
"""

import copy
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.dbt import real_dbt

# The folder that each of dbt's fixtures fills.
FOLDERS = {"properties": "models"} | {
    name: name for name in ("models", "macros", "snapshots", "seeds", "tests", "analyses")
}


@dataclass(frozen=True)
class Case:
    """The values of a class's fixtures, and the texts that its module defines, by their names."""

    fixtures: dict
    constants: dict[str, str]
    # Where the module is installed, with its data files.
    folder: str

    def install(self, mill) -> None:
        """Makes `mill` this dbt project, under its own name and schema, so that many can share a stack."""
        _write_project(mill, self.files(mill.name))

    def files(self, name: str) -> dict:
        """Returns the files and folders of this project, under that name."""
        update = self.fixtures.get("project_config_update") or {}
        project = yaml.safe_load(update) if isinstance(update, str) else copy.deepcopy(update)
        named = project.get("name", "test")
        for section in project.values():
            if isinstance(section, dict) and named in section:
                section[name] = section.pop(named)
        files: dict = {"dbt_project.yml": project | {"name": name}}
        if selectors := self.fixtures.get("selectors"):
            files["selectors.yml"] = selectors
        for fixture, folder in FOLDERS.items():
            files[folder] = files.get(folder, {}) | (self.fixtures.get(fixture) or {})
        return files


def install_together(mill, cases: dict[str, Case]) -> None:
    """Makes each case a package of one project, so that one build serves all although their models share names.

    A case's key is its package's name, and its tables are in the schema `<mill.schema>_<key>` unless it names another.
    """
    packages = {name: case.files(name) for name, case in cases.items()}
    for name, files in packages.items():
        for section in ("models", "seeds", "snapshots"):
            files["dbt_project.yml"][section] = {"schema": name} | files["dbt_project.yml"].get(section, {})
    _write_project(mill, {"dbt_project.yml": {"name": mill.name}, "dbt_packages": packages})


def _write_project(mill, files: dict) -> None:
    project = {"profile": "test", "flags": {"send_anonymous_usage_stats": False}} | files["dbt_project.yml"]
    target = {"type": "duckdb", "path": "test.duckdb", "schema": mill.schema}
    profiles = {"test": {"target": "default", "outputs": {"default": target}}}
    files = files | {"dbt_project.yml": project, "profiles.yml": profiles}
    mill.write({"lakemill.yml": None, **dict(_flattened(files, ""))})


def load(*names: str, fixtures: tuple[str, ...] = ()) -> dict[str, Case]:
    """Each name is `module:Class` under `dbt.tests.adapter`, or a module alone, for its constants.

    `fixtures` names more of the classes' fixtures to call. Importing dbt takes seconds, so load all at once.
    """
    command = [real_dbt.program("python"), "-P", Path(__file__).with_name("print_adapter_fixtures.py")]
    asked, env = json.dumps([names, fixtures]), os.environ | real_dbt.NO_TELEMETRY
    done = subprocess.run(command, input=asked, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return {name: Case(**found) for name, found in json.loads(done.stdout).items()}


def _flattened(files: dict, folder: str) -> Iterator[tuple[str, str]]:
    """A mapping is a YAML file's content if its name says so, and otherwise a folder."""
    for name, content in files.items():
        if isinstance(content, str):
            yield folder + name, content
        elif name.endswith((".yml", ".yaml")):
            yield folder + name, yaml.safe_dump(content)
        else:
            yield from _flattened(content, f"{folder}{name}/")
