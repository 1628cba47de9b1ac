"""Applies, versions and what a project keeps."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from lakemill.errors import LakemillError, Reason
from lakemill.v1 import projects_pb2 as pb
from lakemill.v1.manifest_pb2 import ProjectSource, SourceFile
from lakemill.v1.projects_pb2_grpc import ProjectServiceStub

TABLE = "-- @model: {materialized: table}\n"


def applying(mill, sql, **fields):
    files = [SourceFile(path=path, content=text.encode()) for path, text in {"a.sql": sql, "b.sql": sql}.items()]
    return pb.ApplyProjectRequest(source=ProjectSource(files=files, folder=str(mill.dir)), **fields)


def test_an_identical_apply_makes_no_version_and_old_versions_stay_whole(mill):
    mill.write({"a.sql": "select 1 as n", "b.sql": "select 1 as n"})
    assert mill.json("apply")["created"]
    assert not mill.json("apply")["created"]
    mill.write({"a.sql": "select 2 as n", "b.sql": None})
    version = mill.json("apply")["version"]
    assert (version["number"], version["changed"], version["removed"]) == (2, 1, 1)
    mill.cli("run", mill.name, "--version", 1, "--wait")
    assert mill.query(f"from {mill.schema}.a, {mill.schema}.b") == [(1, 1)]
    compared = ProjectServiceStub(mill.channel()).CompareVersions(
        pb.CompareVersionsRequest(project=mill.name, before=1)
    )
    assert [(file.path, "+select 2" in file.unified_diff) for file in compared.files] == [
        ("a.sql", True),
        ("b.sql", False),
    ]


def test_concurrent_applies_never_interleave_and_a_repeated_request_acts_once(mill):
    stub, request_id = ProjectServiceStub(mill.channel()), uuid.uuid4().hex
    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(stub.ApplyProject, [applying(mill, f"select {n} as n") for n in range(8)]))
        repeats = list(threads.map(stub.ApplyProject, [applying(mill, "select 9 as n", request_id=request_id)] * 4))
    assert sorted(response.version.number for response in made) == list(range(1, 9))
    assert {(response.version.number, response.created) for response in repeats} == {(9, True)}
    for n, response in enumerate(made):
        request = pb.GetProjectRequest(project=mill.name, version=response.version.number, view=pb.MODEL_VIEW_FULL)
        assert {file.content for file in stub.GetProject(request).files} == {f"select {n} as n".encode()}


def test_what_an_apply_does_not_give_is_kept(mill):
    mill.write({"a.sql": "select 1 as n"})
    given = ["--cron", "0 6 * * *", "--cron-timezone", "Asia/Tokyo", "--disabled", "--compute-profile", "small"]
    first = mill.json("apply", *given, "--description", "Kept", "--default-schema", f"{mill.schema}_other")
    mill.write({"a.sql": "select 2 as n"})
    second = mill.json("apply")
    kept = ("schedule", "compute_profile", "description", "default_schema")
    assert [second["project"][name] for name in kept] == [first["project"][name] for name in kept]
    assert (first["schedule_change"], second["schedule_change"]) == ("set", "preserved")
    third = mill.json(
        "apply", "--clear-cron", "--compute-profile", "default", "--description", "", "--default-schema", mill.schema
    )
    assert [third["project"][name] for name in kept[1:]] == ["", "", mill.schema]
    assert (third["schedule_change"], third["project"]["schedule"]["timezone"]) == ("cleared", "Asia/Tokyo")
    assert "default_schema_changed" in [warning["code"] for warning in third["warnings"]]


def test_a_second_folder_of_the_same_name_cannot_take_over_unawares(mill):
    other = mill.another()
    for each in (mill, other):
        each.write({"a.sql": "select 1 as n"})
    mill.cli("apply")
    assert str(mill.dir) in "".join(other.cli("apply", "--name", mill.name, exit=2).stderr.split())
    assert other.json("apply", "--name", mill.name, "--adopt")["project"]["folder"] == str(other.dir)


def test_only_prune_drops_the_table_of_a_removed_model(mill):
    mill.write(dict.fromkeys(("a.sql", "gone.sql", "replaced.sql"), TABLE + "select 1 as n"))
    mill.build()
    mill.write({"gone.sql": None, "replaced.sql": None})
    mill.lake().execute(f"create or replace table {mill.schema}.replaced as select 'not ours' as v")
    mill.build()
    assert [table["name"] for table in mill.json("plan")["orphans"]] == ["gone", "replaced"]
    mill.cli("prune", mill.name)
    listed = f"select table_name from information_schema.tables where table_schema = '{mill.schema}' order by 1"
    assert mill.query(listed) == [("a",), ("replaced",)]
    assert not mill.json("plan")["orphans"]


def test_a_renamed_project_keeps_its_history_and_a_deleted_one_its_tables(mill):
    mill.write({"a.sql": TABLE + "select 1 as n"})
    mill.build()
    mill.cli("rename", mill.name, f"New {mill.name}")
    assert mill.build()["a"]["state"] == "unchanged"
    assert len(mill.json("runs", f"new-{mill.name}")["runs"]) == 2
    mill.cli("delete", f"new-{mill.name}")
    assert mill.query(f"from {mill.schema}.a") == [(1,)]
    assert "--adopt" in mill.build(exit=1)["a"]["error"]


def test_lineage_and_breaking_changes_reach_across_projects(mill):
    reader = mill.another()
    mill.lake().execute(f"create schema {mill.schema}_raw; create table {mill.schema}_raw.t as select 1 as id, 2 as v")
    mill.write({"a.sql": f"{TABLE}select id, v from {mill.schema}_raw.t"})
    reader.write({"r.sql": f"{TABLE}select v from {mill.schema}.a", "unrelated.sql": "select 1 as n"})
    mill.build()
    reader.build()
    found = mill.json("lineage", "--source-table", f"{mill.schema}_raw.t")["models"]
    assert {(node["project"], node["model"]) for node in found} == {(mill.name, "a"), (reader.name, "r")}
    upstream = mill.json("lineage", "--column", f"{reader.schema}.r.v")["columns"]["upstream"]
    assert {edge["source"]["table"]["name"] for edge in upstream} == {"a", "t"}
    mill.write({"a.sql": f"{TABLE}select id from {mill.schema}_raw.t"})
    assert reader.name in mill.cli("apply", exit=None).stderr
    assert mill.json("get", mill.name)["version"]["number"] == 1
    assert mill.json("apply", "--allow-breaking")["created"]


def test_lists_come_in_pages(mill):
    stub = ProjectServiceStub(mill.channel())
    for n in range(3):
        stub.ApplyProject(applying(mill, f"select {n} as n"))
    first = stub.ListVersions(pb.ListVersionsRequest(project=mill.name, page_size=2))
    rest = stub.ListVersions(pb.ListVersionsRequest(project=mill.name, page_size=2, page_token=first.next_page_token))
    assert [version.number for version in [*first.versions, *rest.versions]] == [3, 2, 1]
    assert not rest.next_page_token


@pytest.mark.parametrize(
    "settings", [{"cron": "61 * * * *"}, {"cron": "0 0 30 2 *"}, {"cron_timezone": "../x"}, {"description": "a\0b"}]
)
def test_a_bad_setting_is_refused_and_stores_nothing(mill, settings):
    with pytest.raises(grpc.RpcError) as raised:
        ProjectServiceStub(mill.channel()).ApplyProject(
            applying(mill, "select 1", settings=pb.ProjectSettings(**settings))
        )
    assert LakemillError.from_rpc(raised.value).reason == Reason.INVALID_ARGUMENT
    mill.cli("get", mill.name, exit=2)
