"""What the writers of dbt's artifacts agree on: the ids of nodes, and the heading of each file."""

import re
from datetime import UTC, datetime
from typing import Any

from lakemill.kinds import kind_of
from lakemill.v1.step_pb2 import Step, Test

# The release of dbt whose files these imitate, and its schema of each. Readers pick their parser by them.
_DBT_VERSION = "1.11.0"
_SCHEMAS = {"manifest": 12, "catalog": 1, "run-results": 6, "sources": 3}


def package_name(project: str) -> str:
    """dbt allows only a word for a project's name."""
    return re.sub(r"\W+", "_", project)


def step_id(step: Step, project: str) -> str:
    kind, package = kind_of(step), step.package or package_name(project)
    name = f"{package}-{step.model}-0" if kind.is_hook else step.model.removeprefix(f"{step.package}.")
    return f"{kind.resource_type}.{package}.{name}"


def id_of_test(test: Test, project: str) -> str:
    """A test that an earlier release planned has only Lakemill's name."""
    resource_type = "unit_test" if test.HasField("unit") else "test"
    return f"{resource_type}.{test.package or package_name(project)}.{test.dbt_name or test.name}"


def metadata(artifact: str, invocation_id: str) -> dict[str, Any]:
    return {
        "dbt_schema_version": f"https://schemas.getdbt.com/dbt/{artifact}/v{_SCHEMAS[artifact]}.json",
        "dbt_version": _DBT_VERSION,
        "generated_at": time_text(datetime.now(UTC)),
        "invocation_id": invocation_id,
        "env": {},
    }


def time_text(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}"
