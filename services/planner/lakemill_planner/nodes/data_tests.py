"""Renders tests, both those declared on a table and those written as a query, and adds them to a node."""

import functools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Deferred, Severity, Test
from lakemill_planner.config import values
from lakemill_planner.config.columns import TestSpec
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File, text_of
from lakemill_planner.config.header import split_header
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Project
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block, refuse_unknown
from lakemill_planner.memo import digest
from lakemill_planner.nodes import dbt_test_ids
from lakemill_planner.nodes.builtin_tests import BUILT_IN, Term
from lakemill_planner.nodes.dbt_test_ids import Tested
from lakemill_planner.nodes.node import DataTest, Node, Statement
from lakemill_planner.problems import BadValueError, Place, ProjectError, Report, did_you_mean
from lakemill_planner.render.deferring import Planned, planned
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Template
from lakemill_planner.sql.text import is_balanced, tidy

_SETTINGS = (
    *("name", "severity", "where", "warn_if", "error_if", "enabled", "limit", "fail_calc"),
    *("description", "tags", "meta", "store_failures", "store_failures_as", "schema", "database", "alias", "group"),
    *("docs", "static_analysis"),
)
_THRESHOLD = re.compile(r"\s*(!=|<>|==?|[<>]=?)\s*(\d{1,18})\s*", re.ASCII)
_BARE_CALL = re.compile(r"\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*", re.DOTALL)
_FAILURES = "_lakemill_failures"
_CUSTOM_CALL = Template("{{ _test(**_arguments) }}", None)


@dataclass
class _TestRendering(Rendering):
    """Holds a rendering of a test, whose `settings` are the test's."""

    # Absent if the test is disabled, or has a fault.
    test: Test | None = None


def add_declared(
    node: Node,
    subject: str,
    settings: Settings,
    tested: Relation,
    folders: tuple[str, ...],
    renderer: Renderer,
) -> None:
    names = Counter[str]()
    for spec in settings.all_tests():
        if conventions_at(renderer.project, spec.place.path).tests_go_by_property_file:
            # dbt leaves out the first folder alone, even where the models' own is `src/models`.
            package = renderer.project.package_of(spec.place.path)
            folders = tuple(spec.place.path.removeprefix(package.folder if package else "").split("/")[1:-1])
        recipe = functools.partial(_declared_rendering, spec, subject, tested, folders)
        arguments = functools.partial(_arguments_of, spec, folders, renderer)
        # Build records go by this key, so it must not change when another test is added.
        key = digest(subject, spec.kind, spec.column, repr(spec.options))
        if added := _add(node, planned(recipe, renderer, Report(node.name), arguments), key, renderer):
            in_dbt = _in_dbt(node, subject, renderer.project)
            added.dbt_metadata = dbt_test_ids.metadata_of(spec, in_dbt)
            name = dbt_test_ids.dbt_name(spec, in_dbt, added.dbt_metadata)
            # dbt refuses two tests that differ only in their settings, and so has no id for the second.
            added.test.dbt_name = f"{name}_{names[name] + 1}" if names[name] else name
            names[name] += 1


def _in_dbt(node: Node, subject: str, project: Project) -> Tested:
    if node.is_check:
        return Tested.source(*next(names for names in node.sources if subject == "_".join(("source", *names))))
    if version := project.version_in(node.step.path):
        return Tested.model(version.name, version.v)
    # A model has its package before its name if another has the same one.
    package = project.package_of(node.step.path)
    return Tested.model(subject.removeprefix(f"{package.name}.") if package else subject)


def add_written(node: Node, file: File, renderer: Renderer) -> None:
    """Adds the test that a file holds as a query."""
    project, place = renderer.project, node.settings.place
    with node.report.catching(file.stem, place):
        header, text = split_header(text_of(file.path, file.content), file.path, "--", project.fields.names)
        recipe = functools.partial(_written_rendering, file, header, text)
        arguments = functools.partial(_written_defaults, file, renderer)
        _add(node, planned(recipe, renderer, Report(), lambda: (header, arguments())), file.path, renderer, text)


def _declared_rendering(
    spec: TestSpec, subject: str, tested: Relation, folders: tuple[str, ...], renderer: Renderer, report: Report
) -> Rendering:
    rendering = _TestRendering(report, spec.place, tested, is_snippet=True)
    with report.catching(spec.kind, spec.place):
        rendering.settings = options = _defaults(renderer, folders, spec.place.path)
        options |= _rendered(spec.options, rendering, renderer) | _overrides(renderer, folders, spec.place.path)
        if values.flag(options.get("enabled", True)) and not rendering.failed:
            test, rendering.sql = _declared(spec, options, rendering, renderer)
            options |= _overrides(renderer, folders, spec.place.path)
            words = " ".join((spec.kind, subject, *(test.columns or [spec.column])))
            test.name = "_".join(re.findall(r"\w+", words))
            _configure(test, rendering)
    return rendering


