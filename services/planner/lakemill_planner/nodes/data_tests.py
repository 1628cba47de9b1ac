"""Renders tests, both those declared on a table and those written as a query, and adds them to a node."""

import re
from typing import Any

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Severity, Test
from lakemill_planner.config import values
from lakemill_planner.config.columns import TestSpec
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File, text_of
from lakemill_planner.config.header import split_header
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import refuse_unknown
from lakemill_planner.nodes.builtin_tests import BUILT_IN, Term
from lakemill_planner.nodes.node import DataTest, Node, Statement
from lakemill_planner.problems import BadValueError, ProjectError, Report, did_you_mean, unsupported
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
_CUSTOM_CALL = Template("{{ _test(**_arguments) }}", None)


def add_declared(
    node: Node, subject: str, settings: Settings, tested: Relation, folders: tuple[str, ...], renderer: Renderer
) -> None:
    for spec in settings.all_tests():
        rendering = Rendering(Report(node.name), spec.place, tested, is_snippet=True)
        with rendering.report.catching(spec.kind, spec.place):
            options = _defaults(renderer, folders) | _rendered(spec.options, rendering, renderer)
            if values.flag(options.get("enabled", True)) and not rendering.failed:
                test, sql = _declared(spec, options, rendering, renderer)
                words = " ".join((spec.kind, subject, *(test.columns or [spec.column])))
                test.name = "_".join(re.findall(r"\w+", words))
                _add(node, test, options, rendering, Statement(sql, spec.place))
        _finish(node, rendering)


def add_written(node: Node, file: File, renderer: Renderer) -> None:
    """Adds the test that a file holds as a query."""
    project, place = renderer.project, node.settings.place
    rendering = Rendering(Report(), place)
    with rendering.report.catching(file.stem, place):
        header, text = split_header(text_of(file.path, file.content), file.path, "--", project.fields.names)
        renderer.render(Template.of(text, eager=project.conventions.renders_comments), rendering)
        options = _defaults(renderer, (*file.folders, file.stem))
        for layer in (header, *rendering.config):
            if not project.conventions.allows_unknown_fields:
                refuse_unknown(layer, _SETTINGS, "a test")
            options |= layer
        if not values.flag(options.get("enabled", True)):
            node.report.reads_target = rendering.report.reads_target
            return
        _add(node, Test(name=file.stem, kind="sql"), options, rendering, Statement(rendering.sql, place, text))
    _finish(node, rendering)


def _finish(node: Node, rendering: Rendering) -> None:
    node.remember(rendering)
    node.test_answers |= rendering.answers
    # As in dbt, a test goes when a model that it reads is disabled.
    if rendering.refers_to_disabled:
        node.report.uncacheable = True
    else:
        node.report.include(rendering.report)


def _defaults(renderer: Renderer, folders: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for layer in renderer.project.defaults_for("tests", *folders) for key, value in layer.items()}


def _rendered(options: dict[str, Any], rendering: Rendering, renderer: Renderer) -> dict[str, Any]:
    def with_braces(key: str, value: Any) -> Any:
        is_name = key == "to" and isinstance(value, str) and re.fullmatch(r"[\w -]+", value)
        if is_name and not renderer.project.conventions.test_arguments_are_sql:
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
    if project.conventions.test_arguments_are_sql and isinstance(listed := arguments.get("values"), list):
        # dbt does not escape them, so its users do.
        arguments["values"] = [each.replace("''", "'") if isinstance(each, str) else each for each in listed]
    return test, _built_in(test, spec, arguments, str(rows), where, tested)


def _built_in(test: Test, spec: TestSpec, arguments: dict[str, Any], rows: str, where: str, tested: Relation) -> str:
    write, required, optional = BUILT_IN[test.kind]
    refuse_unknown(spec.options, (*required, *optional, *_SETTINGS), f"`{test.kind}`")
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


def _add(node: Node, test: Test, options: dict[str, Any], rendering: Rendering, statement: Statement) -> None:
    if fold(values.text(options.get("fail_calc", "count(*)"))).replace(" ", "") != "count(*)":
        raise unsupported("`fail_calc`", "let the query give one row for each failure")
    warns = values.one_of("error", "warn")(options.get("severity", "error")) == "warn"
    test.name = values.name(options.get("name") or test.name)
    test.severity = Severity.SEVERITY_WARN if warns else Severity.SEVERITY_ERROR
    test.warn_if, test.error_if = thresholds = [_threshold(options, key) for key in ("warn_if", "error_if")]
    test.path, test.line = statement.place
    if is_limited := options.get("limit") is not None:
        statement.text = f"FROM ({tidy(statement.text)}\n) LIMIT {values.count(options['limit'])}"
    # A scan only tells that there is no offending row, which some thresholds count as a failure.
    if is_limited or any(each.startswith(("<", "=", "!=", ">= 0")) for each in thresholds):
        test.ClearField("scan")
    if not rendering.failed:
        names_only_columns = test.kind in ("not_null", "unique") and not options.get("where")
        node.tests.append(DataTest(test, statement, rendering.refs, names_only_columns))


def _threshold(options: dict[str, Any], key: str) -> str:
    if not (found := _THRESHOLD.fullmatch(values.text(options.get(key) or "!= 0"))):
        raise BadValueError(f"has a `{key}` that is no comparison", "write it like '> 10'")
    threshold = f"{ {'<>': '!=', '==': '='}.get(found[1], found[1]) } {int(found[2])}"
    return "" if threshold == "!= 0" else threshold
