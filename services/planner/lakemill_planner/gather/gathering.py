"""Makes nodes from files. A node is reused while its file and all that it looked up are unchanged."""

import functools
from collections.abc import Hashable

from lakemill.hooks import RUN_START
from lakemill.tables import Table, fold
from lakemill.v1.hooks_pb2 import Operation
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_common.telemetry import tracer
from lakemill_planner import kinds
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.config.files import File, FileKind
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Project, Source
from lakemill_planner.dbt.context import template_names
from lakemill_planner.gather.declaring import declare, level_of
from lakemill_planner.gather.hooks import RunHooks, run_hooks, run_hooks_node
from lakemill_planner.gather.models import model_node
from lakemill_planner.gather.namesakes import told_apart, with_inherited_properties
from lakemill_planner.kinds.source_check import source_node, sql_test_node
from lakemill_planner.memo import Memo, digest
from lakemill_planner.nodes.draft import Declaration
from lakemill_planner.nodes.hooks import shared_scope
from lakemill_planner.nodes.node import Node, vet_all
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.render.adapter import Adapter
from lakemill_planner.render.references import Target
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.sql.definitions import Definitions
from lakemill_planner.sql.vetting import Scope
from lakemill_planner.sql.volatility import is_built_in

# What a node is made from: a model, an SQL test, a project's own hooks, or the sources that name one table.
Subject = Declaration | File | RunHooks | tuple[Source, ...]

_SUGGESTIONS = 50


