"""The TPC-H and TPC-DS queries, as DuckDB's extensions carry them."""

import json

import duckdb
import pytest

from lakemill.extension_files import extension_file
from lakemill.v1 import planner_pb2 as api
from lakemill.v1.manifest_pb2 import ProjectManifest
from tests.planner.harness import said


def scanned(plan):
    for node in plan:
        if table := node["extra_info"].get("Table"):
            yield table.rpartition(".")[2]
        yield from scanned(node["children"])


@pytest.mark.parametrize(("suite", "generator", "count"), [("tpch", "dbgen", 22), ("tpcds", "dsdgen", 99)])
def test_each_query_plans_with_the_tables_and_columns_that_duckdb_binds(harness, suite, generator, count):
    reference = duckdb.connect()
    reference.execute(f"load '{extension_file(suite)}'; call {generator}(sf = 0); pragma disable_optimizer")
    with harness.lake() as lake:
        lake.execute(f"begin; create schema {suite}; use lake.{suite}")
        for (definition,) in reference.sql("select sql from duckdb_tables()").fetchall():
            lake.execute(definition)
        lake.execute("commit")
    queries = {
        f"q{number}": sql for number, sql in reference.sql(f"select query_nr, query from {suite}_queries()").fetchall()
    }
    assert len(queries) == count

    manifest = harness.plan({f"{name}.sql": sql for name, sql in queries.items()}, default_schema=suite)

    assert said(manifest) == []
    for model in manifest.models:
        [(_, plan)] = reference.execute(f"explain (format json) {queries[model.name]}").fetchall()
        assert {ref.table.name for ref in model.source_refs} == set(scanned(json.loads(plan))), model.name
        assert [each.type for each in model.columns] == list(map(str, reference.sql(queries[model.name]).types))
        assert (model.ast.status, model.step.volatility) == ("ok", "")

    table, column = ("lineitem", "l_quantity") if suite == "tpch" else ("store_sales", "ss_quantity")
    request = api.TraceColumnRequest(projects=[ProjectManifest(project=suite, manifest=manifest)])
    request.column.table.schema, request.column.table.name, request.column.column = suite, table, column
    lineage = harness.planner.TraceColumn(request).lineage
    assert ("sum_qty" if suite == "tpch" else "agg1") in {edge.target.column for edge in lineage.downstream}
    assert list(lineage.warnings) == []
