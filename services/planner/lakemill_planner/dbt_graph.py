"""Makes dbt's `graph` from a project's nodes, once all of them have been rendered."""

from collections.abc import Iterable, Iterator

from lakemill.dbt_artifacts import id_of_test
from lakemill.step_sql import foreign_code
from lakemill.v1.step_pb2 import Test
from lakemill_planner.config.project import Project
from lakemill_planner.config.relation import Relation
from lakemill_planner.dbt import resources
from lakemill_planner.dbt.resources import Resource
from lakemill_planner.nodes.node import BODY, Node
from lakemill_planner.render.references import Target

_PASSED_OVER = dict.fromkeys(("deprecation_date", "time_spine"))
_TEST_DEFAULTS = {
    "enabled": True,
    "materialized": "test",
    "severity": "ERROR",
    "fail_calc": "count(*)",
    **dict.fromkeys(("warn_if", "error_if"), "!= 0"),
    **dict.fromkeys(("where", "limit", "store_failures", "store_failures_as")),
}


def dbt_graph(project: Project, nodes: list[Node]) -> dict[str, dict[str, Resource]]:
    """Returns its `nodes` and its `sources`, each by their `unique_id`."""
    sources = {names: resources.source(project, each) for names, each in project.sources.items()}
    models = {node.name: _model(project, node) for node in nodes if not node.is_check}

    def edges(refs: Iterable[Target], named: Iterable[tuple[str, str]], macros: Iterable[str] = ()) -> Resource:
        parents, read = [models[each.model] for each in refs], [names for names in named if names in sources]
        ids = [each["unique_id"] for each in (*(sources[names] for names in read), *parents)]
        return {
            "refs": [{"name": each["name"], "package": None, "version": None} for each in parents],
            "sources": list(map(list, read)),
            "depends_on": {"nodes": list(dict.fromkeys(ids)), "macros": list(macros)},
        }

    def tests(node: Node) -> Iterator[Resource]:
        own = [] if node.is_check else [Target(node.name, node.tables[0])]
        for each in node.tests:
            test, settings = each.test, each.statement.planned.rendering.settings if each.statement.planned else {}
            table = Relation(project.database, project.default_schema, test.name)
            name = test.dbt_name.rpartition(".")[0] or test.name
            yield {
                **resources.node(project, "test", name, test.path, {**_TEST_DEFAULTS, **settings}, table),
                "unique_id": id_of_test(test, project.name),
                **edges([*each.refs.values(), *own], node.sources if node.is_check else (), _macros_of(test, project)),
                "raw_code": each.statement.written,
                "attached_node": models[node.name]["unique_id"] if own else None,
                "column_name": test.columns[0] if test.columns else None,
                **({} if test.kind == "sql" else {"test_metadata": _test_metadata(test.kind, settings)}),
            }

    for node in nodes:
        if not node.is_check:
            models[node.name] |= edges(node.refs.values(), node.sources)
    listed = (*models.values(), *(test for node in nodes for test in tests(node)))
    return {
        "nodes": {each["unique_id"]: each for each in listed},
        "sources": {each["unique_id"]: each for each in sources.values()},
    }


def _model(project: Project, node: Node) -> Resource:
    path, table = node.step.path, Relation(project.database, node.tables[0].schema, node.tables[0].name)
    found = resources.node(project, node.kind.resource_type, node.name, path, node.settings.for_templates(), table)
    if node.kind.is_data:
        found["config"]["materialized"] = "seed"
    code = body.written if (body := node.statements.get(BODY)) else foreign_code(node.step)
    return found | {"columns": resources.columns(node.settings.columns.values()), "raw_code": code, **_PASSED_OVER}


def _macros_of(test: Test, project: Project) -> list[str]:
    """Packages tell what a generic test checks by the id of its macro."""
    namespace, _, name = test.kind.rpartition(".")
    owners = [project.package_of(test.path), project]
    owner = namespace or next((each.name for each in owners if each and f"test_{name}" in each.macros), "dbt")
    return [] if test.kind == "sql" else [f"macro.{owner}.test_{name}"]


def _test_metadata(kind: str, arguments: Resource) -> Resource:
    namespace, _, name = kind.rpartition(".")
    return {"name": name, "namespace": namespace or None, "kwargs": dict(arguments)}
