"""The second pass over a model: with every table's name known, its SQL and its tests are rendered."""

import csv
import json

from lakemill.tables import Table, fold, identifier
from lakemill.v1.step_pb2 import Column, Materialization, Output, PythonCode, Seed, Step
from lakemill_planner import limits
from lakemill_planner.config.fields import TEMPLATES
from lakemill_planner.config.files import Kind
from lakemill_planner.memo import digest
from lakemill_planner.nodes import data_tests, incremental
from lakemill_planner.nodes.declaration import Declaration, Produced
from lakemill_planner.nodes.node import BATCH, BODY, Node
from lakemill_planner.nodes.python_code import PythonFacts
from lakemill_planner.problems import Place, Report, closest
from lakemill_planner.render.relation import Relation
from lakemill_planner.render.renderer import Renderer, Rendering, Target
from lakemill_planner.render.template import Call, Template
from lakemill_planner.sql import scratch
from lakemill_planner.sql.text import tidy

# A Python model's statements are `FROM <relation>`, under these prefixes.
PYTHON_REF, PYTHON_SOURCE, FROM = "ref:", "source:", "FROM "

_ONLY_DESCRIBING = ("description", "tags", "owner", "layer", "compute_profile", "env")


def model_node(declared: Declaration, renderer: Renderer) -> Node:
    return _Building(declared, renderer).node()


