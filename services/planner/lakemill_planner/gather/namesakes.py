"""Gives a package's model a longer name where the project or another package has a model of the same name."""

from dataclasses import replace

from lakemill.tables import fold
from lakemill_planner.config.project import Package, Project
from lakemill_planner.nodes.draft import Declaration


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
