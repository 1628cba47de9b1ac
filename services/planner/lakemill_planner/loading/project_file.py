"""Reads lakemill.yml, or dbt_project.yml in its place."""

import posixpath
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from lakemill.hooks import RUN_END, RUN_START
from lakemill_planner.config import dbt_fields, values, yamltext
from lakemill_planner.config.conventions import DBT, LAKEMILL, Conventions
from lakemill_planner.config.fields import overlaid
from lakemill_planner.config.files import Contents, Layout, text_of
from lakemill_planner.config.project import Defaults, Package, Project
from lakemill_planner.config.yamltext import Block
from lakemill_planner.problems import Place, ProjectError, Report, did_you_mean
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
_SECTIONS = ("models", "seeds", "snapshots", "sources", "tests", "data_tests", "unit_tests")
# Without a `+`, any other key that has a mapping under it names a folder.
_MAPPINGS = ("meta", "column_types", "env", "contract", "columns", "tests", *dbt_fields.MAPPINGS)
_KEYS = (
    *(
        "name",
        "default_schema",
        "threads",
        "attach",
        "stop_on_stale_source",
        "vars",
        "profile",
        *_SECTIONS,
        RUN_START,
        RUN_END,
    ),
    *("schedules", "extensions", "settings"),
    *(key for keys in _PATH_KEYS.values() for key in keys),
    # dbt's, which change nothing here.
    *("version", "config-version", "require-dbt-version", "target-path", "log-path", "clean-targets", "asset-paths"),
    *("packages-install-path", "quoting", "query-comment", "dispatch", "flags", "description"),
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
        if key not in _KEYS and not project.conventions.allows_unknown_fields:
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


def variables(project: Project, given: Mapping[str, str], package: Package | None = None) -> dict[str, Any]:
    """A package gets its own variables, then the project's over them. Those under its name win in each file."""
    name, merged = package.name if package else str(project.file.get("name")), dict[str, Any]()
    for file in (package.file, project.file) if package else (project.file,):
        declared = file.block("vars")
        merged |= {**declared, **(declared[name] if isinstance(declared.get(name), dict) else {})}
    return {name: yamltext.as_data(value) for name, value in merged.items()} | given_variables(project, given)


def given_variables(project: Project, given: Mapping[str, str]) -> dict[str, Any]:
    typed = {}
    for name, text in given.items():
        try:
            value = yamltext.load(text, Place(), project.conventions)
        except ProjectError:
            value = text
        typed[name] = yamltext.as_data(value) if text.strip() else text
    return typed


def layout(contents: Contents, renderer: Renderer) -> Layout:
    project = renderer.project
    roots = _roots(project.file, project.conventions, renderer)
    if not roots["models"]:
        roots["models"] = ["models" if any(path.startswith("models/") for path in contents) else "."]
    return Layout(roots, free=not project.conventions.fixed_folders)


def package_layout(file: Block, renderer: Renderer) -> Layout:
    return Layout(_roots(file, DBT, renderer), free=False)


def _roots(file: Block, conventions: Conventions, renderer: Renderer) -> dict[str, list[str]]:
    roots = {}
    for role, keys in _PATH_KEYS.items():
        key = next((key for key in keys if key in file), keys[0])
        default = [role] if conventions.fixed_folders or role in ("seeds", "macros", "tests") else []
        roots[role] = [posixpath.normpath(root) for root in setting(file, key, values.names, default, renderer)]
    return roots


def defaults_in(file: Block, package: Package | None, renderer: Renderer) -> Defaults:
    """Reads what a project file sets for the models of one package, or for the project's own."""
    project, defaults = renderer.project, Defaults()
    name = package.name if package else file.get("name")

    def read_level(block: Block, folders: tuple[str, ...], *, is_top: bool = False) -> None:
        below = [key for key, value in block.items() if _is_folder(key, value, project.conventions)]
        own = {key.removeprefix("+").strip(): key for key in block if key not in below}
        lines = {field: block.place_of(key).line for field, key in own.items()}
        level = Block({field: block[key] for field, key in own.items()}, block.place, lines)
        if level:
            defaults[folders] = overlaid(defaults.get(folders, {}), rendered(level, renderer))
        for key in below:
            if is_top and key == name:
                read_level(block.block(key), folders)
            elif not (is_top and (package or project.conventions.defaults_by_package or key in project.packages)):
                read_level(block.block(key), (*folders, key))

    for section in _SECTIONS:
        read_level(file.block(section), ("tests" if section == "data_tests" else section,), is_top=True)
    return defaults


def _is_folder(key: str, value: Any, conventions: Conventions) -> bool:
    if key.startswith("+"):
        return False
    if isinstance(value, dict) and (conventions.mappings_need_plus or any(each.startswith("+") for each in value)):
        return True
    return value is None or (isinstance(value, dict) and key.replace("-", "_") not in _MAPPINGS)


def _field(block: Block, key: str, renderer: Renderer) -> Any:
    name = key.replace("-", "_")
    if name in _RENDERED_LATER or (name.endswith("_sql") and name in renderer.project.fields.names):
        return block[key]
    if key == "description":
        return described(block[key], block.place_of(key), renderer)
    return renderer.value(block[key], Rendering(renderer.project.report, block.place_of(key), is_snippet=True))
