"""Runs the planner in this process, over a real lake, for tests that need no run."""

import dataclasses
import uuid

from lakemill.v1 import planner_pb2 as api
from lakemill.v1.manifest_pb2 import ProjectSource, Selection, SourceFile
from lakemill.v1.step_pb2 import Severity
from lakemill_common import engine
from lakemill_planner.planner import Planner


class Harness:
    """Plans and compiles projects that are given as a dict of files."""

    def __init__(self, settings, folder="/project"):
        self.settings, self.folder = settings, str(folder)
        self.planner = Planner(settings)

    def deployed(self, *allowed_locations):
        """The same lake as a deployment sees it."""
        return Harness(dataclasses.replace(self.settings, local_files=False, allowed_locations=allowed_locations))

    def lake(self):
        connection = engine.connect(self.settings)
        for statement in self.settings.attach_sql(f"DATA_PATH '{self.settings.data}'"):
            connection.execute(statement)
        return connection

    def plan(self, files, *, fresh=False, default_schema="", environment="", **source):
        """With `fresh`, nothing is remembered from earlier plans."""
        sent = [
            SourceFile(path=path, content=content.encode() if isinstance(content, str) else content)
            for path, content in files.items()
        ]
        folder = f"/{uuid.uuid4().hex}{self.folder}" if fresh else self.folder
        source = ProjectSource(files=sent, folder=folder, **source)
        return self.planner.Plan(
            api.PlanRequest(source=source, default_schema=default_schema, environment=environment)
        ).manifest

    def manifest(self, files, **options):
        """Of a project that must have no error."""
        manifest = self.plan(files, **options)
        assert said(manifest) == []
        return manifest

    def models(self, files, **options):
        return {model.name: model for model in self.manifest(files, **options).models}

    def errors(self, files, **options):
        return said(self.plan(files, **options))

    def steps(self, manifest, select=(), exclude=(), purpose=api.PURPOSE_BUILD, **request):
        selection = Selection(select=[select] if isinstance(select, str) else select, exclude=exclude)
        request = api.CompileRequest(manifest=manifest, selection=selection, purpose=purpose, **request)
        return {step.model: step for step in self.planner.Compile(request).snapshot.steps}


@dataclasses.dataclass
class Said:
    """A diagnostic, equal to another whatever their words."""

    code: str
    path: str
    line: int
    text: str = dataclasses.field(default="", compare=False)


def said(manifest, severity=Severity.SEVERITY_ERROR):
    found = (each for each in manifest.diagnostics if each.severity == severity)
    return [Said(each.code, each.path, each.line, f"{each.message} | {each.hint}") for each in found]


def header(*lines, sql="select 1 as id"):
    return "-- @model:\n" + "".join(f"--   {line}\n" for line in lines) + sql


def columns(model):
    return {column.name: column.type for column in model.columns}


def parents(model):
    return {edge.parent for edge in model.parents}
