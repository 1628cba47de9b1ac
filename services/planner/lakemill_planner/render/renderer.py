"""Renders templates, and notes what each one asked for."""

import copy
import functools
import inspect
import re
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from lakemill.tables import Table, fold
from lakemill_planner import limits
from lakemill_planner.config.columns import ColumnSpec
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Package, Project
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block
from lakemill_planner.problems import Place, ProjectError, Report, did_you_mean
from lakemill_planner.render import sandbox
from lakemill_planner.render.adapter import Adapter, Described, ShapeQuestion
from lakemill_planner.render.inquiry import Inquiry
from lakemill_planner.render.namespaces import Namespaces
from lakemill_planner.render.references import Reference, Target
from lakemill_planner.render.scanning import HIDDEN_BRACE
from lakemill_planner.render.template import Call, Template

SECRET_PREFIX = "DBT_ENV_SECRET"

_ABSENT: Any = object()
_ONE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}\s*", re.DOTALL)
_CONFIG_CALL = re.compile(r"\bconfig\s*\(")
_TEST_MACRO = re.compile(r"(\w+__)?test_")
# Suggestions compare a name with every model's, so a project with thousands of bad refs gets only the first few.
_SUGGESTIONS = 50


@dataclass
class Rendering:
    """Holds what one rendering is about, and then what the template turned out to use."""

    report: Report
    # Where the template starts.
    place: Place
    this: Relation | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    columns: Sequence[ColumnSpec] = ()
    incremental: bool = False
    # The template is one value within a file, so each of its faults is reported at `place`.
    is_snippet: bool = False
    # A secret is left blank, where otherwise it is refused.
    blanks_secrets: bool = False
    # It is the query of a microbatch model, whose inputs are narrowed to the batch.
    in_batches: bool = False
    # It gets the root project's macros and variables, even if it is about a package's model.
    is_the_roots: bool = False

    sql: str = ""
    refs: dict[str, Target] = field(default_factory=dict)
    sources: dict[tuple[str, str], Relation] = field(default_factory=dict)
    config: list[Block] = field(default_factory=list)
    # dbt's `context`, in which macros may leave values for each other. It is filled when it is first named.
    context: dict[str, Any] = field(default_factory=dict)
    asks_if_incremental: bool = False
    refers_to_disabled: bool = False
    failed: bool = False


