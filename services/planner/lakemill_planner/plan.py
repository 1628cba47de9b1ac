"""Turns files into a manifest: it loads the project, gathers its nodes, binds them and assembles the models."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from lakemill.profiles import PROFILES
from lakemill.v1.manifest_pb2 import Manifest, ProjectSource
from lakemill.v1.planner_pb2 import PlanRequest
from lakemill.v1.step_pb2 import Attachment
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.telemetry import tracer
from lakemill_planner import hook_assembly, model_errors, project_checks, second_pass, unit_tests
from lakemill_planner.assembly import Assembly
from lakemill_planner.bind.binder import Binder
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.config.files import Contents, File, FileKind, contents_of
from lakemill_planner.config.project import Project
from lakemill_planner.gather.gathering import Gathering
from lakemill_planner.loading import loader, properties
from lakemill_planner.loading.targets import NoTargetError
from lakemill_planner.memo import Memo, Memos, digest
from lakemill_planner.nodes import exports
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import NOWHERE, ProjectError, Report
from lakemill_planner.refresh.explaining import explain


class Planning:
    """Plans projects, and keeps their memos from one plan to the next."""

    def __init__(self, settings: LakeSettings, lake: LakeShapes) -> None:
        self._settings, self._lake, self._memos = settings, lake, Memos()

    def plan(self, request: PlanRequest, manifest: Manifest) -> None:
        """Fills in `manifest`, which is too large to be copied lightly."""
        report, source = Report(), request.source
        slot = _slot_of(source)
        try:
            contents = contents_of(source)
            memo = self._memos.open(slot, request.environment)
            self._fill(manifest, request, contents, memo, report)
            self._memos.close(slot, memo, len(contents), sum(map(len, contents.values())))
        except NoTargetError as stopped:
            # The catalog needs the name to look up the target that the project has kept.
            manifest.name = stopped.project.name
            manifest.target.CopyFrom(stopped.project.profile_target)
            report.include(stopped.project.report)
        except ProjectError as error:
            report.add(error, NOWHERE)
        manifest.diagnostics.extend(report.in_order())
        manifest.wanted_env.extend(sorted(report.wanted_env))
        shared = (each.SerializeToString() for listed in (manifest.attachments, manifest.selectors) for each in listed)
        around = (manifest.setup, *manifest.run_hooks, manifest.operation)
        hooks = filter(None, (each.SerializeToString(deterministic=True) for each in around))
        manifest.hash = digest(*hooks, manifest.folder, *shared, *(model.content_hash for model in manifest.models))

    def gather(self, request: PlanRequest, attachments: Sequence[Attachment]) -> tuple[Gathering, list[Node]]:
        """Makes the nodes of a project that has been planned, for a run to replay their templates. Nothing is bound."""
        memo = self._memos.open(_slot_of(request.source), request.environment)
        project, files, context = self._project(request, contents_of(request.source), memo)
        # What is stored of the files may lack a secret that the attachments were read with.
        gathering = Gathering(replace(project, attachments=list(attachments)), context, memo, Report())
        return gathering, gathering.nodes(files, self._settings, self._lake, request.operation)

    def _fill(self, manifest: Manifest, request: PlanRequest, contents: Contents, memo: Memo, report: Report) -> None:
        with tracer.start_as_current_span("planner.config", attributes={"files": len(contents)}):
            project, files, context = self._project(request, contents, memo)
        report.include(project.report)
        manifest.name, manifest.default_schema = project.name, project.default_schema
        manifest.folder = project.folder if self._settings.local_files else ""
        manifest.threads, manifest.stop_on_stale_source = project.threads, project.stop_on_stale_source
        if project.profile_target.name:
            manifest.target.CopyFrom(project.profile_target)
        manifest.attachments.extend(project.attachments)
        manifest.password_env.extend(sorted(project.password_env))
        manifest.selectors.extend(project.selectors)
        manifest.schedules.extend(project.schedules)

        gathering = Gathering(project, context, memo, report)
        nodes = gathering.nodes(files, self._settings, self._lake, request.operation)
        report.include(*(node.report for node in gathering.run_nodes))
        if report.wanted_env or any(node.report.wanted_env for node in nodes):
            report.include(*(node.report for node in nodes))
            return
        if not nodes and not report.failed:
            report.error("no_models", "the folder has no models", NOWHERE, "add a .sql file, or run `lakemill init`")
        # An error up to here leaves names, tags or tables in doubt, so it is the whole project's. One that only
        # says what Lakemill lacks, such as a materialization, does not.
        lacking = [each for each in report.diagnostics if each.code == "unsupported"]
        settled = len(report.diagnostics)
        with tracer.start_as_current_span("planner.bind"), Binder(project, self._settings, self._lake, memo) as binder:
            graph, bound = second_pass.run(nodes, gathering, binder, report)
            units = unit_tests.plan(graph, gathering, binder, memo, report)
        project_checks.on_outside_tables(graph, binder.shapes, project, self._lake, report)
        project_checks.on_models(graph, bound, report)
        exporting = ((node.step, node.settings.place_of("export")) for node in graph.order if node.step.exports)
        exports.check_targets(exporting, project.attachments, report)
        project_checks.on_changed_columns(bound, self._lake, report)
        with tracer.start_as_current_span("planner.assemble", attributes={"models": len(graph.order)}):
            hook_assembly.add_to_manifest(manifest, gathering.scope.definitions, gathering.run_nodes, graph, report)
            manifest.models.extend(Assembly(graph, bound, units, memo).models())
        if report.failed:
            model_errors.attach(manifest, [*lacking, *report.diagnostics[settled:]])
        else:
            explain(manifest, binder.shapes, request.refresh_outlooks, report)

    def _project(self, request: PlanRequest, contents: Contents, memo: Memo) -> tuple[Project, list[File], str]:
        """Returns the project, its files, and a hash of what its nodes share, leaving out the properties of models."""
        project, files = loader.start(request, contents, self._settings)
        source = request.source
        shared = [file for file in files if file.kind in loader.SHARED_KINDS]
        given = (source.target, sorted(source.vars.items()), sorted(source.env.items()), sorted(source.unset_env))
        paths = (*loader.ROOT_FILES, *(package.file.place.path for package in project.packages.values()))
        # A version keeps only the chosen target of its profile, and its replays must find the nodes of its plan.
        root_files = (project.profile_target.yaml if path == PROFILES else contents.get(path, b"\0") for path in paths)
        macros_and_docs = (part for file in shared if _is_shared(file) for part in (file.path, file.content))
        context = digest(
            repr((project.default_schema, source.profile, *given)),
            *sorted(project.namesakes),
            *root_files,
            *macros_and_docs,
        )
        key = ("project", context, contents.get(PROFILES), request.environment, *shared)
        if remembered := memo.get(key):
            project = remembered
        else:
            loader.finish(project, shared)
            if project.report.reusable:
                memo.keep(key, project)
        if any(file.kind is FileKind.PYTHON for file in files):
            project = replace(
                project, python_files={path: code for path, code in contents.items() if path.endswith(".py")}
            )
        return project, files, digest(context, request.environment) if project.report.reads_target else context


def _slot_of(source: ProjectSource) -> Hashable:
    """A client that is asked for variables calls twice, and each round has a memo of its own."""
    return source.folder, bool(source.env or source.unset_env)


def _is_shared(file: File) -> bool:
    if file.kind is FileKind.PROPERTIES:
        return properties.describes_tests(file)
    return file.kind is FileKind.MACROS or (file.kind is FileKind.DOCS and b"enddocs" in file.content)
