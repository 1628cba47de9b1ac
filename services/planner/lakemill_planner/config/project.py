"""Defines what a project's models share: its settings, variables, macros, properties and sources."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import NamedSchedule, NamedSelector, ProfileTarget
from lakemill.v1.step_pb2 import Attachment, Freshness
from lakemill_common.lake_settings import ALIAS
from lakemill_planner.config.conventions import Conventions
from lakemill_planner.config.fields import Fields, Settings
from lakemill_planner.config.files import File, Layout, stem_of
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block
from lakemill_planner.problems import Place, Report

# The defaults of each level of a project file, keyed by its section and folders: ("models", "staging").
Defaults = dict[tuple[str, ...], Block]

_NO_LAYOUT = Layout({}, free=False)


class Macro(NamedTuple):
    """Holds one macro of the project as a template of its own."""

    name: str
    place: Place
    text: str


class ModelVersion(NamedTuple):
    """Says which version of a model a file holds."""

    name: str
    # As written: a number, or text.
    v: Any
    latest: Any
    # It comes after the latest version.
    is_prerelease: bool

    @property
    def is_latest(self) -> bool:
        return bool(self.v == self.latest)

    @property
    def full_name(self) -> str:
        """The name of its step, such as `orders.v2`."""
        return f"{self.name}.v{self.v}"


@dataclass(eq=False)
class Package:
    """Holds an installed dbt package: another project, whose macros and models this one can use."""

    name: str
    # What the paths of its files start with, such as `dbt_packages/dbt_utils/`.
    folder: str
    file: Block
    # What its templates get from `var`.
    vars: dict[str, Any] = field(default_factory=dict)
    macros: dict[str, Macro] = field(default_factory=dict)
    # What its own project file sets, and what the root project's sets for it. The latter wins over all else.
    defaults: Defaults = field(default_factory=dict)
    overrides: Defaults = field(default_factory=dict)
    layout: Layout = _NO_LAYOUT


@dataclass(eq=False)
class Source:
    """Describes a table that a property file lists under `sources`."""

    names: tuple[str, str]
    table: Table
    relation: Relation
    settings: Settings
    freshness: Freshness | None
    # Its fields as they were written, with those that it takes from its source. Only templates read them.
    written: Mapping[str, Any]


@dataclass(eq=False)
class UnitTestEntry:
    """Holds an entry of `unit_tests` as it stands in a property file."""

    block: Block
    folders: tuple[str, ...]


@dataclass
class Project:
    """Holds all that a project's models share. `loading` fills it in, and the later stages only read it."""

    folder: str
    env: dict[str, str]
    unset_env: frozenset[str]
    conventions: Conventions
    fields: Fields
    file: Block = field(default_factory=Block)
    name: str = ""
    default_schema: str = "main"
    # What the project's SQL may call the lake.
    database: str = ALIAS
    # The DuckDB file that dbt would build in.
    dbt_file: str = ""
    target: dict[str, Any] = field(default_factory=dict)
    profile_target: ProfileTarget = field(default_factory=ProfileTarget)
    threads: int = 0
    stop_on_stale_source: bool = False
    attachments: list[Attachment] = field(default_factory=list)
    # DuckDB's extensions, each with its functions and whether they are stable, and DuckDB's settings.
    extensions: dict[str, Mapping[str, bool]] = field(default_factory=dict)
    engine_settings: dict[str, str] = field(default_factory=dict)
    # The environment variables that gave a password, which was left out of its attachment.
    password_env: set[str] = field(default_factory=set)
    vars: dict[str, Any] = field(default_factory=dict)
    # What the paths of the installed packages start with.
    install_folder: str = "dbt_packages/"
    packages: dict[str, Package] = field(default_factory=dict)
    # The packages in which `adapter.dispatch` looks, for each namespace that the project file lists.
    search_orders: dict[str, list[str]] = field(default_factory=dict)
    macros: dict[str, Macro] = field(default_factory=dict)
    docs: dict[str, str] = field(default_factory=dict)
    defaults: Defaults = field(default_factory=dict)
    # The layers of fields from property files, by the model's name in lower case.
    properties: dict[str, list[Block]] = field(default_factory=dict)
    # A hash of the property files that name each model, so that an edit to one file spares the other models.
    property_stamps: dict[str, str] = field(default_factory=dict)
    # The versions of models, by their package and the stem of their file in lower case.
    versions: dict[tuple[Package | None, str], ModelVersion] = field(default_factory=dict)
    # The stems, in lower case, of the models' files that stand in several packages, or in one and in the project.
    namesakes: frozenset[str] = frozenset()
    # The entries of property files that say `overrides`, by the package and the name of the source that they change.
    source_overrides: dict[tuple[str, str], Block] = field(default_factory=dict)
    # What property files set for the tests that are written as queries, by their package and name.
    test_properties: dict[tuple[Package | None, str], Block] = field(default_factory=dict)
    selectors: list[NamedSelector] = field(default_factory=list)
    # Every .py file, by its path. A memo's project has none, since an edit to one concerns only what imports it.
    python_files: Mapping[str, bytes] = field(default_factory=dict)
    schedules: list[NamedSchedule] = field(default_factory=list)
    layout: Layout = _NO_LAYOUT
    sources: dict[tuple[str, str], Source] = field(default_factory=dict)
    unit_tests: list[UnitTestEntry] = field(default_factory=list)
    # The files that unit tests take rows from, by their package and their stem.
    fixtures: dict[Package | None, dict[str, File]] = field(default_factory=dict)
    report: Report = field(default_factory=Report)

    @property
    def float_is_double(self) -> bool:
        """dbt-duckdb's flag, for `dbt.type_float()` and a seed's `float` columns."""
        return self.has_flag("duckdb_float_as_double")

    def has_flag(self, name: str) -> bool:
        flags = self.file.get("flags")
        return isinstance(flags, dict) and flags.get(name) is True

    @functools.cached_property
    def source_tables(self) -> set[Table]:
        """Ask for these only once the property files are read."""
        return {source.table for source in self.sources.values()}

    def all_macros(self) -> Iterator[Macro]:
        yield from self.macros.values()
        for package in self.packages.values():
            yield from package.macros.values()

    def package_of(self, path: str) -> Package | None:
        """Returns None for a file of the project's own."""
        if not path.startswith(self.install_folder):
            return None
        return next((each for each in self.packages.values() if path.startswith(each.folder)), None)

    def version_in(self, path: str) -> ModelVersion | None:
        return self.versions.get((self.package_of(path), fold(stem_of(path)))) if self.versions else None

    def folders_of(self, path: str) -> tuple[str, ...]:
        """Returns ("staging",) for `src/models/staging/orders.sql`, where models stand in `src/models`."""
        package = self.package_of(path)
        return (package or self).layout.folders_of(path.removeprefix(package.folder if package else ""))

    def relation(self, source_name: str, table_name: str) -> Relation:
        """An undeclared source is the table of that name."""
        declared = self.sources.get((source_name, table_name))
        return declared.relation if declared else Relation(self.database, source_name, table_name)

    def defaults_for(self, section: str, *names: str, path: str = "") -> list[Block]:
        """Returns the defaults of the file at `path`, from the section's own down to the innermost folder's."""
        return _levels((self.package_of(path) or self).defaults, section, names)

    def overrides_for(self, section: str, *names: str, path: str) -> list[Block]:
        """Returns what the project sets for a package's file. It wins even over what that file says."""
        return _levels(package.overrides, section, names) if (package := self.package_of(path)) else []


def _levels(defaults: Defaults, section: str, names: tuple[str, ...]) -> list[Block]:
    keys = ((section, *names[:depth]) for depth in range(len(names) + 1))
    return [defaults[key] for key in keys if key in defaults]
