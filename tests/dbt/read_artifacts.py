"""Run by dbt's own Python: reads the four artifacts of each folder with dbt's classes, and by their JSON schemas."""

import json
import sys
from pathlib import Path

from dbt.artifacts.schemas.catalog import CatalogArtifact
from dbt.artifacts.schemas.freshness import FreshnessExecutionResultArtifact
from dbt.artifacts.schemas.manifest import WritableManifest
from dbt.artifacts.schemas.run import RunResultsArtifact
from dbt.contracts.graph.manifest import Manifest
from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

CLASSES = {
    "manifest": WritableManifest,
    "catalog": CatalogArtifact,
    "run_results": RunResultsArtifact,
    "sources": FreshnessExecutionResultArtifact,
}

for folder in map(Path, sys.argv[1:]):
    for name, artifact in CLASSES.items():
        document = json.loads((path := folder / f"{name}.json").read_text())
        assert document["metadata"]["dbt_schema_version"] == str(artifact.dbt_schema_version)
        if error := best_match(Draft7Validator(artifact.json_schema()).iter_errors(document)):
            sys.exit(f"{path}: {error.json_path}: {error.message[:500]}")
        if artifact is WritableManifest:
            manifest = Manifest.from_writable_manifest(artifact.read_and_check_versions(str(path)))
            assert {key: node.resource_type for key, node in manifest.nodes.items()} == {
                key: node["resource_type"] for key, node in document["nodes"].items()
            }
        else:
            artifact.from_dict(document)