class Gathering:
    """Makes the nodes of one plan, or finds them in the memo."""

    def __init__(self, project: Project, context: str, memo: Memo, report: Report) -> None:
        """`context` is a hash of all that the models share, but for the property files."""
        self._project, self._context, self._memo, self._report = project, context, memo, report
        self.renderer = Renderer(project, template_names)
        self._subjects: dict[Node, Subject] = {}

    def nodes(self, files: list[File], settings: LakeSettings, lake: LakeShapes, operation: Operation) -> list[Node]:
        """Renders each node with no adapter, and parses all their SQL in one batch. Their reports stay with them."""
        with tracer.start_as_current_span("planner.render"):
            rules, logic = kinds.by_file_kind(), (file for file in files if file.kind is not FileKind.SEED)
            parts = (part for file in logic for part in (file.path, file.content))
            self.renderer.files_hash = functools.cache(lambda: digest(*parts))
            models = (file for file in files if file.kind in rules and rules[file.kind].is_model(file))
            declarations = [self._declaration(file) for file in models]
            self._check_defaults(declarations)
            self._check_properties(declarations)
            declarations = with_inherited_properties(declarations, self.renderer)
            declarations = self._distinct(told_apart(declarations, self._project))
            self.scope = scope = self._scope_of(declarations, settings, lake)
            self._node_context = digest(self._context, *scope.bare_names, "", *sorted(scope.shadowed))
            tests, fresh = (file for file in files if file.kind is FileKind.TEST), []
            subjects: list[Subject] = [*declarations, *tests, *self._checked_sources()]
            subjects += run_hooks(self._project, operation, self._report)
            for subject in subjects:
                if not ((node := self._memo.get((self._node_context, subject))) and self._is_current(node)):
                    fresh.append(node := self._node(subject))
                self._subjects[node] = subject
            fresh += self._share_definitions(fresh)
        with tracer.start_as_current_span("planner.parse", attributes={"nodes": len(fresh)}):
            self._parse(fresh)
        # The nodes of the project's own hooks, and of an operation, are no part of the graph.
        self.run_nodes = [node for node, subject in self._subjects.items() if isinstance(subject, RunHooks)]
        return [node for node in self._subjects if node not in self.run_nodes]

    def _share_definitions(self, fresh: list[Node]) -> list[Node]:
        """Adds to the scope what hooks define, and makes anew the nodes that were vetted with other things."""
        first = [hook for node in self._subjects if node.name == RUN_START for hook in node.hooks]
        models = (node for node, subject in self._subjects.items() if isinstance(subject, Declaration))
        self.scope = shared_scope(self.scope, first, (hook for node in models for hook in node.hooks))
        stamp, current = self.scope.definitions.stamp, set(fresh)
        stale = (node for node in self._subjects if node not in current and node.shared.stamp != stamp)
        remade = {node: self._node(self._subjects[node]) for node in stale}
        self._subjects = {remade.get(node, node): subject for node, subject in self._subjects.items()}
        return list(remade.values())

    def render_again(self, node: Node, adapter: Adapter) -> Node:
        """Makes a node anew, with an adapter to answer its templates."""
        self.renderer.adapter, subject = adapter, self._subjects[node]
        self._subjects[node := self._node(subject)] = subject
        self._parse([node])
        return node

    def _parse(self, nodes: list[Node]) -> None:
        vet_all(nodes, self.scope)
        for node in nodes:
            self._keep((self._node_context, self._subjects[node]), node)

    def _keep(self, key: Hashable, made: Node | Declaration) -> None:
        self._memo.keep(key, made if made.report.reusable else None, reads_target=made.report.reads_target)

    def _declaration(self, file: File) -> Declaration:
        key, stamps = ("declaration", self._context, file), self._project.property_stamps
        declared: Declaration | None = self._memo.get(key)
        if not declared or any(stamps.get(name) != stamp for name, stamp in declared.property_stamps.items()):
            self._keep(key, declared := declare(file, self.renderer))
        return declared

    def _distinct(self, declarations: list[Declaration]) -> list[Declaration]:
        """The enabled models, of which no two share a name or a table. Tells the renderer of them."""
        targets: dict[str, Target] = {}
        by_name: dict[str, Declaration] = {}
        by_table: dict[Table, Declaration] = {}
        for declared in declarations:
            names = {fold(declared.name), *(fold(each.name) for each in declared.outputs)}
            package, version = (
                self._project.package_of(declared.file.path),
                self._project.version_in(declared.file.path),
            )
            # A `ref` with no version means the latest.
            aliases = {fold(declared.name.removesuffix(f".v{version.v}"))} if version and version.is_latest else set()
            names |= aliases
            if not declared.settings.get("enabled", True):
                self.renderer.disabled |= names
                self._report.wanted_env |= declared.report.wanted_env
                continue
            self._report.include(declared.report)
            if taken := names & by_name.keys():
                message = f"{by_name[min(taken)].file.path} already has the name {min(taken)!r}"
                self._report.error("duplicate_name", message, declared.settings.place_of("name"), "rename one of them")
                continue
            for name, usual, settings in declared.outputs:
                table = kinds.by_name()[declared.settings.get("materialized")].table_for(name, usual, self._project)
                if table in by_table:
                    message = f"{by_table[table].file.path} already builds {table}"
                    hint = "give one another `table_name`"
                    self._report.error("duplicate_target", message, settings.place_of("table_name"), hint)
                by_table[table], targets[fold(name)] = (
                    declared,
                    Target(declared.name, table, package.name if package else "", settings.get("event_time", "")),
                )
                targets |= dict.fromkeys(aliases, targets[fold(name)])
            by_name |= dict.fromkeys(names, declared)
        self.renderer.targets = targets
        return list(dict.fromkeys(by_name.values()))

    def _check_defaults(self, declarations: list[Declaration]) -> None:
        """Defaults under a mistyped folder would apply to nothing."""
        unused = {key for key in self._project.defaults if key[0] in ("models", "seeds", "snapshots") and len(key) > 1}
        models = (each for each in declarations if unused and not self._project.package_of(each.file.path))
        paths = {level_of(each, self._project) for each in models}
        for key in sorted(unused - {path[:end] for path in paths for end in range(2, len(path) + 1)}):
            hint = did_you_mean(key[-1], {part for path in paths for part in path[1:-1]})
            message = f"the settings under `{'.'.join(key)}` apply to nothing"
            self._report.warn("unused_defaults", message, self._project.defaults[key].place, hint)

    def _check_properties(self, declarations: list[Declaration]) -> None:
        """Tests that are declared for a mistyped name would never run."""
        known = {fold(name) for each in declarations for name in (each.name, *(output.name for output in each.outputs))}
        for index, name in enumerate(sorted(self._project.properties.keys() - known)):
            hint = did_you_mean(name, known if index < _SUGGESTIONS else (), "remove the entry")
            place = self._project.properties[name][0].place
            is_tolerated = conventions_at(self._project, place.path).tolerates_mistakes
            say = self._report.warn if is_tolerated else self._report.error
            say("unknown_model", f"there is no model named {name!r}", place, hint)

    def _scope_of(self, declarations: list[Declaration], settings: LakeSettings, lake: LakeShapes) -> Scope:
        project = self._project
        return Scope(
            settings,
            project.folder,
            "main" if project.conventions.sessions_in_main else project.default_schema,
            bare_names={fold(each.name): each for each in self._bare_elsewhere(declarations, lake)},
            lake_names=frozenset({ALIAS, fold(project.database)}),
            attached=frozenset(fold(each.alias) for each in project.attachments),
            database=project.database,
            shadowed=frozenset(filter(is_built_in, lake.macros())),
            definitions=Definitions(project.extensions, project.engine_settings),
        )

    def _bare_elsewhere(self, declarations: list[Declaration], lake: LakeShapes) -> list[Table]:
        """A bare name is looked up in the default schema, and then in `main`."""
        default = self._project.default_schema
        if fold(default) == "main":
            return []
        produced = [each.table for declared in declarations for each in declared.outputs]
        if self._project.conventions.sessions_in_main:
            return [table for table in produced if fold(table.schema) == fold(default)]
        in_main = dict.fromkeys([*(each for each in produced if each.schema == "main"), *lake.tables("main")])
        nearer = {*produced, *lake.tables(default)} if in_main else ()
        return [table for table in in_main if Table(default, table.name) not in nearer]

    def _checked_sources(self) -> list[tuple[Source, ...]]:
        by_table: dict[Table, list[Source]] = {}
        for source in self._project.sources.values():
            if source.freshness or source.settings.all_tests():
                by_table.setdefault(source.table, []).append(source)
        return [tuple(sources) for sources in by_table.values()]

    def _node(self, subject: Subject) -> Node:
        node = self._node_of(subject)
        if package := self._project.package_of(node.step.path):
            node.step.package = package.name
        return node

    def _node_of(self, subject: Subject) -> Node:
        if isinstance(subject, Declaration):
            return model_node(subject, self.renderer)
        if isinstance(subject, RunHooks):
            return run_hooks_node(subject, self.renderer)
        if isinstance(subject, File):
            return sql_test_node(subject, self.renderer)
        return source_node(subject, self.renderer)

    def _is_current(self, node: Node) -> bool:
        targets = self.renderer.targets or {}
        for name, target in node.looked_up.items():
            # Tables are equal whatever their letter case, but the SQL would not be.
            if not (now := targets.get(name)) or now != target or str(now.table) != str(target.table):
                return False
        if node.files_looked_up and any(
            self._project.python_files.get(path) != content for path, content in node.files_looked_up.items()
        ):
            return False
        return all(self._project.relation(*names) == relation for names, relation in node.sources_looked_up.items())