def _written_rendering(file: File, header: Block, text: str, renderer: Renderer, report: Report) -> Rendering:
    project, options = renderer.project, _written_defaults(file, renderer)
    rendering = _TestRendering(report, Place(file.path, 1), settings=options)
    with report.catching(file.stem, rendering.place):
        renderer.render(Template.of(text, eager=conventions_at(project, file.path).renders_comments), rendering)
        for layer in (header, *rendering.config):
            if not conventions_at(project, file.path).allows_unknown_fields:
                refuse_unknown(layer, _SETTINGS, "a test")
            options |= layer
        options |= _overrides(renderer, (*file.folders, file.stem), file.path)
        if values.flag(options.get("enabled", True)):
            _configure(Test(name=file.stem, kind="sql"), rendering)
        else:
            # The faults of a disabled test do not count.
            rendering.report = Report(reads_target=report.reads_target)
    return rendering


def _arguments_of(spec: TestSpec, folders: tuple[str, ...], renderer: Renderer) -> object:
    return spec.kind, spec.column, _defaults(renderer, folders, spec.place.path) | spec.options


def _add(node: Node, made: Planned, key: str, renderer: Renderer, written: str = "") -> DataTest | None:
    rendering, added = made.rendering, None
    assert isinstance(rendering, _TestRendering)
    if (test := rendering.test) and not rendering.failed:
        statement = Statement(rendering.sql, rendering.place, written, planned=made)
        names_only_columns = test.kind in ("not_null", "unique") and not rendering.settings.get("where")
        template = Deferred(model=node.name, path=("tests", key))
        if package := renderer.project.package_of(test.path):
            test.package = package.name
        node.tests.append(added := DataTest(test, statement, rendering.refs, names_only_columns, template))
    node.remember(rendering)
    node.test_answers |= made.answers
    missing = next((each for each in rendering.report.diagnostics if each.code == "unknown_ref"), None)
    # As in dbt, a test goes when a model that it reads is disabled.
    if rendering.refers_to_disabled:
        node.report.uncacheable = True
    elif missing and conventions_at(renderer.project, rendering.place.path).tolerates_mistakes:
        node.report.uncacheable = True
        node.report.warn(missing.code, f"the test is left out: {missing.message}", rendering.place, missing.hint)
    else:
        node.report.include(rendering.report)
    return added


def _defaults(renderer: Renderer, folders: tuple[str, ...], path: str) -> dict[str, Any]:
    layers = renderer.project.defaults_for("tests", *folders, path=path)
    return {key: value for layer in layers for key, value in layer.items()} | _overrides(renderer, folders, path)


def _written_defaults(file: File, renderer: Renderer) -> dict[str, Any]:
    project, level = renderer.project, (*file.folders, file.stem)
    properties = project.test_properties.get((project.package_of(file.path), file.stem), Block())
    return _defaults(renderer, level, file.path) | properties | _overrides(renderer, level, file.path)


def _overrides(renderer: Renderer, folders: tuple[str, ...], path: str) -> dict[str, Any]:
    """What the project sets for a package's test wins over what the test says."""
    layers = renderer.project.overrides_for("tests", *folders, path=path)
    return {key: value for layer in layers for key, value in layer.items()}


def _rendered(options: dict[str, Any], rendering: Rendering, renderer: Renderer) -> dict[str, Any]:
    def with_braces(key: str, value: Any) -> Any:
        is_name = key == "to" and isinstance(value, str) and re.fullmatch(r"[\w -]+", value)
        if is_name and not conventions_at(renderer.project, rendering.place.path).test_arguments_are_sql:
            value = f"ref({value!r})"
        return f"{{{{ {value.strip()} }}}}" if isinstance(value, str) and _BARE_CALL.fullmatch(value) else value

    return {key: renderer.value(with_braces(key, options[key]), rendering) for key in options if key != "description"}


