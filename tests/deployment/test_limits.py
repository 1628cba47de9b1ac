"""Input past a stated limit is refused, and costs nobody else anything."""

import grpc
import pytest

from lakemill.errors import LakemillError
from lakemill.v1.manifest_pb2 import ProjectSource, SourceFile
from lakemill.v1.projects_pb2 import ApplyProjectRequest
from lakemill.v1.projects_pb2_grpc import ProjectServiceStub
from lakemill_planner import limits
from tests.deployment.rig.services import ADMIN_TOKEN

ENDLESS_QUERY = "select count(*) as n from range(1000000000000) where range % 7 = 9"
ENDLESS_TEMPLATE = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}select 1"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))

PAST_A_LIMIT = {
    "files": lambda: {f"{number}.md": "" for number in range(limits.FILES + 1)},
    "bytes of a file": lambda: {"a.sql": "select 1" + " " * limits.TEXT_BYTES},
    "SQL nesting": lambda: {"a.sql": "select " + "abs(" * 2 * limits.SQL_DEPTH + "1" + ")" * 2 * limits.SQL_DEPTH},
    "template output": lambda: {"a.sql": "select 1 {% for a in range(99999) %}{{ ' ' * 99999 }}{% endfor %}"},
    "a template's arithmetic": lambda: {"a.sql": "select {{ 'x' * 10 ** 12 }}"},
    "YAML aliases": lambda: {"a.sql": "select 1", "a.yml": ALIASES + "models: *a40"},
    "YAML nesting": lambda: {
        "a.sql": "select 1",
        "a.yml": "models: " + "[" * 2 * limits.YAML_DEPTH + "]" * 2 * limits.YAML_DEPTH,
    },
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_project_past_a_limit_is_refused(deployment, limit):
    files = [SourceFile(path=path, content=text.encode()) for path, text in PAST_A_LIMIT[limit]().items()]
    with deployment.channel("catalog", ADMIN_TOKEN) as channel, pytest.raises(grpc.RpcError) as raised:
        ProjectServiceStub(channel).ApplyProject(ApplyProjectRequest(source=ProjectSource(files=files), name="large"))
    error = LakemillError.from_rpc(raised.value)
    assert "limit_exceeded" in {error.reason.lower(), *(each.code for each in error.diagnostics)}, error.diagnostics


def test_too_many_rows_or_bytes_name_their_setting(admin):
    assert len(admin.query("from range(1000)")) == 1000
    assert "LAKEMILL_QUERY_ROWS" in admin.cli("query", "from range(1001)", "--format", "csv", exit=2).stderr
    admin.write({"rows.csv": "n\n" + "1\n" * 600_000})
    assert "LAKEMILL_LOAD_SIZE" in admin.cli("load", "rows.csv", "--table", f"{admin.schema}.t", exit=2).stderr


def test_a_full_queue_refuses_a_run_until_it_has_room(admin):
    admin.write({"a.sql": "select 1 as id"})
    admin.cli("apply", "--compute-profile", "unserved")
    queued = [admin.json("run", admin.name)["run"]["id"] for _ in range(3)]
    assert "LAKEMILL_MAX_QUEUED_RUNS" in admin.cli("run", admin.name, exit=2).stderr
    for run in queued:
        admin.cli("cancel", run)
    admin.build("--compute-profile", "default")


def test_an_endless_template_and_query_are_stopped_while_others_build(deployment, admin):
    careless = deployment.user("editor")
    careless.write({"a.sql": ENDLESS_TEMPLATE})
    planning, querying = careless.process("plan"), careless.process("query", ENDLESS_QUERY)
    admin.write({"a.sql": "select 1 as id"})
    builds = 0
    while planning.poll() is None or querying.poll() is None:
        admin.build("--force")
        assert admin.last_run["attempt"] == 1
        builds += 1
    assert builds > 2
    assert f"{limits.TEMPLATE_SECONDS:g} s" in "".join(planning.communicate())
    assert "LAKEMILL_QUERY_TIMEOUT" in querying.communicate()[1]
