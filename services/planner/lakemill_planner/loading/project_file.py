"""Reads lakemill.yml, or dbt_project.yml in its place."""

import posixpath
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from lakemill_planner.config import dbt_fields, values, yamltext
from lakemill_planner.config.conventions import DBT, LAKEMILL, Conventions
from lakemill_planner.config.files import Contents, Layout, text_of
from lakemill_planner.config.project import Project
from lakemill_planner.config.yamltext import Block
from lakemill_planner.problems import Place, ProjectError, Report, did_you_mean, unsupported
from lakemill_planner.render.renderer import Renderer, Rendering

T = TypeVar("T")

NAMES = ("lakemill.yml", "lakemill.yaml", "dbt_project.yml")
_PATH_KEYS = {
    "models": ("model-paths", "source-paths"),
    "seeds": ("seed-paths", "data-paths"),
    "macros": ("macro-paths",),
    "tests": ("test-paths",),
    "snapshots": ("snapshot-paths",),
    "analyses": ("analysis-paths",),
    "docs": ("docs-paths",),
}
_SECTIONS = ("models", "seeds", "sources", "tests", "data_tests")
# Without a `+`, any other key that has a mapping under it names a folder.
_MAPPINGS = ("meta", "column_types", "env", "contract", "columns", "tests", *dbt_fields.MAPPINGS)
_HOOKS = ("on-run-start", "on-run-end")
_KEYS = (
    *("name", "default_schema", "threads", "attach", "stop_on_stale_source", "vars", "profile", *_SECTIONS, *_HOOKS),
    *(key for keys in _PATH_KEYS.values() for key in keys),
    # dbt's, which change nothing here.
    *("version", "config-version", "require-dbt-version", "target-path", "log-path", "clean-targets", "asset-paths"),
    *("packages-install-path", "quoting", "query-comment", "dispatch", "flags", "snapshots", "description"),
)
# These are rendered with the model or the test, if at all. So is each field that holds a query, named `*_sql`.
_RENDERED_LATER = ("tests", "data_tests", "columns", "pre_hook", "post_hook", "sql_header")


def conventions_of(contents: Contents) -> Conventions:
    """dbt's conventions hold in a folder that has a dbt_project.yml and no lakemill.yml."""
    return DBT if contents.keys() & NAMES == {"dbt_project.yml"} else LAKEMILL


def read(contents: Contents, project: Project) -> None:
    if path := next((name for name in NAMES if name in contents), ""):
        project.file = yamltext.load_block(text_of(path, contents[path]), Place(path, 1), project.conventions)
    for key in project.file:
        place = project.file.place_of(key)
        if key in _HOOKS and project.file[key]:
            project.report.add(unsupported(f"`{key}`", "run its statements outside Lakemill"), place)
        elif key not in _KEYS and not project.conventions.allows_unknown_fields:
            hint = did_you_mean(key, _KEYS, "defaults for models go under `models`")
            project.report.error("unknown_field", f"there is no field `{key}`", place, hint)


def setting(block: Block, key: str, reader: Callable[[Any], T], default: T, renderer: Renderer) -> T:
    """One value of a YAML file, rendered and checked."""
    place, report = block.place_of(key), renderer.project.report
    with report.catching(key, place):
        if (value := renderer.value(block.get(key), Rendering(report, place, is_snippet=True))) is not None:
            return reader(value)
    return default


def rendered(block: Block, renderer: Renderer) -> Block:
    """Renders a model's fields, but for those that are rendered later."""
    return block.with_values({key: _field(block, key, renderer) for key in block})


def described(text: Any, place: Place, renderer: Renderer) -> Any:
    """A description changes no row, so one that does not render stays as it is."""
    trial = Rendering(Report(), place, is_snippet=True)
    result = renderer.value(text, trial)
    renderer.project.report.include_needs(trial.report)
    return text if trial.failed else result


def variables(project: Project, given: Mapping[str, str]) -> dict[str, Any]:
    declared = project.file.block("vars")
    scoped = declared.get(str(project.file.get("name")))
    typed = {}
    for name, text in given.items():
        try:
            value = yamltext.load(text, Place(), project.conventions)
        except ProjectError:
            value = text
        typed[name] = value if text.strip() else text
    return {**declared, **(scoped if isinstance(scoped, dict) else {}), **typed}


def layout(contents: Contents, renderer: Renderer) -> Layout:
    project = renderer.project
    roots = {}
    for role, keys in _PATH_KEYS.items():
        key = next((key for key in keys if key in project.file), keys[0])
        default = [role] if project.conventions.fixed_folders or role in ("seeds", "macros", "tests") else []
        roots[role] = [posixpath.normpath(root) for root in setting(project.file, key, values.names, default, renderer)]
    if not roots["models"]:
        roots["models"] = ["models" if any(path.startswith("models/") for path in contents) else "."]
    return Layout(roots, free=not project.conventions.fixed_folders)


def read_defaults(renderer: Renderer) -> None:
    project = renderer.project
    for section in _SECTIONS:
        block = project.file.block(section)
        _read_level(block, ("tests" if section == "data_tests" else section,), renderer, is_top=True)


def _read_level(block: Block, folders: tuple[str, ...], renderer: Renderer, *, is_top: bool = False) -> None:
    project = renderer.project
    below = [key for key, value in block.items() if _is_folder(key, value)]
    own = {key.removeprefix("+").strip(): key for key in block if key not in below}
    lines = {name: block.place_of(key).line for name, key in own.items()}
    level = Block({name: block[key] for name, key in own.items()}, block.place, lines)
    if level:
        earlier = project.defaults.get(folders, Block())
        project.defaults[folders] = level.with_values(earlier | rendered(level, renderer))
    for key in below:
        if is_top and key == project.file.get("name"):
            _read_level(block.block(key), folders, renderer)
        elif not (is_top and project.conventions.defaults_by_package):
            _read_level(block.block(key), (*folders, key), renderer)


def _is_folder(key: str, value: Any) -> bool:
    if key.startswith("+"):
        return False
    if isinstance(value, dict) and any(str(each).startswith("+") for each in value):
        return True
    return value is None or (isinstance(value, dict) and key.replace("-", "_") not in _MAPPINGS)


def _field(block: Block, key: str, renderer: Renderer) -> Any:
    name = key.replace("-", "_")
    if name in _RENDERED_LATER or (name.endswith("_sql") and name in renderer.project.fields.names):
        return block[key]
    if key == "description":
        return described(block[key], block.place_of(key), renderer)
    return renderer.value(block[key], Rendering(renderer.project.report, block.place_of(key), is_snippet=True))
