"""Describes models, seeds, tests and sources as dbt does in `model` and `graph`."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from lakemill.dbt_artifacts import package_name
from lakemill_planner.config.columns import ColumnSpec
from lakemill_planner.config.files import stem_of
from lakemill_planner.config.project import Project, Source
from lakemill_planner.config.relation import Relation
from lakemill_planner.dbt.batch import ModelBatch
from lakemill_planner.problems import unsupported
from lakemill_planner.render.renderer import Renderer

Resource = dict[str, Any]


# A template gets these parts of its own `model` from the graph, which defers it.
_FROM_THE_GRAPH = ("depends_on", "refs", "sources", "raw_code")
_LACKING = ("compiled_code", "compiled_sql", "raw_sql", "checksum", "created_at", "patch_path")


class OwnModel(dict[str, Any]):
    """Gives `model`, which describes the node whose template is being rendered."""

    def __init__(self, renderer: Renderer) -> None:
        current, project, self._renderer = renderer.current, renderer.project, renderer
        name, path = current.report.model, current.place.path
        table = current.this or Relation(project.database, project.default_schema, name)
        super().__init__(node(project, kind_of_file(path), name, path, current.settings, table))
        self["columns"] = columns(current.columns)

    def __missing__(self, key: str) -> Any:
        if key == "batch":
            # The first pass has yet to learn whether the model is a microbatch.
            may_have_one = self._renderer.current.in_batches or self._renderer.targets is None
            return ModelBatch(self._renderer) if may_have_one else None
        if key in _LACKING:
            raise unsupported(f"`model.{key}`", "keep the value under the model's `meta`, and read that")
        if key not in _FROM_THE_GRAPH:
            raise KeyError(key)
        unknown = {"depends_on": {"nodes": [], "macros": []}, "refs": [], "sources": [], "raw_code": ""}
        return self._renderer.inquiry.graph()["nodes"].get(self["unique_id"], unknown)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self or key in (*_FROM_THE_GRAPH, "batch") else default


def node(project: Project, kind: str, name: str, path: str, settings: Mapping[str, Any], table: Relation) -> Resource:
    """`kind` is dbt's `resource_type`. What only some callers know, such as the columns, is left empty."""
    package, version = project.package_of(path), project.version_in(path) if kind == "model" else None
    owner, own_path = (
        (package.name, path.removeprefix(package.folder)) if package else (package_name(project.name), path)
    )
    full_name = name.removeprefix(f"{owner}." if package else "")
    name = version.name if version else full_name
    folders = project.folders_of(path)
    # A file may hold several snapshot blocks, so to dbt it is one more folder.
    block_file = [stem_of(path)] if kind == "snapshot" and path.endswith(".sql") else []
    is_stored = settings.get("materialized") != "ephemeral"
    return {
        "name": name,
        "resource_type": kind,
        "package_name": owner,
        "unique_id": f"{kind}.{owner}.{full_name}",
        "original_file_path": own_path,
        "path": "/".join((*folders, own_path.rpartition("/")[2])),
        "fqn": [owner, *folders, *block_file, name, *([f"v{version.v}"] if version else [])],
        "database": project.database,
        "schema": table.schema,
        "alias": table.identifier,
        "relation_name": str(table) if is_stored else None,
        "language": "python" if path.endswith(".py") else "sql",
        "config": dict(settings),
        "version": version and version.v,
        "latest_version": version and version.latest,
        "group": settings.get("group"),
        "access": settings.get("access", "protected"),
        "contract": {"enforced": False, "alias_types": True, **settings.get("contract", {})},
        "docs": settings.get("docs", {"show": True}),
        "description": settings.get("description", ""),
        "tags": list(settings.get("tags", ())),
        "meta": dict(settings.get("meta", {})),
        "columns": {},
    }


def kind_of_file(path: str) -> str:
    return "seed" if path.lower().endswith(".csv") else "model"


def source(project: Project, declared: Source) -> Resource:
    (source_name, name), settings = declared.names, declared.settings
    found = node(project, "source", name, settings.place.path, settings.for_templates(), declared.relation)
    written = copy.deepcopy(declared.written)
    rules = written.get("freshness") or {}
    unset = {"count": None, "period": None}
    freshness = {"filter": None, **rules, **{key: rules.get(key) or unset for key in ("warn_after", "error_after")}}
    checked = {"freshness": freshness, "loaded_at_field": written.get("loaded_at_field")}
    return found | {
        **checked,
        "config": found["config"] | checked,
        "loader": written.get("loader") or "",
        "source_description": written["source_description"],
        "meta": written.get("meta") or {},
        "external": written.get("external"),
        "unique_id": f"source.{found['package_name']}.{source_name}.{name}",
        "fqn": [*found["fqn"][:-1], source_name, name],
        "source_name": source_name,
        "identifier": declared.table.name,
        "columns": columns(settings.columns.values()),
    }


def columns(declared: Iterable[ColumnSpec]) -> dict[str, Resource]:
    def described(column: ColumnSpec) -> Resource:
        labels: Resource = {"meta": {}, "tags": [], "quote": None, "granularity": None, "constraints": []}
        labels |= copy.deepcopy(column.labels)
        own = {"name": column.name, "description": column.description, "data_type": column.type or None}
        return {**own, **labels, "config": {key: labels[key] for key in ("meta", "tags")}}

    return {column.name: described(column) for column in declared}
