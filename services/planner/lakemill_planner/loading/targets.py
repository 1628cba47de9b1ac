"""Chooses one target of a dbt profile: the one that was asked for, else the profile's default."""

from typing import Any

import yaml

from lakemill.profiles import PROFILES, without_secrets
from lakemill.v1.manifest_pb2 import ProfileTarget, ProjectSource
from lakemill_planner.config import values, yamltext
from lakemill_planner.config.conventions import DBT
from lakemill_planner.config.files import Contents, text_of
from lakemill_planner.config.project import Project
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading.project_file import setting
from lakemill_planner.problems import NOWHERE, Place, ProjectError, did_you_mean
from lakemill_planner.render.renderer import Renderer

_WHERE_PROFILES_ARE = "put a profiles.yml that has it in the project's folder or in ~/.dbt, or pass --profiles-dir"


class NoTargetError(Exception):
    """Planning cannot go on without the target. The project says why: it has an error, or wants more of the client."""

    def __init__(self, project: Project) -> None:
        super().__init__()
        self.project = project


class TargetValues(dict[str, Any]):
    """Is what templates know as `target`. A name that no profile gave is an error, since any guess changes rows."""

    def __missing__(self, key: str) -> Any:
        if key in ("name", "target_name"):
            raise ProjectError("no_profile", f"`target.{key}` needs the project's profile", _WHERE_PROFILES_ARE)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


def choose(contents: Contents, source: ProjectSource, renderer: Renderer) -> Block | None:
    """Returns the target's fields, and notes it in the project. Returns None if the project has no profile."""
    project, asked = renderer.project, source.target
    profiles = yamltext.load_block(text_of(PROFILES, contents.get(PROFILES, b"")), Place(PROFILES, 1), DBT)
    profile_name = source.profile or (_name(project.file, "profile", "", renderer) if profiles else "")
    if not (profile := profiles.block(profile_name)):
        if source.profile:
            message = f"there is no profile named {source.profile!r}"
            project.report.error("no_profile", message, NOWHERE, _WHERE_PROFILES_ARE)
            raise NoTargetError(project)
        if asked:
            message = f"the target {asked!r} needs the project's profile"
            hint = f"{_WHERE_PROFILES_ARE}. To do without, pass --target ''"
            project.report.error("no_profile", message, project.file.place_of("profile"), hint)
            raise NoTargetError(project)
        return None
    outputs, name = profile.block("outputs"), asked or _name(profile, "target", "default", renderer)
    if name not in outputs:
        hint = did_you_mean(name, outputs, f"pass --target with one of: {', '.join(outputs)}")
        place = profile.place_of("outputs" if asked else "target")
        project.report.error("bad_value", f"the profile has no target named {name!r}", place, hint)
        raise NoTargetError(project)
    project.profile_target = ProfileTarget(profile=profile_name, name=name, wanted=outputs[name] is None)
    if project.profile_target.wanted:
        raise NoTargetError(project)
    kept = {profile_name: {"target": name, "outputs": {name: without_secrets(outputs.block(name))}}}
    project.profile_target.yaml = yaml.dump(kept, Dumper=_Dumper, allow_unicode=True, sort_keys=False)
    return outputs.block(name)


def _name(block: Block, key: str, default: str, renderer: Renderer) -> str:
    """A name that is a template may need an environment variable, and nothing is guessed in its place."""
    report = renderer.project.report
    said = len(report.diagnostics)
    name = setting(block, key, values.name, default, renderer)
    if len(report.diagnostics) > said or (report.wanted_env and name != block.get(key, default)):
        raise NoTargetError(renderer.project)
    return name


class _Dumper(yaml.SafeDumper):
    """Writes a `Block` as a plain mapping."""


_Dumper.add_representer(Block, _Dumper.represent_dict)
