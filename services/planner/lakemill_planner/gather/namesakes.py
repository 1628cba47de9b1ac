"""Settles what a model is called, and which properties it has, where another project has a model of the same name."""

from dataclasses import replace

from lakemill.tables import fold
from lakemill_planner.config.project import Package, Project
from lakemill_planner.gather.declaring import declare, properties_of
from lakemill_planner.nodes.draft import Declaration
from lakemill_planner.render.renderer import Renderer


def with_inherited_properties(declarations: list[Declaration], renderer: Renderer) -> list[Declaration]:
    """As in dbt, the entry of a disabled model describes the one that replaces it, unless that has its own."""
    project = renderer.project
    if not project.namesakes:
        return declarations
    replaced = {
        fold(each.name): each.file
        for each in declarations
        if fold(each.file.stem) in project.namesakes
        and not each.settings.get("enabled", True)
        and (entries := properties_of(each.name, each.file, project))
        # An entry that itself disables its model stays with it.
        and not any("enabled" in entry for entry in entries)
    }

    def inheriting(declared: Declaration) -> Declaration:
        if (file := replaced.get(fold(declared.name))) and not properties_of(declared.name, declared.file, project):
            return declare(declared.file, renderer, file)
        return declared

    return list(map(inheriting, declarations)) if replaced else declarations


def told_apart(declarations: list[Declaration], project: Project) -> list[Declaration]:
    """Such a model is called `package.name`. The project's own keeps the short name, as a bare `ref` means it."""
    if not project.packages:
        return declarations
    owners: dict[str, set[Package | None]] = {}
    for declared in declarations:
        if declared.settings.get("enabled", True):
            owners.setdefault(_unversioned(declared, project), set()).add(project.package_of(declared.file.path))

    def renamed(declared: Declaration) -> Declaration:
        package = project.package_of(declared.file.path)
        if not package or len(owners.get(_unversioned(declared, project), ())) < 2:
            return declared
        outputs = [each._replace(name=f"{package.name}.{each.name}") for each in declared.outputs]
        return replace(declared, name=f"{package.name}.{declared.name}", outputs=outputs)

    return list(map(renamed, declarations))


def _unversioned(declared: Declaration, project: Project) -> str:
    return fold(version.name if (version := project.version_in(declared.file.path)) else declared.name)
