"""A package's files are sent and stored once, and a stored version is planned again from them."""

import grpc
import pytest

from lakemill.errors import LakemillError
from lakemill.packages import digest_of
from lakemill.v1 import projects_pb2 as pb
from lakemill.v1.manifest_pb2 import PackageSource
from lakemill.v1.projects_pb2_grpc import ProjectServiceStub
from lakemill_cli.client import Client
from lakemill_cli.folder import read_source


def kit(word):
    return {
        "dbt_packages/kit/dbt_project.yml": "name: kit\n",
        "dbt_packages/kit/macros/m.sql": "{% macro word() %}'WORD {{ target.name }}'{% endmacro %}".replace(
            "WORD", word
        ),
        "dbt_packages/kit/integration_tests/seeds/large.csv": "never sent",
        "models/said.sql": "select {{ kit.word() }} as word",
    }


def files_sent(mill):
    """Applies the folder as the CLI does, and returns the paths of the package's files in each call."""
    client, calls = Client(mill.env["LAKEMILL_SERVER"]), []

    def apply(request):
        calls.append([file.path for file in request.source.packages[0].files])
        return client.projects.ApplyProject(request)

    client.with_wanted_env(apply, pb.ApplyProjectRequest(source=read_source(mill.dir)))
    client.close()
    return calls


def test_a_package_is_sent_only_when_the_catalog_lacks_it(mill):
    whole = ["dbt_project.yml", "macros/m.sql"]
    for project, word, expected in [
        (mill, "one", [[], whole]),
        (mill, "one", [[]]),
        (mill.another(), "one", [[]]),
        (mill, "two", [[], whole]),
    ]:
        project.write(kit(word))
        assert files_sent(project) == expected
    assert len(mill.json("versions", mill.name)["versions"]) == 2


def test_a_new_planner_plans_a_stored_version_with_its_package(mill):
    mill.write(kit("kept"))
    mill.cli("apply")
    mill.stack.down()
    mill.env["LAKEMILL_SERVER"] = mill.stack.up()["server"]
    [step] = mill.json("run", mill.name, "--env", "trial", "--wait")["run"]["steps"]
    assert mill.query(f"from {step['target']['schema']}.said") == [("kept trial",)]


def test_files_cannot_be_stored_under_the_digest_of_others(mill):
    mill.write(kit("true"))
    source, stub = read_source(mill.dir), ProjectServiceStub(mill.channel())
    digest = source.packages[0].digest = digest_of(source.packages[0].files)
    source.packages[0].files[1].content += b"{# other #}"
    stub.ApplyProject(pb.ApplyProjectRequest(source=source))
    source.packages[0].CopyFrom(PackageSource(folder="dbt_packages/kit/", digest=digest))
    with pytest.raises(grpc.RpcError) as raised:
        stub.ApplyProject(pb.ApplyProjectRequest(source=source))
    assert [each.code for each in LakemillError.from_rpc(raised.value).diagnostics] == ["wanted_package"]
