"""Reads the project files of the installed packages, and names those that are declared and not installed."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from lakemill.tables import fold
from lakemill_planner.config import values, yamltext
from lakemill_planner.config.conventions import DBT
from lakemill_planner.config.files import Contents, File, FileKind, text_of
from lakemill_planner.config.project import Package, Project
from lakemill_planner.config.yamltext import Block, as_block
from lakemill_planner.loading import project_file
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.render.renderer import Renderer

DECLARING_FILES = ("packages.yml", "dependencies.yml")
LOCK_FILE = "package-lock.yml"
PROJECT_FILE = "dbt_project.yml"

_MODEL_FILES = (FileKind.MODEL, FileKind.PYTHON, FileKind.SEED)
_ADDRESS_KEYS = ("package", "git", "local", "tarball", "private")


class _Declared(NamedTuple):
    address: str
    # The name that the package is likely to have. Only its own project file can tell for sure.
    name: str
    is_from_hub: bool
    place: Place


def read(contents: Contents, given_vars: Mapping[str, str], renderer: Renderer) -> list[File]:
    """Adds the packages to the project, and returns their files."""
    project, files = renderer.project, []
    written = project_file.setting(project.file, "packages-install-path", values.name, "dbt_packages", renderer)
    project.install_folder = top = f"{posixpath.normpath(written)}/"
    for path in sorted(path for path in contents if path.startswith(top) and path.endswith(f"/{PROJECT_FILE}")):
        if path.count("/") != top.count("/") + 1:
            continue
        file = _load(path, contents)
        name = project_file.setting(file, "name", values.name, path.split("/")[-2], renderer)
        if name == project.name or name in project.packages:
            hint = "remove one of them, and run `lakemill deps`"
            raise ProjectError("duplicate_name", f"two projects are named {name!r}", hint, file.place_of("name"))
        package = project.packages[name] = Package(name, path.removesuffix(PROJECT_FILE), file)
        package.vars = project_file.given_variables(project, given_vars)
        package.defaults = project_file.defaults_in(file, package, renderer)
        package.overrides = project_file.defaults_in(project.file, package, renderer)
        package.layout = project_file.package_layout(file, renderer)
        files += package.layout.sort(contents, package.folder)
        package.vars = project_file.variables(project, given_vars, package)
    _refuse_missing(contents, project)
    project.search_orders = _search_orders(renderer)
    return files


def namesakes(files: list[File], project: Project) -> frozenset[str]:
    """Returns the stems of the models' files that more than one project has."""
    models = (file for file in files if file.kind in _MODEL_FILES) if project.packages else ()
    owned = {(fold(file.stem), project.package_of(file.path)) for file in models}
    return frozenset(stem for stem, count in Counter(stem for stem, _ in owned).items() if count > 1)


def _load(path: str, contents: Contents) -> Block:
    return yamltext.load_block(text_of(path, contents[path]), Place(path, 1), DBT) if path in contents else Block()


def _declared(path: str, contents: Contents) -> list[_Declared]:
    document = _load(path, contents)
    entries, place = document.get("packages") or [], document.place_of("packages")
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise ProjectError("bad_value", "`packages` must be a list of entries such as `- package: ...`", place=place)
    declared = []
    for entry in (as_block(each, place) for each in entries):
        address = next((str(entry[key]) for key in _ADDRESS_KEYS if key in entry), "")
        last = posixpath.basename(str(entry.get("subdirectory") or address).rstrip("/")).removesuffix(".git")
        name = str(entry.get("name") or last.replace("-", "_"))
        declared.append(_Declared(address, name, "package" in entry, entry.place))
    return declared


def _refuse_missing(contents: Contents, project: Project) -> None:
    """Without a package its models would be left out, and every call of its macros would fail."""
    own = [each for path in DECLARING_FILES for each in _declared(path, contents)]
    paths = (package.folder + name for package in project.packages.values() for name in DECLARING_FILES)
    inherited = [each for path in paths for each in _declared(path, contents) if each.is_from_hub]
    locked = {each.address: each.name for each in _declared(LOCK_FILE, contents)} if own else {}
    wanted = {each.address: each for each in (*inherited, *own)}
    names = {address: {each.name, locked.get(address, "")} for address, each in wanted.items()}
    missing = [each for address, each in wanted.items() if names[address].isdisjoint(project.packages)]
    # An address need not tell a package's name, so an installed package that nothing names may be the one meant.
    unclaimed = project.packages.keys() - {name for each in names.values() for name in each}
    if len(missing) > len(unclaimed):
        listed = ", ".join(each.address for each in missing)
        message = f"the package {listed} is" if len(missing) == 1 else f"the packages {listed} are"
        raise ProjectError("missing_package", f"{message} not installed", "run `lakemill deps`", missing[0].place)


def _search_orders(renderer: Renderer) -> dict[str, list[str]]:
    def by_namespace(entries: object) -> dict[str, list[str]]:
        listed = [values.mapping(each) for each in (entries if isinstance(entries, list) else [entries])]
        if not all("macro_namespace" in each and "search_order" in each for each in listed):
            raise ValueError("needs a `macro_namespace` and a `search_order` in each entry")
        # The first entry for a namespace is the one that counts.
        orders = {values.name(each["macro_namespace"]): values.names(each["search_order"]) for each in listed[::-1]}
        return {namespace: list(order) for namespace, order in orders.items() if order}

    return project_file.setting(renderer.project.file, "dispatch", by_namespace, {}, renderer)
