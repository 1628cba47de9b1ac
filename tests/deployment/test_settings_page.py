"""docs/settings.md, the chart and the Compose file keep in step with the code."""

import re

import yaml

from lakemill import channels
from lakemill.durations import parse_duration, parse_size
from lakemill.errors import Reason
from lakemill_catalog import projects, run_planning
from lakemill_cli import folder
from lakemill_common.csvfile import layout
from lakemill_planner import limits
from lakemill_planner.loading import schedules
from lakemill_runner.coordinator import uploads
from lakemill_runner.session.kinds.incremental import slices
from tests.deployment.rig.chart import CHART
from tests.deployment.rig.services import BIN, REPOSITORY

PAGE = (REPOSITORY / "docs/settings.md").read_text()
CODE = "".join(path.read_text() for part in ("cli", "services") for path in (REPOSITORY / part).rglob("*.py"))
READ = {
    *re.findall(r'settings\.(?:text|required|parsed|number|seconds|size|flag|items)\(\s*f?"(?:{prefix})?(\w+)"', CODE),
    *re.findall(r'environ\.get\("LAKEMILL_(\w+)"', CODE),
}
PLANNER_LIMITS = {
    "FILES": "Files in a project",
    "PROJECT_BYTES": "Bytes in a project",
    "SEED_BYTES": "A seed",
    "TEXT_BYTES": "Any other file, or a rendered query",
    "SQL_DEPTH": "Nesting of SQL",
    "YAML_DEPTH": "Nesting of YAML",
    "YAML_VALUES": "Values in a YAML file, with its aliases expanded",
    "TEMPLATE_SECONDS": "Rendering one template",
    "RENDER_SECONDS": "Rendering a project",
    "BIND_SECONDS": "Binding a project",
    "SELECTOR_TERMS": "Terms in a selection",
    "FIXTURE_ROWS": "Rows of a unit test's fixture",
    "UNIT_TEST_DEPTH": "Models in a unit test's chain",
}


def named_in(text):
    return set(re.findall(r"LAKEMILL_([A-Z0-9_]*[A-Z])\b", text))


def test_the_page_has_every_variable_that_the_code_reads_and_no_other():
    assert named_in(PAGE) == READ


def test_the_page_gives_each_default_that_the_code_spells_out():
    shown = dict(re.findall(r"^\| `LAKEMILL_(\w+)` \| `(.+?)` \|", PAGE, re.MULTILINE))
    times = {name: parse_duration(text) for name, text in re.findall(r'settings\.seconds\("(\w+)", "(.+?)"\)', CODE)}
    numbers = {name: int(text) for name, text in re.findall(r'settings\.number\("(\w+)", ([\d_]+)\)', CODE)}
    del times["IDLE_TIMEOUT"]  # On the command line's page.
    assert {name: parse_duration(shown[name]) for name in times} == times
    assert {name: int(shown[name]) for name in numbers} == numbers


def test_the_page_gives_each_fixed_limit():
    rows = re.findall(r"^\| (.+) \| ([\d,]+(?: MiB)?)(?: s)? \|$", PAGE.partition("## Fixed limits")[2], re.MULTILINE)
    stated = {what: getattr(limits, name) for name, what in PLANNER_LIMITS.items()}
    stated |= {
        "Batches of a model in one run": slices.MAX_BATCHES,
        "Schedules in a project file": schedules.MAX_SCHEDULES,
        "Sessions of one run": run_planning.MAX_THREADS,
        "Characters in a project's name": projects.MAX_NAME,
        "Files in one load": uploads.MAX_FILES,
        "Columns in a CSV file": layout.MAX_COLUMNS,
        "A row of a CSV file": layout.MAX_ROW_BYTES,
        "A gRPC message": channels.MAX_MESSAGE_BYTES,
    }
    assert {what: parse_size(limit.replace(",", "")) for what, limit in rows} == stated
    assert PLANNER_LIMITS.keys() == set(filter(str.isupper, vars(limits)))
    assert (folder.MAX_FILES, folder.MAX_BYTES) == (limits.FILES, limits.PROJECT_BYTES)


def test_the_chart_and_the_compose_file_name_only_real_variables_and_programs():
    compose = (REPOSITORY / "deploy/compose.yaml").read_text()
    assert named_in(compose + "".join(path.read_text() for path in CHART.glob("templates/*.yaml"))) <= READ
    services = yaml.safe_load(compose)["services"]
    for name in ("catalog", "planner", "runner", "gateway"):
        assert (BIN / services[name]["command"][0]).exists()


def test_the_api_page_has_every_rpc_and_every_reason():
    page = (REPOSITORY / "docs/grpc-api.md").read_text()
    protos = "".join(path.read_text() for path in (REPOSITORY / "protos").rglob("*.proto"))
    assert [name for name in (*re.findall(r"rpc (\w+)\(", protos), *Reason) if f"`{name}`" not in page] == []
