"""From files to nodes. A file that has not changed, nor anything that it looked up, keeps its node."""

from lakemill.tables import RESERVED_PREFIX, Table, fold
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_common.telemetry import tracer
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.config.files import File, Kind
from lakemill_planner.config.project import Project, Source
from lakemill_planner.memo import Memo, digest
from lakemill_planner.nodes import python_code
from lakemill_planner.nodes.data_tests import sql_test_node
from lakemill_planner.nodes.declaration import Declaration, declare
from lakemill_planner.nodes.models import model_node
from lakemill_planner.nodes.node import Node, vet_all
from lakemill_planner.nodes.source_checks import source_node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.render.renderer import Renderer, Target
from lakemill_planner.sql.vetting import Scope
from lakemill_planner.sql.volatility import is_built_in

# What a node is made from: a model, an SQL test, or the sources that name one table.
Subject = Declaration | File | tuple[Source, ...]

_SUGGESTIONS = 50


class Gathering:
    def __init__(self, project: Project, context: str, memo: Memo, report: Report) -> None:
        """`context` covers all that the models share, less the property files."""
        self._project, self._context, self._memo, self._report = project, context, memo, report
        self._renderer = Renderer(project)

    def nodes(self, files: list[File], settings: LakeSettings, lake: LakeShapes) -> list[Node]:
        with tracer.start_as_current_span("planner.render"):
            declarations = [self._declaration(file) for file in files if _is_model(file)]
            self._check_defaults(declarations)
            declarations = self._distinct(declarations)
            self._check_properties(declarations)
            scope = self._scope(declarations, settings, lake)
            context = digest(self._context, *scope.bare_names, "", *sorted(scope.shadowed))
            subjects: list[Subject] = [
                *declarations,
                *(file for file in files if file.kind is Kind.TEST),
                *self._checked_sources(),
            ]
            nodes, fresh = [], {}
            for subject in subjects:
                key = (context, subject)
                if not ((node := self._memo.get(key)) and self._is_current(node)):
                    node = fresh[key] = self._node(subject)
                nodes.append(node)
        with tracer.start_as_current_span("planner.parse", attributes={"nodes": len(fresh)}):
            vet_all(fresh.values(), scope)
        for key, node in fresh.items():
            self._memo.keep(key, node if node.report.reusable else None, reads_target=node.report.reads_target)
        for node in nodes:
            self._report.include(node.report)
        return nodes

    def _declaration(self, file: File) -> Declaration:
        key = ("declaration", self._context, file)
        declared: Declaration | None = self._memo.get(key)
        if not (declared and declared.is_current(self._project)):
            declared = declare(file, self._renderer)
            self._memo.keep(
                key, declared if declared.report.reusable else None, reads_target=declared.report.reads_target
            )
        return declared

    def _distinct(self, declarations: list[Declaration]) -> list[Declaration]:
        """The enabled models, of which no two share a name or a table. Tells the renderer of them."""
        kept, targets = [], dict[str, Target]()
        by_name: dict[str, Declaration] = {}
        by_table: dict[Table, Declaration] = {}
        read_as_source = {source.table for source in self._project.sources.values()}
        for declared in declarations:
            names = {fold(declared.name), *(fold(each.name) for each in declared.outputs)}
            if not declared.enabled:
                self._renderer.disabled |= names
                self._report.wanted_env |= declared.report.wanted_env
                continue
            self._report.include(declared.report)
            if taken := names & by_name.keys():
                message = f"{by_name[min(taken)].file.path} already has the name {min(taken)!r}"
                self._report.error("duplicate_name", message, declared.settings.place_of("name"), "rename one of them")
                continue
            for name, table, settings in declared.outputs:
                if settings.get("materialized") == "ephemeral" and table in read_as_source:
                    table = Table(f"{RESERVED_PREFIX}_ephemeral", name)
                if table in by_table:
                    message, hint = (
                        f"{by_table[table].file.path} already builds {table}",
                        "give one another `table_name`",
                    )
                    self._report.error("duplicate_target", message, settings.place_of("table_name"), hint)
                by_table[table], targets[fold(name)] = declared, Target(declared.name, table)
            by_name |= dict.fromkeys(names, declared)
            kept.append(declared)
        self._renderer.targets = targets
        return kept

    def _check_defaults(self, declarations: list[Declaration]) -> None:
        """Defaults under a mistyped folder would apply to nothing."""
        unused = {key for key in self._project.defaults if key[0] in ("models", "seeds") and len(key) > 1}
        paths = {(each.section, *each.file.folders, each.name) for each in declarations} if unused else ()
        for key in sorted(unused - {path[:end] for path in paths for end in range(2, len(path) + 1)}):
            hint = did_you_mean(key[-1], {part for path in paths for part in path[1:-1]})
            message = f"the settings under `{'.'.join(key)}` apply to nothing"
            self._report.warn("unused_defaults", message, self._project.defaults[key].place, hint)

    def _check_properties(self, declarations: list[Declaration]) -> None:
        """Tests that are declared for a mistyped name would never run."""
        known = {fold(name) for each in declarations for name in (each.name, *(output.name for output in each.outputs))}
        say = self._report.warn if self._project.dbt else self._report.error
        for index, name in enumerate(sorted(self._project.properties.keys() - known - self._renderer.disabled)):
            hint = did_you_mean(name, known if index < _SUGGESTIONS else (), "remove the entry")
            say("unknown_model", f"there is no model named {name!r}", self._project.properties[name][0].place, hint)

    def _scope(self, declarations: list[Declaration], settings: LakeSettings, lake: LakeShapes) -> Scope:
        project = self._project
        return Scope(
            settings,
            project.folder,
            # dbt's sessions stay in `main`, whatever the target's schema.
            "main" if project.dbt else project.default_schema,
            bare_names={fold(each.name): each for each in self._bare_elsewhere(declarations, lake)},
            lake_names=frozenset({ALIAS, fold(project.database)}),
            attached=frozenset(fold(each.alias) for each in project.attachments),
            shadowed=frozenset(filter(is_built_in, lake.macros())),
        )

    def _bare_elsewhere(self, declarations: list[Declaration], lake: LakeShapes) -> list[Table]:
        """A bare name is looked up in the default schema, and then in `main`."""
        default = self._project.default_schema
        if fold(default) == "main":
            return []
        produced = [each.table for declared in declarations for each in declared.outputs]
        if self._project.dbt:
            return [table for table in produced if fold(table.schema) == fold(default)]
        if not (
            in_main := dict.fromkeys([*(each for each in produced if each.schema == "main"), *lake.tables("main")])
        ):
            return []
        nearer = {*produced, *lake.tables(default)}
        return [table for table in in_main if Table(default, table.name) not in nearer]

    def _checked_sources(self) -> list[tuple[Source, ...]]:
        by_table: dict[Table, list[Source]] = {}
        for source in self._project.sources.values():
            if source.freshness or source.settings.all_tests():
                by_table.setdefault(source.table, []).append(source)
        return [tuple(sources) for sources in by_table.values()]

    def _node(self, subject: Subject) -> Node:
        if isinstance(subject, Declaration):
            return model_node(subject, self._renderer)
        if isinstance(subject, File):
            return sql_test_node(subject, self._renderer)
        return source_node(list(subject), self._renderer)

    def _is_current(self, node: Node) -> bool:
        targets = self._renderer.targets or {}
        for name, target in node.looked_up.items():
            # Tables are equal whatever their letter case, but the SQL would not be.
            if not (now := targets.get(name)) or now.model != target.model or str(now.table) != str(target.table):
                return False
        return all(self._project.relation(*names) == relation for names, relation in node.sources_looked_up.items())


def _is_model(file: File) -> bool:
    return file.kind in (Kind.MODEL, Kind.SEED) or (file.kind is Kind.PYTHON and python_code.is_model(file.content))