def _declared(spec: TestSpec, options: dict[str, Any], rendering: Rendering, renderer: Renderer) -> tuple[Test, str]:
    project, tested = renderer.project, rendering.this
    assert tested
    kind = spec.kind.removeprefix(f"{project.name}.").removeprefix("dbt.")
    where = values.text(options.get("where") or "")
    if where and not is_balanced(where):
        raise ValueError("has a `where` whose parentheses or quotes do not match")
    rows = f"(SELECT * FROM {tested} WHERE {where}\n)" if where else tested
    arguments = {key: value for key, value in options.items() if key not in _SETTINGS}
    if conventions_at(project, spec.place.path).allows_unknown_fields:
        # What a folder or `config` sets is a setting, even one of the project's own making.
        arguments = {key: arguments[key] for key in arguments if key in spec.options and key not in spec.configured}
    test = Test(kind=kind)
    if macro := renderer.namespaces.generic_test(kind, project.package_of(spec.place.path)):
        test.columns.extend(filter(None, [spec.column and Term.of(spec.column).column]))
        given = {"model": rows, **({"column_name": spec.column} if spec.column else {}), **arguments}
        renderer.render(_CUSTOM_CALL, rendering, _test=macro, _arguments=given)
        # What the YAML says wins over what the test's macro says.
        options |= {key: value for layer in rendering.config for key, value in layer.items() if key not in spec.options}
        if kind in BUILT_IN:
            test.kind = f"custom_{kind}"
        return test, rendering.sql
    if kind not in BUILT_IN:
        hint = did_you_mean(kind, [*BUILT_IN, *renderer.namespaces.generic_tests()])
        if (package := kind.rpartition(".")[0]) and package not in project.packages:
            hint = f"list the package {package!r} in packages.yml, and run `lakemill deps`"
        raise ProjectError("unknown_test", f"there is no test named {kind!r}", hint)
    is_sql = conventions_at(project, spec.place.path).test_arguments_are_sql
    if is_sql and isinstance(listed := arguments.get("values"), list):
        # dbt does not escape them, so its users do.
        arguments["values"] = [each.replace("''", "'") if isinstance(each, str) else each for each in listed]
    return test, _built_in(test, spec, arguments, str(rows), where, tested)


def _built_in(test: Test, spec: TestSpec, arguments: dict[str, Any], rows: str, where: str, tested: Relation) -> str:
    write, required, optional = BUILT_IN[test.kind]
    written = spec.options.with_values({key: spec.options[key] for key in spec.options if key in arguments})
    refuse_unknown(written, (*required, *optional, *_SETTINGS), f"`{test.kind}`")
    terms = [Term.of(each) for each in values.names(arguments.get("columns") or spec.column or [])]
    if missing := [key for key in required if key not in arguments]:
        raise ValueError(f"needs `{missing[0]}`")
    if not terms and test.kind != "check":
        raise BadValueError("needs a column", "write it as `tests: {column: [test]}`")
    check = write(rows, terms, arguments)
    if not all(term.column for term in terms):
        return check.sql
    if not (where and test.kind == "unique"):
        test.columns.extend(term.column for term in terms)
    if not tested.sql and (check.offends or check.aggregate):
        conditions = " AND ".join(filter(None, (where and f"({where}\n)", check.offends and f"({check.offends})")))
        only = f" FILTER (WHERE {conditions})" if conditions else ""
        test.scan.table.CopyFrom(Table(tested.schema, tested.identifier).message)
        test.scan.aggregate = check.aggregate(only) if check.aggregate else f"count(*){only}"
        test.scan.row_by_row = bool(check.offends)
    return check.sql


def _configure(test: Test, rendering: _TestRendering) -> None:
    """Applies the settings that every test has, and gives the test to its rendering."""
    options = rendering.settings
    warns = values.one_of("error", "warn")(options.get("severity", "error")) == "warn"
    test.name = values.name(options.get("name") or test.name)
    test.severity = Severity.SEVERITY_WARN if warns else Severity.SEVERITY_ERROR
    test.warn_if, test.error_if = thresholds = [_threshold(options, key) for key in ("warn_if", "error_if")]
    test.path, test.line = rendering.place
    if kept_as := options.get("store_failures_as"):
        test.store_failures = values.one_of("table", "view", "ephemeral")(kept_as) != "ephemeral"
    elif options.get("store_failures") is not None:
        test.store_failures = values.flag(options["store_failures"])
    if is_limited := options.get("limit") is not None:
        rendering.sql = f"FROM ({tidy(rendering.sql)}\n) LIMIT {values.count(options['limit'])}"
    calculation = values.text(options.get("fail_calc") or "count(*)")
    if fold(calculation).replace(" ", "") != "count(*)":
        test.failures_column, rendering.sql = _FAILURES, _with_failures(rendering.sql, calculation)
    # A scan only tells that there is no offending row, which some thresholds count as a failure.
    if is_limited or test.failures_column or any(each.startswith(("<", "=", "!=", ">= 0")) for each in thresholds):
        test.ClearField("scan")
    rendering.test = test


def _with_failures(sql: str, calculation: str) -> str:
    """Puts the result of `fail_calc` beside each row. It stays one query, so it is vetted and rendered as one."""
    if not is_balanced(calculation):
        raise ValueError("has a `fail_calc` whose parentheses or quotes do not match")
    failures = f"SELECT {calculation}\nAS {_FAILURES} FROM dbt_internal_test"
    return f"WITH dbt_internal_test AS ({tidy(sql)}\n) FROM ({failures}) LEFT JOIN dbt_internal_test ON true"


def _threshold(options: dict[str, Any], key: str) -> str:
    if not (found := _THRESHOLD.fullmatch(values.text(options.get(key) or "!= 0"))):
        raise BadValueError(f"has a `{key}` that is no comparison", "write it like '> 10'")
    threshold = f"{ {'<>': '!=', '==': '='}.get(found[1], found[1]) } {int(found[2])}"
    return "" if threshold == "!= 0" else threshold
