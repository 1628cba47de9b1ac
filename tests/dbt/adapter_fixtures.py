"""Turns a test class of the installed `dbt-tests-adapter` into a project for `mill`.

    cases = adapter_fixtures.load("utils.test_concat:BaseConcat", "simple_snapshot.seeds")
    cases["utils.test_concat:BaseConcat"].install(mill)
    mill.build()

Only the class's files are used. What its test methods do and expect is for the caller to say in Lakemill's commands.
"""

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

    def install(self, mill) -> None:
        """Makes `mill` this dbt project, under its own name and schema, so that many can share a stack."""
        project = {"profile": "test", "flags": {"send_anonymous_usage_stats": False}}
        update = self.fixtures.get("project_config_update") or {}
        project |= yaml.safe_load(update) if isinstance(update, str) else update
        named = project.get("name", "test")
        for section in project.values():
            if isinstance(section, dict) and named in section:
                section[mill.name] = section.pop(named)
        target = {"type": "duckdb", "path": "test.duckdb", "schema": mill.schema}
        files = {
            "dbt_project.yml": project | {"name": mill.name},
            "profiles.yml": {"test": {"target": "default", "outputs": {"default": target}}},
        }
        if selectors := self.fixtures.get("selectors"):
            files["selectors.yml"] = selectors
        mill.write({"lakemill.yml": None, **dict(_flattened(files, ""))})
        for fixture, folder in FOLDERS.items():
            mill.write(dict(_flattened(self.fixtures.get(fixture) or {}, f"{folder}/")))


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