class _Building:
    def __init__(self, declared: Declaration, renderer: Renderer) -> None:
        self._declared, self._renderer, self._settings = declared, renderer, declared.settings
        kind = self._settings.get("materialized")
        # dbt rebuilds such a model on every run.
        if renderer.project.dbt and kind == "incremental" and self._settings.get("full_refresh"):
            kind = "table"
        step = Step(
            model=declared.name,
            materialization=Materialization.Value(f"MATERIALIZATION_{kind.upper()}"),
            path=declared.file.path,
            compute_profile=self._settings.get("compute_profile", ""),
        )
        tables = [renderer.table_of(each.name) or each.table for each in declared.outputs]
        self._node = Node(declared.name, self._settings, step, Report(declared.name), tables)
        self._node.looked_up = {
            fold(each.name): Target(declared.name, table) for each, table in zip(declared.outputs, tables, strict=True)
        }
        self._this = Relation(renderer.project.database, tables[0].schema, tables[0].name)
        self._is_incremental = step.materialization == Materialization.MATERIALIZATION_INCREMENTAL

    def node(self) -> Node:
        node, declared = self._node, self._declared
        filters_itself = True
        if declared.template:
            filters_itself = self._sql(declared.template)
        elif declared.python:
            filters_itself = self._python(declared.python)
        elif declared.file.kind is Kind.SEED:
            self._seed()
        if self._is_incremental:
            self._incremental(filters_itself)
        else:
            incremental.note_idle_fields(self._settings, node.report)
        for produced, table in zip(declared.outputs, node.tables, strict=True):
            if not node.is_ephemeral:
                node.step.outputs.append(self._output(produced))
            tested = Relation(self._this.database, table.schema, table.name)
            data_tests.add_declared(
                node, produced.name, produced.settings, tested, declared.file.folders, self._renderer
            )
        if declared.python and self._settings.outputs and self._settings.all_tests():
            hint = "put each test under the output that it checks"
            node.report.error(
                "bad_test",
                "a model with `outputs` has no table of its own to test",
                self._settings.place_of("tests"),
                hint,
            )
        return node

    def _sql(self, template: Template) -> bool:
        full = self._render(template, self._settings.place)
        self._refuse_other_refresh(template, full)
        self._node.add(BODY, self._in_contract_order(full), self._declared.text)
        if self._is_incremental and full.asks_if_incremental:
            batch = self._in_contract_order(self._render(template, self._settings.place, incremental=True))
            if batch.sql != full.sql:
                self._node.add(BATCH, batch, self._declared.text)
        return BATCH in self._node.statements or self._node.report.failed

    def _refuse_other_refresh(self, template: Template, full: Rendering) -> None:
        """One query serves a first build, where dbt's should_full_refresh() is false, and a full refresh."""
        if not full.asks_if_refreshing or full.failed or self._settings.get("full_refresh") is False:
            return
        refresh = Rendering(Report(), full.place, full.this, full.settings, full_refresh=True)
        self._renderer.render(template, refresh)
        self._node.report.wanted_env |= refresh.report.wanted_env
        self._node.report.reads_target |= refresh.report.reads_target
        if refresh.failed or refresh.sql.split() != full.sql.split():
            message = "a model whose SQL depends on `should_full_refresh()` is not supported"
            hint = "a first build and a full refresh run the same SQL: use is_incremental(), or a variable"
            self._node.report.error("unsupported", message, full.asks_if_refreshing, hint)

    def _in_contract_order(self, rendering: Rendering) -> Rendering:
        """dbt lays a table out as its contract does, and a reader's `select * ... union all` goes by position."""
        settings = self._settings
        is_table = settings.get("materialized") in ("table", "incremental")
        if self._renderer.project.dbt and is_table and settings.enforce_contract and settings.columns:
            names = ", ".join(identifier(column.name) for column in settings.columns.values())
            # The star keeps any other column, for the contract to refuse.
            rendering.sql = f"SELECT {names}, * EXCLUDE ({names}) FROM ({tidy(rendering.sql)}\n)"
        return rendering

    def _python(self, facts: PythonFacts) -> bool:
        node, settings = self._node, self._settings
        for function, prefix, calls in (("ref", PYTHON_REF, facts.refs), ("source", PYTHON_SOURCE, facts.sources)):
            for arguments, place in calls.items():
                template = Template("", [FROM, Call(function, arguments, {}, place.line)])
                node.add(
                    prefix + (arguments[-1] if function == "ref" else ".".join(arguments)),
                    self._render(template, place),
                )
        self._check_variables(facts)
        config = {key: value for key, value in settings.given.items() if key not in _ONLY_DESCRIBING}
        code = PythonCode(
            source=self._declared.text,
            config_json=json.dumps(config, default=str, sort_keys=True),
            env=settings.get("env", {}),
            named_outputs=bool(settings.outputs),
        )
        node.step.python.CopyFrom(code)
        node.step.volatility = "" if settings.get("deterministic") else "is Python without `deterministic: true`"
        node.fingerprint = digest(
            facts.hash, code.config_json, json.dumps(settings.get("env"), sort_keys=True), *settings.outputs
        )
        return facts.asks_if_incremental

    def _check_variables(self, facts: PythonFacts) -> None:
        """In SQL a table in `main` hides a variable of its name. dbt does the same, so there it is only a warning."""
        node = self._node
        seen = [
            *(target.table for target in node.refs.values()),
            *(Table(source.schema, source.identifier) for source in node.sources.values()),
            *(node.tables if self._is_incremental else ()),
        ]
        say = node.report.warn if self._renderer.project.dbt else node.report.error
        for table in seen:
            if fold(table.schema) == "main" and (place := facts.queries_variable(table.name)):
                message = f"in SQL, `{table.name}` means the table {table}, and not this variable"
                say("hidden_variable", message, place, "rename the variable")

    def _seed(self) -> None:
        node, settings, content = self._node, self._settings, self._declared.file.content
        if len(content) > limits.SEED_BYTES:
            message = f"the seed is larger than {limits.SEED_BYTES // 2**20} MiB"
            node.report.error("limit_exceeded", message, settings.place, "bring it in with `lakemill load`")
            return
        declared = {
            each.name: each.type for each in settings.columns.values() if each.type and settings.enforce_contract
        }
        types = declared | settings.get("column_types", {})
        if types and self._renderer.project.dbt:
            types = self._for_own_columns(types)
        if self._renderer.project.float_is_double:
            types |= {name: "double" for name, kind in types.items() if kind.strip().lower() == "float"}
        seed = Seed(
            csv=content,
            column_types={name: self._type(kind, settings.place_of("column_types")) for name, kind in types.items()},
            delimiter=settings.get("delimiter", ""),
            date_format=settings.get("date_format", ""),
            decimal_separator=settings.get("decimal_separator", ""),
        )
        if self._renderer.project.dbt:
            seed.iso_dates_only, seed.narrow_types = not seed.date_format, True
            seed.null_values.extend(("null", "NULL", "Null"))
        node.step.seed.CopyFrom(seed)
        node.fingerprint = digest(seed.SerializeToString(deterministic=True))

    def _for_own_columns(self, types: dict[str, str]) -> dict[str, str]:
        """dbt passes over a type for a column that the seed lacks, so one list can serve a folder of seeds."""
        lines = self._declared.file.content.decode("utf-8-sig", "replace").lstrip("\r\n").splitlines(keepends=True)
        try:
            header = next(csv.reader(lines, delimiter=self._settings.get("delimiter", ",")), [])
        except (csv.Error, TypeError, ValueError):
            return types  # Reading the seed will say what is wrong with it.
        names = {fold(name.strip()) for name in header}
        for name in types:
            if fold(name) not in names and (match := closest(name, header, cutoff=0.85)):
                message, place = (
                    f"the seed has no column {name!r} to give a type",
                    self._settings.place_of("column_types"),
                )
                self._node.report.warn("unknown_column", message, place, f"did you mean {match!r}?")
        return {name: kind for name, kind in types.items() if fold(name) in names}

    def _incremental(self, filters_itself: bool) -> None:
        node, settings = self._node, self._settings
        node.step.incremental.CopyFrom(
            incremental.settle(settings, node.report, filters_itself=filters_itself, dbt=self._renderer.project.dbt)
        )
        node.fingerprint = digest(node.fingerprint, incremental.fingerprint(node.step.incremental))
        for key in TEMPLATES:
            if text := settings.get(key):
                node.add(
                    key, self._render(Template.of(text), settings.place_of(key), incremental=True, is_snippet=True)
                )

    def _output(self, produced: Produced) -> Output:
        settings, report = produced.settings, self._node.report
        output = Output(
            name=produced.name,
            target=produced.table.message,
            description=settings.get("description", "").strip(),
            enforce_contract=settings.enforce_contract,
        )
        for column in settings.columns.values():
            kind = self._type(column.type, column.place) if column.type and settings.enforce_contract else ""
            output.columns.append(Column(name=column.name, type=kind, description=column.description))
            if settings.enforce_contract and not column.type:
                report.error(
                    "bad_contract",
                    f"the contract gives no type for {column.name!r}",
                    column.place,
                    "set its `data_type`",
                )
        if settings.enforce_contract and not settings.columns:
            hint = "list them under `columns`, each with its type"
            report.error("bad_contract", "the contract has no columns", settings.place_of("contract"), hint)
        return output

    def _type(self, written: str, place: Place) -> str:
        try:
            return str(scratch.type_named(written))
        except ValueError as error:
            self._node.report.error("bad_value", str(error), place)
            return ""

    def _render(
        self, template: Template, place: Place, *, incremental: bool = False, is_snippet: bool = False
    ) -> Rendering:
        rendering = Rendering(
            self._node.report, place, self._this, self._settings.for_templates(), incremental, is_snippet
        )
        return self._renderer.render(template, rendering)
