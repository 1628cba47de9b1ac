"""Cuts a node to what dbt's schema allows its type, and fills in what that demands."""

from lakemill_planner.dbt.resources import Resource

NAMES = ("name", "resource_type", "package_name", "unique_id", "path", "original_file_path")
_TABLE = (*NAMES, "fqn", "database", "schema", "relation_name", "config", "description", "columns", "meta", "tags")
_NODE = (*_TABLE, "alias", "checksum", "group", "docs", "raw_code", "depends_on")
_QUERY = (*_NODE, "language", "refs", "sources", "contract", "compiled", "compiled_code")
_FIELDS = {
    "model": (*_QUERY, "access", "version", "latest_version"),
    "snapshot": _QUERY,
    "operation": _QUERY,
    "test": _QUERY,
    "generic_test": (*_QUERY, "test_metadata", "column_name", "attached_node"),
    "seed": _NODE,
    "source": (*_TABLE, "source_name", "source_description", "identifier", "loader", "freshness", "loaded_at_field"),
}
_DEFAULTS = {"checksum": {"name": "none", "checksum": ""}, "raw_code": "", "refs": [], "sources": []}
# Lakemill allows these settings in more forms than dbt's classes read.
_UNREADABLE = ("pre_hook", "post_hook", "pre-hook", "post-hook", "contract", "docs")


def fitted(resource: Resource) -> Resource:
    kind = "generic_test" if "test_metadata" in resource else resource["resource_type"]
    contract = {key: bool(resource["contract"][key]) for key in ("enforced", "alias_types")}
    config = {key: value for key, value in resource["config"].items() if key not in _UNREADABLE and value is not None}
    config |= {"enabled": True, "tags": resource["tags"], "meta": resource["meta"]}
    if "severity" in config:
        config["severity"] = str(config["severity"]).upper()
    whole = _DEFAULTS | resource | {"contract": contract, "config": config, "group": resource["group"] or None}
    if kind == "seed":
        whole["depends_on"] = {"macros": []}
    return {key: whole[key] for key in _FIELDS[kind] if key in whole}
