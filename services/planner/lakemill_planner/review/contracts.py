"""This module writes each table's contract in the Open Data Contract Standard."""

import functools
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from lakemill.kinds import kind_of
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import Contract, Model
from lakemill.v1.planner_pb2 import RenderContractsRequest
from lakemill.v1.step_pb2 import Column, Output, Severity, Test
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.review import block_yaml
from lakemill_planner.review.models import built, known_columns

_API_VERSION = "v3.1.0"
# A DuckDB type has the logical type of the first pattern that it matches.
_LOGICAL_TYPES = {
    r".*\]": "array",
    r"(STRUCT|MAP)\(.*|JSON|VARIANT": "object",
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER": "integer",
    r"FLOAT|DOUBLE|DECIMAL.*": "number",
    r"DATE": "date",
    r"TIMESTAMP.*": "timestamp",
    r"TIME.*": "time",
    r"BOOLEAN": "boolean",
    r".*": "string",
}
_STAGING = re.compile(r"(?:^|[/_ ])(?:staging|stg|raw|sources|base|seeds)(?:$|[/_ ])", re.IGNORECASE)


def render(request: RenderContractsRequest, lake: LakeShapes) -> Iterator[Contract]:
    models, project = request.project.manifest.models, request.project.project
    tables = list(built(models))
    in_lake = lake.of([table for table, model, output in tables if not known_columns(model, output)])
    # A test may run in the step of a later model, so tests are grouped by the table that they check.
    tests: dict[Table, list[Test]] = {}
    for test in (test for model in models for test in model.step.tests if test.inputs):
        tests.setdefault(Table.of(test.inputs[0]), []).append(test)
    for table, model, output in tables:
        columns = known_columns(model, output) or [
            Column(name=name, type=kind) for name, kind in in_lake.get(table) or ()
        ]
        contract = Contract(
            model=output.name,
            table=output.target,
            layer=_layer(model, table),
            owner=model.owner,
            enforced=output.enforce_contract,
        )
        document = _document(contract, project, request.version, model)
        document["schema"] = [_schema(table, model, output, columns or output.columns, tests.get(table, []))]
        contract.yaml = block_yaml.dump(document)
        yield contract


def _layer(model: Model, table: Table) -> str:
    config = json.loads(model.config_json or "{}")
    if (layer := config.get("layer") or config.get("meta", {}).get("layer")) in ("staging", "curated"):
        return str(layer)
    folder = model.path.rpartition("/")[0]
    return "staging" if _STAGING.search(f"{folder} {table.schema} {model.name.partition('_')[0]}") else "curated"


def _document(contract: Contract, project: str, version: int, model: Model) -> dict[str, Any]:
    table, custom = Table.of(contract.table), {"layer": contract.layer, "enforced": contract.enforced}
    return _without_blanks(
        apiVersion=_API_VERSION,
        kind="DataContract",
        id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"lakemill:{project}/{fold(str(table))}")),
        name=str(table),
        version=f"{version}.0.0",
        status="active",
        dataProduct=project,
        description=_without_blanks(purpose=model.description),
        tags=list(model.tags),
        team={"members": [{"username": contract.owner, "role": "owner"}]} if contract.owner else None,
        customProperties=[{"property": name, "value": value} for name, value in custom.items()],
    )


def _schema(table: Table, model: Model, output: Output, columns: Sequence[Column], tests: list[Test]) -> dict[str, Any]:
    described = {fold(column.name): column.description for column in output.columns}
    names = {fold(column.name) for column in columns}
    by_column: dict[str | None, list[Test]] = {}
    for test in tests:
        is_of_column = len(test.columns) == 1 and fold(test.columns[0]) in names
        by_column.setdefault(fold(test.columns[0]) if is_of_column else None, []).append(test)
    key = [fold(name) for name in model.step.incremental.unique_key]
    return _without_blanks(
        name=table.name,
        physicalName=str(table),
        logicalType="object",
        physicalType="view" if kind_of(model.step).is_view else "table",
        description=output.description,
        properties=[
            _property(each, described.get(fold(each.name)), by_column.get(fold(each.name), []), key) for each in columns
        ],
        quality=[_quality(test) for test in by_column.get(None, ())],
    )


def _property(column: Column, description: str | None, tests: list[Test], key: list[str]) -> dict[str, Any]:
    # A test is a promise only if one offending row fails it, and it has no `where`, which shows as a subquery.
    promised = {test.kind for test in tests if _tolerates_nothing(test) and "(SELECT * FROM" not in test.sql}
    in_key = fold(column.name) in key
    return _without_blanks(
        name=column.name,
        logicalType=column.type and _logical_type(column.type),
        physicalType=column.type,
        description=description,
        required="not_null" in promised,
        unique="unique" in promised,
        primaryKey=in_key,
        primaryKeyPosition=in_key and key.index(fold(column.name)) + 1,
        quality=[_quality(test) for test in tests],
    )


@functools.lru_cache(maxsize=256)
def _logical_type(kind: str) -> str:
    return next(name for pattern, name in _LOGICAL_TYPES.items() if re.fullmatch(pattern, kind, re.DOTALL))


def _quality(test: Test) -> dict[str, Any]:
    rule: dict[str, Any] = {
        "name": test.name,
        "severity": "warning" if test.severity == Severity.SEVERITY_WARN else "error",
    }
    if cause := test.deferred.cause:
        return rule | {"type": "text", "description": f"Each run renders this test, because it {cause}."}
    failures = f"coalesce(any_value({test.failures_column}), 0)" if test.failures_column else "count(*)"
    count = f"SELECT {failures} FROM (\n{test.sql}\n)"
    threshold = test.warn_if if test.severity == Severity.SEVERITY_WARN else test.error_if
    query = f"SELECT (({count}) {threshold})::INTEGER" if threshold else count
    return rule | {"type": "sql", "query": query, "mustBe": 0}


def _tolerates_nothing(test: Test) -> bool:
    return test.severity == Severity.SEVERITY_ERROR and test.error_if in ("", "> 0", ">= 1")


def _without_blanks(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
