"""This module finds a project's profiles.yml where dbt does, and sends no more of it than one target, less its secrets.

Which target that is may depend on a template, or on what the project has kept. Then only the targets' names are sent,
and the catalog asks for the one that it needs.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from lakemill.profiles import PROFILES, without_secrets
from lakemill.v1.manifest_pb2 import ProjectSource
from lakemill_cli.refusal import RefusalError

_PROJECT_FILES = ("lakemill.yml", "lakemill.yaml", "dbt_project.yml")
_NAMED_LIKE_PROFILES = re.compile(r"profiles?[^/]*\.ya?ml$", re.IGNORECASE)
_LISTS_TARGETS = re.compile(rb"\boutputs['\"]?\s*:")


def add_profile(
    source: ProjectSource, profiles_dir: str | None = None, target: str | None = None, profile: str | None = None
) -> ProjectSource:
    """Replaces the profiles among the folder's files by the project's own. Returns `source`."""
    for index in reversed(range(len(source.files))):
        file = source.files[index]
        if file.path == PROFILES or (_NAMED_LIKE_PROFILES.search(file.path) and _LISTS_TARGETS.search(file.content)):
            del source.files[index]
    named = _profile_name(source)
    # The variable is dbt's, so it does not give a profile to a plain project that has none.
    takes_profile = named or any(file.path == "dbt_project.yml" for file in source.files)
    source.profile = profile or (os.environ.get("DBT_PROFILE", "") if takes_profile else "")
    if profile := source.profile or named:
        target = os.environ.get("DBT_TARGET") or None if target is None else target
    if target is not None:
        source.target = target
    if profile and (path := _find(Path(source.folder), profiles_dir or os.environ.get("DBT_PROFILES_DIR"))):
        source.profiles_path = str(path)
        send_target(source, profile, source.target)
    return source


def send_target(source: ProjectSource, profile: str, target: str) -> bool:
    """Puts this target of the profile among the files. Returns whether that changed them."""
    profiles, lines = _load(Path(source.profiles_path))
    # A template may name any profile.
    names = list(profiles) if "{" in profile else profiles.keys() & {profile}
    narrowed = {name: _narrowed(profiles[name], target, is_chosen=name == profile) for name in names}
    file = next((each for each in source.files if each.path == PROFILES), None) or source.files.add(path=PROFILES)
    before, file.content = file.content, _written(narrowed, lines).encode()
    return file.content != before


def _profile_name(source: ProjectSource) -> str:
    """Returns the project file's `profile`, as written. The planner reports what is wrong with that file."""
    contents = {file.path: file.content for file in source.files if file.path in _PROJECT_FILES}
    content = next((contents[name] for name in _PROJECT_FILES if name in contents), b"")
    if b"profile" not in content:
        return ""
    import yaml

    try:
        settings = yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return ""
    return str(settings.get("profile", "")) if isinstance(settings, dict) else ""


def _find(folder: Path, chosen: str | None) -> Path | None:
    if not chosen:
        return next((path for place in (folder, Path.home() / ".dbt") if (path := place / PROFILES).is_file()), None)
    if not (path := Path(chosen).expanduser().resolve() / PROFILES).is_file():
        raise RefusalError(f"there is no {path}: give --profiles-dir or DBT_PROFILES_DIR the folder that holds it")
    return path


def _load(path: Path) -> tuple[dict[str, Any], dict[tuple[str, ...], int]]:
    """Returns the profiles, and the line of each key by the keys that lead to it."""
    import yaml

    lines: dict[tuple[str, ...], int] = {}

    def value(node: yaml.Node, keys: tuple[str, ...]) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [value(each, (*keys, str(index))) for index, each in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return loader.construct_object(node)
        loader.flatten_mapping(node)
        lines.update({(*keys, str(key.value)): key.start_mark.line for key, _ in node.value})
        return {str(key.value): value(each, (*keys, str(key.value))) for key, each in node.value}

    try:
        loader = yaml.SafeLoader(path.read_bytes())
        profiles = value(root, ()) if (root := loader.get_single_node()) else {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message would quote the line, which may hold a password.
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise RefusalError(f"{path}{line}: not valid YAML: check the indentation and the quotes") from None
    return _mapping(profiles), lines


def _narrowed(profile: Any, target: str, *, is_chosen: bool) -> dict[str, Any]:
    """A target that is held back keeps its name, and has the value null."""
    outputs = _mapping(_mapping(profile).get("outputs"))
    sent = ({target} if target or len(outputs) > 1 else outputs.keys()) if is_chosen else ()
    shown = {name: without_secrets(_mapping(each)) if name in sent else None for name, each in outputs.items()}
    wanted = (key for key in _mapping(profile) if key in ("target", "outputs"))
    return {key: shown if key == "outputs" else profile[key] for key in wanted}


def _written(profiles: dict[str, Any], lines: dict[tuple[str, ...], int]) -> str:
    """Writes YAML in flow style with each key on the line that it came from, so that errors name the user's lines."""
    line = 0

    def text(value: Any, keys: tuple[str, ...]) -> str:
        nonlocal line
        if isinstance(value, list):
            return f"[{', '.join(text(each, (*keys, str(index))) for index, each in enumerate(value))}]"
        if not isinstance(value, dict):
            return json.dumps(value, default=str, ensure_ascii=False)
        entries = []
        for key, each in value.items():
            breaks = max(0, lines[(*keys, key)] - line)
            line += breaks
            entries.append("\n" * breaks + f"{text(key, ())}: {text(each, (*keys, key))}")
        return f"{{{', '.join(entries)}}}"

    return text(profiles, ())


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
