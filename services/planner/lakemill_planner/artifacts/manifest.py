"""Writes dbt's `manifest.json`. Its nodes are those of a template's `graph`, completed and cut to dbt's schema."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from lakemill import dbt_artifacts
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_DEPENDS_ON, Manifest
from lakemill.v1.step_pb2 import Step, Test
from lakemill_planner.artifacts import schema
from lakemill_planner.config.project import Macro, Project
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import as_data
from lakemill_planner.dbt import resources
from lakemill_planner.dbt.resources import Resource
from lakemill_planner.dbt_graph import dbt_graph
from lakemill_planner.graph import Graph
from lakemill_planner.nodes.node import Node, Statement
from lakemill_planner.problems import Report
from lakemill_planner.render.macros import as_written

_EMPTY_SECTIONS = (
    "exposures",
    "metrics",
    "disabled",
    "saved_queries",
    "semantic_models",
    "functions",
    "selectors",
)


class ManifestWriter:
    """Makes the document of one version. It adds the edges that only the SQL shows, as a plain project has them."""

    def __init__(self, project: Project, nodes: Sequence[Node], stored: Manifest) -> None:
        self._project, self._nodes, self._stored = project, nodes, stored
        self._graph = Graph(list(nodes), Report())
        listed = dbt_graph(project, list(nodes))
        self._resources, self._sources = listed["nodes"], listed["sources"]
        self._source_ids: dict[Table, str] = {
            each.table: source["unique_id"]
            for each, source in zip(project.sources.values(), self._sources.values(), strict=True)
        }

    def document(self, invocation_id: str) -> Resource:
        project = self._project
        nodes = {each["unique_id"]: schema.fitted(each) for each in (*self._models(), *self._tests(), *self._hooks())}
        sources = {unique_id: schema.fitted(each) for unique_id, each in self._sources.items()}
        unit_tests = {each["unique_id"]: each for each in self._unit_tests()}
        parents = {key: each["depends_on"].get("nodes", []) for key, each in (nodes | unit_tests).items()}
        parents |= {unique_id: [] for unique_id in sources}
        children: dict[str, list[str]] = {unique_id: [] for unique_id in parents}
        for unique_id, own in parents.items():
            for parent in own:
                children[parent].append(unique_id)
        members: dict[str, list[str]] = {}
        for each in nodes.values():
            if each["group"]:
                members.setdefault(each["group"], []).append(each["unique_id"])
        about = {"project_name": dbt_artifacts.package_name(project.name), "adapter_type": "duckdb"}
        return {
            "metadata": dbt_artifacts.metadata("manifest", invocation_id)
            | about
            | {"send_anonymous_usage_stats": False},
            "nodes": nodes,
            "sources": sources,
            "unit_tests": unit_tests,
            "macros": {each["unique_id"]: each for each in map(self._macro, project.all_macros())},
            "docs": {each["unique_id"]: each for each in self._docs()},
            "groups": {each["unique_id"]: each for each in map(self._group, members)},
            "group_map": members,
            "parent_map": parents,
            "child_map": children,
            **{section: {} for section in _EMPTY_SECTIONS},
        }

    def _models(self) -> Iterator[Resource]:
        steps = {model.name: model.step for model in self._stored.models}
        for node in (each for each in self._nodes if not each.is_check):
            model, step = self._resources[self._id(node)], steps[node.name]
            named = (each for each, origin in self._graph.parents[node].items() if origin == EDGE_ORIGIN_DEPENDS_ON)
            self._add_edges(model, node.statements.values(), named)
            content = step.seed.csv or model["raw_code"].encode(errors="replace")
            checksum = {"name": "sha256", "checksum": hashlib.sha256(content).hexdigest()}
            owner = {"owner": owner_name} if (owner_name := node.settings.get("owner")) else {}
            yield (
                model
                | _compiled(step.sql or step.python.source)
                | {"checksum": checksum, "meta": owner | model["meta"]}
            )

    def _tests(self) -> Iterator[Resource]:
        project = self._project
        sql = {self._test_id(test): test.sql for model in self._stored.models for test in model.step.tests}
        for test in (test for node in self._nodes for test in node.tests):
            resource = self._resources[unique_id := self._test_id(test.test)]
            self._add_edges(resource, [test.statement])
            if test.dbt_metadata:
                column = test.dbt_metadata["kwargs"].get("column_name")
                resource |= {"test_metadata": test.dbt_metadata, "column_name": column}
            table = {"relation_name": None, "schema": f"{project.default_schema}_dbt_test__audit"}
            yield resource | table | _compiled(sql.get(unique_id, ""))

    def _hooks(self) -> Iterator[Resource]:
        for step in self._stored.run_hooks:
            unique_id = dbt_artifacts.step_id(step, self._project.name)
            found = self._resource("operation", unique_id, step.path, {"tags": [step.model]})
            yield found | {"relation_name": None, "depends_on": {"nodes": [], "macros": []}}

    def _unit_tests(self) -> Iterator[Resource]:
        entries = {(each.block.place.path, each.block["name"]): each.block for each in self._project.unit_tests}
        for step in (model.step for model in self._stored.models if not kind_of(model.step).is_check):
            for test in (each for each in step.tests if each.HasField("unit")):
                written = as_data(entries.get((test.path, test.name), {}))
                yield self._unit_test(step, test, written)

    def _unit_test(self, step: Step, test: Test, written: Resource) -> Resource:
        model = self._resources[dbt_artifacts.step_id(step, self._project.name)]
        found = self._resource("unit_test", self._test_id(test), test.path, {})
        return {key: found[key] for key in (*schema.NAMES, "schema")} | {
            "name": test.name,
            "fqn": [*found["fqn"][:-1], model["name"], test.name],
            "model": model["name"],
            "description": written.get("description") or "",
            "given": written.get("given") or [],
            "expect": written.get("expect") or {},
            "config": {"tags": list(test.unit.tags)},
            "depends_on": {"nodes": [model["unique_id"]], "macros": []},
        }

    def _macro(self, macro: Macro) -> Resource:
        found = self._resource("macro", macro.name, macro.place.path, {})
        own = {"macro_sql": as_written(macro), "depends_on": {"macros": []}, "description": "", "arguments": []}
        return {key: found[key] for key in schema.NAMES} | own

    def _docs(self) -> Iterator[Resource]:
        """dbt's docs site opens with the project's `__overview__` block, and fails unless dbt has one of its own."""
        project = self._project
        if text := project.docs.get(f"{project.name}.__overview__"):
            found = self._resource("doc", "__overview__", project.file.place.path, {})
            yield {key: found[key] for key in schema.NAMES} | {"block_contents": text}
        names = {"name": "__overview__", "resource_type": "doc", "package_name": "dbt", "path": ""}
        yield names | {"unique_id": "doc.dbt.__overview__", "original_file_path": "", "block_contents": project.name}

    def _group(self, name: str) -> Resource:
        found = self._resource("group", name, self._project.file.place.path, {})
        return {key: found[key] for key in schema.NAMES} | {"owner": {"name": None, "email": None}}

    def _resource(self, kind: str, name_or_id: str, path: str, settings: Resource) -> Resource:
        name = name_or_id.split(".", 2)[-1]
        table = Relation(self._project.database, self._project.default_schema, name)
        return resources.node(self._project, kind, name, path, settings, table)

    def _add_edges(self, resource: Resource, statements: Iterable[Statement], parents: Iterable[Node] = ()) -> None:
        producers = self._graph.producers
        tables = [table for each in statements if each.query for table in each.query.tables]
        models = (*parents, *(producers[table] for table in tables if table in producers))
        ids = [*resource["depends_on"]["nodes"], *(self._id(each) for each in models)]
        ids += (self._source_id(table, resource) for table in tables if table not in producers)
        # An incremental model may read its own table.
        resource["depends_on"]["nodes"] = [each for each in dict.fromkeys(ids) if each != resource["unique_id"]]

    def _source_id(self, table: Table, reader: Resource) -> str:
        """A table that no file declares is listed as a source with its schema's name."""
        if table not in self._source_ids:
            package = dbt_artifacts.package_name(self._project.name)
            self._source_ids[table] = unique_id = f"source.{package}.{table}"
            relation = Relation(self._project.database, table.schema, table.name)
            found = resources.node(self._project, "source", table.name, reader["original_file_path"], {}, relation)
            names = {"unique_id": unique_id, "fqn": [package, table.schema, table.name], "source_name": table.schema}
            self._sources.setdefault(
                unique_id, found | names | {"identifier": table.name, "loader": "", "source_description": ""}
            )
        return self._source_ids[table]

    def _id(self, node: Node) -> str:
        return dbt_artifacts.step_id(node.step, self._project.name)

    def _test_id(self, test: Test) -> str:
        return dbt_artifacts.id_of_test(test, self._project.name)


def _compiled(code: str) -> Resource:
    """A template that the run renders has no SQL yet."""
    return {"compiled": True, "compiled_code": code} if code else {}
