"""Decides which model a `ref` means, among the project's own, its packages' and their versions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lakemill.tables import Table, fold
from lakemill_planner.config.project import Package, Project
from lakemill_planner.problems import ProjectError, did_you_mean


class Target(NamedTuple):
    """Says which model and table a name means to `ref`."""

    model: str
    table: Table
    # It is empty for a model of the project's own.
    package: str = ""
    event_time: str = ""


class Reference(NamedTuple):
    """Holds the arguments of one `ref`."""

    package: str | None
    model: str
    version: Any

    @classmethod
    def of(cls, *names: Any, v: Any = None, version: Any = None, **_ignored: Any) -> "Reference":
        if len(names) not in (1, 2):
            raise ProjectError("bad_template", "ref() takes one name or two", "write ref('model')")
        # A macro that wraps `ref` may pass on None for the package.
        package, model = names if len(names) == 2 and names[1] is not None else (None, names[0])
        return cls(str(package) if package else None, str(model), version or v)

    @property
    def name(self) -> str:
        """The model's name with its version, as its step is called."""
        return f"{self.model}.v{self.version}" if self.version else self.model

    @property
    def call(self) -> str:
        names = (repr(each) for each in (self.package, self.model) if each is not None)
        return f"ref({', '.join([*names, *([f'v={self.version!r}'] if self.version else [])])})"

    def key_in(self, targets: Mapping[str, Target], within: Package | None, project: Project) -> str | None:
        """Returns its key among the targets. A package's model is there as `package.name` if another has its name."""
        bare = fold(self.name)

        def in_package(package: str) -> str | None:
            keys = (key for key in (f"{fold(package)}.{bare}", bare) if key in targets)
            return next((key for key in keys if (targets[key].package or project.name) == package), None)

        if self.package is not None:
            return in_package(self.package)
        own = in_package(within.name) if within else None
        if own and project.has_flag("require_ref_searches_node_package_before_root"):
            return own
        return bare if bare in targets else own

    def not_found(self, targets: Mapping[str, Target], project: Project, *, suggests: bool) -> ProjectError:
        if self.package is not None and self.package != project.name and self.package not in project.packages:
            hint = did_you_mean(self.package, project.packages, "list it in packages.yml, and run `lakemill deps`")
            return ProjectError("unknown_ref", f"there is no package named {self.package!r}", hint)
        owners = [name for name in project.packages if fold(f"{name}.{self.name}") in targets]
        if self.package is None and owners:
            hint = f"write {self._replace(package=owners[0]).call}"
            return ProjectError("unknown_ref", f"{' and '.join(owners)} each have a model named {self.name!r}", hint)
        known = (key for key, each in targets.items() if self.package in (None, each.package or project.name))
        hint = did_you_mean(self.name, known if suggests else (), "use source() for a loaded table")
        where = f" in {self.package!r}" if self.package else ""
        return ProjectError("unknown_ref", f"there is no model named {self.name!r}{where}", hint)
