"""Describes a stored version as dbt's `manifest.json` and `catalog.json` would."""

import json
from collections.abc import Sequence

from lakemill import dbt_artifacts
from lakemill.errors import LakemillError, Reason
from lakemill.kinds import kind_of
from lakemill.tables import Table, fold
from lakemill.v1.planner_pb2 import DescribeRequest, DescribeResponse
from lakemill_planner.artifacts.manifest import ManifestWriter
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.config.project import Project
from lakemill_planner.dbt.resources import Resource
from lakemill_planner.nodes.node import Node


def describe(request: DescribeRequest, project: Project, nodes: Sequence[Node], lake: LakeShapes) -> DescribeResponse:
    """A version keeps only what runs need, so `nodes` have been made from its files again."""
    stored = {model.name for model in request.manifest.models if not kind_of(model.step).is_check}
    if lacking := stored ^ {node.name for node in nodes if not node.is_check}:
        message = f"what is stored of this version no longer gives the model {min(lacking)!r}: apply the project again"
        raise LakemillError(Reason.INVALID_PROJECT, message)
    manifest = ManifestWriter(project, nodes, request.manifest).document(request.invocation_id)
    catalog = _catalog(manifest, lake, request.invocation_id)
    return DescribeResponse(
        manifest_json=json.dumps(manifest, default=str, skipkeys=True), catalog_json=json.dumps(catalog)
    )


def _catalog(manifest: Resource, lake: LakeShapes, invocation_id: str) -> Resource:
    """As in dbt, it lists what the lake has now, and so leaves out a model that has not been built."""
    resources = [each for section in ("nodes", "sources") for each in manifest[section].values()]
    tables = {
        each["unique_id"]: (each, Table(each["schema"], each.get("identifier") or each["alias"]))
        for each in resources
        if each["relation_name"]
    }
    shapes = lake.of([table for _, table in tables.values()])
    stored = lake.of(list(shapes), views=False)
    document: Resource = {"metadata": dbt_artifacts.metadata("catalog", invocation_id), "nodes": {}, "sources": {}}
    for unique_id, (resource, table) in tables.items():
        if not (shape := shapes.get(table)):
            continue
        comments = {fold(name): column["description"] for name, column in resource["columns"].items()}
        document["sources" if resource["resource_type"] == "source" else "nodes"][unique_id] = {
            "unique_id": unique_id,
            "metadata": {
                "type": "BASE TABLE" if table in stored else "VIEW",
                "database": resource["database"],
                "schema": table.schema,
                "name": table.name,
                "comment": resource["description"] or None,
                "owner": None,
            },
            "columns": {
                name: {"name": name, "type": kind, "index": index, "comment": comments.get(fold(name)) or None}
                for index, (name, kind) in enumerate(shape, 1)
            },
            "stats": {"has_stats": {"id": "has_stats", "label": "Has Stats?", "value": False, "include": False}},
        }
    return document | {"errors": None}