class Renderer:
    """Renders the templates of one plan. Until `targets` is set, it is in the first pass and `execute` is false."""

    def __init__(self, project: Project, template_names: Callable[["Renderer"], dict[str, Any]]) -> None:
        """`template_names` makes all that templates can name. It is called when the first template needs Jinja."""
        self.project, self._template_names = project, template_names
        self.adapter: Adapter | None = None
        # What answers the questions of the rendering at hand. See `deferring`.
        self.inquiry = Inquiry()
        # Gives a hash of all the project's files.
        self.files_hash: Callable[[], str] = str
        self.targets: dict[str, Target] | None = None
        self.disabled: set[str] = set()
        self.current = Rendering(Report(), Place())
        self._overrides_built_ins = any(each.name in ("ref", "source", "var") for each in project.all_macros())
        self._line = 0
        self._suggestions = _SUGGESTIONS
        self._seconds_left = limits.RENDER_SECONDS

    @functools.cached_property
    def macros_set_config(self) -> bool:
        macros = self.project.all_macros()
        return any(_CONFIG_CALL.search(each.text) for each in macros if not _TEST_MACRO.match(each.name))

    @functools.cached_property
    def macro_texts(self) -> dict[str, list[str]]:
        """The texts of all the macros that a word may call, in any package and by dispatch too."""
        texts = defaultdict(list)
        for macros in (self.project.macros, *(package.macros for package in self.project.packages.values())):
            for name, macro in macros.items():
                texts[name.removeprefix("default__").removeprefix("duckdb__")].append(macro.text)
                texts[name].append(macro.text)
        return texts

    @property
    def executes(self) -> bool:
        return self.targets is not None and self.inquiry.executes

    @functools.cached_property
    def namespaces(self) -> Namespaces:
        return Namespaces(self.project, self.note_names_in)

    @property
    def package(self) -> Package | None:
        """The package that the template at hand belongs to, or None if it is the project's own."""
        return None if self.current.is_the_roots else self.project.package_of(self.current.place.path)

    @property
    def vars(self) -> dict[str, Any]:
        return (self.package or self.project).vars

    @functools.cached_property
    def names(self) -> dict[str, Any]:
        return self._template_names(self)

    def render(self, template: Template, rendering: Rendering, **extra: Any) -> Rendering:
        outer, self.current = self.current, rendering
        try:
            rendering.sql = self.as_sql(self.text_of(template, extra))
        except Exception as error:  # A template can raise whatever Python can.
            self.fail(error, reversed(list(traceback.walk_tb(error.__traceback__))))
        finally:
            self.current = outer
        return rendering

    def value(self, written: Any, rendering: Rendering) -> Any:
        """Renders each text within a YAML value. A text that is one expression keeps that expression's type."""
        if isinstance(written, dict):
            rendered = {key: self.value(each, rendering) for key, each in written.items()}
            return written.with_values(rendered) if isinstance(written, Block) else rendered
        if isinstance(written, list):
            return [self.value(each, rendering) for each in written]
        if not isinstance(written, str) or ("{{" not in written and "{%" not in written):
            return written
        template, kept = Template.of(written, eager=True), list[Any]()
        if (template.pieces is None or "var(" in written) and (found := _ONE_EXPRESSION.fullmatch(written)):
            self.render(Template(f"{{{{ _keep(({found[1]})) }}}}", None), rendering, _keep=kept.append)
            result = kept[0] if kept else ""
            return result if isinstance(result, bool | int | float | list | dict | None) else str(result or "")
        return self.render(template, rendering).sql

    def text_of(self, template: Template, extra: dict[str, Any] | None = None) -> str:
        """Renders a template as part of the current rendering, and lets its errors pass."""
        if template.pieces is not None and not (template.text and self._overrides_built_ins):
            return "".join(self._called(each) if isinstance(each, Call) else each for each in template.pieces)
        self.note_names_in(template.text)
        this = self.current.this
        schema = this.schema if this else self.project.default_schema
        self.names.update(this=this, schema=schema, execute=self.executes)
        started = time.monotonic()
        path = "" if self.current.is_snippet else self.current.place.path
        deadline = started + min(limits.TEMPLATE_SECONDS, self._seconds_left)
        try:
            with self.namespaces.inside(self.package):
                names: Any = self.namespaces.names.new_child(extra) if extra else self.namespaces.names
                return sandbox.run(
                    template.text, path, names, deadline, conventions_at(self.project, self.current.place.path)
                )
        finally:
            self._seconds_left -= time.monotonic() - started

    def renew_time(self) -> None:
        """Gives the templates as much time as they have at the start of a plan."""
        self._seconds_left = limits.RENDER_SECONDS

    @staticmethod
    def as_sql(text: object) -> str:
        """Returns a piece of a template's output with the SQL's own braces back in it."""
        return str(text).replace(HIDDEN_BRACE, "{")

    def note_names_in(self, text: str) -> None:
        """Notes whether a template may read the target, which it can do only by one of these names."""
        self.inquiry.texts.add(text)
        self.current.report.reads_target |= "target" in text or "generate_schema_name_for_env" in text

    def fail(self, error: Exception, frames: Iterable[tuple[FrameType, int]] | None = None) -> None:
        """Reports a fault at the line being rendered. The template may go on, to show its other faults."""
        if not isinstance(error, ProjectError):
            message = "macros call each other without end" if isinstance(error, RecursionError) else str(error)
            error = ProjectError("bad_template", message or type(error).__name__)
        self.current.failed = True
        self.current.report.add(error, self.place(frames))

    def place(self, frames: Iterable[tuple[FrameType, int]] | None = None) -> Place:
        base = self.current.place
        if self._line:
            return base if self.current.is_snippet else Place(base.path, self._line)
        for frame, line in traceback.walk_stack(inspect.currentframe()) if frames is None else frames:
            if (template := frame.f_globals.get("__jinja_template__")) and template.name:
                return Place(template.name, template.get_corresponding_lineno(line))
        return base

    def ref(self, *names: Any, **version: Any) -> Relation:
        """`ref('model')` or `ref('package', 'model')`, each with or without `v=2`."""
        asked, project = Reference.of(*names, **version), self.project
        if self.targets is None:
            # A setting such as `delta_keys_sql` is rendered again, once the targets are known.
            return Relation(project.database, project.default_schema, asked.model, f"{{{{ {asked.call} }}}}")
        if key := asked.key_in(self.targets, self.package, project):
            target = self.current.refs[key] = self.targets[key]
            relation = Relation(project.database, target.table.schema, target.table.name, is_planned=True)
            return (
                replace(relation, event_time=target.event_time, in_batches=True)
                if self.current.in_batches
                else relation
            )
        if fold(asked.name) in self.disabled:
            self.current.refers_to_disabled = True
            self.fail(
                ProjectError("unknown_ref", f"the model {asked.name!r} is disabled", "enable it, or remove the ref")
            )
        else:
            self._suggestions -= 1
            self.fail(asked.not_found(self.targets, project, suggests=self._suggestions > 0))
        return Relation(project.database, project.default_schema, asked.model)

    def source(self, source_name: str, table_name: str) -> Relation:
        names = str(source_name), str(table_name)
        relation = self.current.sources[names] = self.project.relation(*names)
        return replace(relation, in_batches=True) if self.current.in_batches else relation

    def describe(self, table: Table) -> Described | None:
        """Tells of a parent as it will be built, and of any other table as the lake has it."""
        if not self.executes:
            return None
        this = self.current.this
        if this and table == Table(this.schema, this.identifier):
            is_planned = this.is_planned  # A model that names itself with `ref` means `this`.
        else:
            is_planned = any(target.table == table for target in self.current.refs.values())
        return self.inquiry.describe(ShapeQuestion(table, is_planned))

    def config(self, fields: dict[str, Any] | None = None, /, **keywords: Any) -> str:
        given = {**(fields or {}), **keywords}
        for name in ("pre", "post"):
            if {f"{name}_hook", f"{name}-hook"} <= given.keys():
                message = f"`{name}_hook` and `{name}-hook` are both set"
                self.fail(ProjectError("bad_value", message, "give one of them a list of the hooks"))
        self.current.config.append(Block({str(key): value for key, value in given.items()}, self.place()))
        return ""

    def var(self, name: str, default: Any = _ABSENT) -> Any:
        value = self.vars.get(name, default)
        if value is _ABSENT:
            hint = did_you_mean(name, self.vars, f"pass --var {name}=VALUE, or set it under `vars`")
            self.fail(ProjectError("unknown_var", f"the variable {name!r} is not set", hint))
            return ""
        if name not in self.vars:
            return default
        if isinstance(value, str) and ("{{" in value or "{%" in value):
            return self.text_of(Template.of(value, eager=True))
        return copy.deepcopy(value)

    def env_var(self, name: str, default: Any = _ABSENT) -> Any:
        if name.startswith(SECRET_PREFIX):
            if not self.current.blanks_secrets:
                hint = "rendered SQL and settings are stored and shown: keep secrets out of them"
                self.fail(ProjectError("secret_in_sql", f"{name} is a secret, which only a profile may read", hint))
            return ""
        if name in self.project.env:
            return self.project.env[name]
        if name not in self.project.unset_env:
            self.current.report.wanted_env.add(name)
        elif default is _ABSENT:
            message = f"the environment variable {name} is not set"
            self.fail(ProjectError("unknown_env_var", message, "set it, or give env_var() a default"))
        # "0" also passes for a number, so the template can go on and name the other variables that it needs.
        return "0" if default is _ABSENT else default

    def is_incremental(self) -> bool:
        self.current.asks_if_incremental = True
        return self.current.incremental

    def _called(self, call: Call) -> str:
        function: Callable[..., object] = getattr(self, call.function)
        self._line = call.line
        try:
            return str(function(*call.arguments, **call.keywords))
        except TypeError:
            self.fail(ProjectError("bad_template", "source() takes two names", "write source('schema', 'table')"))
            return ""
        finally:
            self._line = 0
