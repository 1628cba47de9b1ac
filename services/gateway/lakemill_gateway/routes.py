"""Every route of the API. The handlers and the OpenAPI document both come from this table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lakemill.v1 import access_pb2, lake_pb2, models_pb2, projects_pb2, runs_pb2

PREFIX = "/api/v1/transformations"

METHODS = {
    method.name: method
    for module in (access_pb2, lake_pb2, models_pb2, projects_pb2, runs_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
# A body may give the fields of these parts directly: {"full_refresh": true} for {"options": {"full_refresh": true}}.
_LIFTED_PARTS = ("options", "selection", "settings", "source")


@dataclass(frozen=True)
class Route:
    """One HTTP route, and the RPC that it stands for."""

    verb: str
    # Each `{name}` sets the request's field of that name.
    path: str
    rpc: str
    summary: str
    # Fields that the route sets itself.
    fixed: Mapping[str, Any] = field(default_factory=dict)

    @property
    def method(self) -> Any:
        """The RPC's descriptor."""
        return METHODS[self.rpc]

    @property
    def path_names(self) -> list[str]:
        return re.findall(r"\{(\w+)\}", self.path)

    @property
    def has_body(self) -> bool:
        return self.verb in ("POST", "PUT", "PATCH")

    @property
    def names_project(self) -> bool:
        """An apply may make its project, so its request has a `name` where the others have a `project`."""
        return self.rpc == "ApplyProject" and "project" in self.path_names

    @property
    def fields(self) -> dict[str, Any]:
        """The request's fields that the caller sets, in the body or else in the query."""
        taken = {*self.path_names, *self.fixed, *(["name"] if self.names_project else [])}
        return {each.name: each for each in self.method.input_type.fields if each.name not in taken}

    @property
    def lifted(self) -> dict[str, tuple[str, Any]]:
        """By name, the nested fields that may stand at the top of the body, each with the part that holds it."""
        parts = [each for each in self.fields.values() if each.name in _LIFTED_PARTS and each.message_type]
        return {inner.name: (part.name, inner) for part in parts for inner in part.message_type.fields}


ROUTES = (
    Route("GET", "/projects", "ListProjects", "List projects"),
    Route("POST", "/projects", "ApplyProject", "Apply files to the project that they name"),
    Route("GET", "/projects/{project}", "GetProject", "Get a project and its models"),
    Route("PATCH", "/projects/{project}", "UpdateProject", "Rename, share, schedule, pause or resume a project"),
    Route("DELETE", "/projects/{project}", "DeleteProject", "Delete a project and leave its tables"),
    Route("PUT", "/projects/{project}/manifest", "ApplyProject", "Apply files to a project, new or not"),
    Route("POST", "/projects/{project}/manifest", "ApplyProject", "The same as PUT"),
    Route("GET", "/projects/{project}/versions", "ListVersions", "List versions, newest first"),
    Route("GET", "/projects/{project}/versions/{version}", "GetProject", "Get one version's models"),
    Route("GET", "/projects/{project}/compare", "CompareVersions", "Compare two versions"),
    Route("GET", "/projects/{project}/lineage", "GetLineage", "Get a project's lineage"),
    Route("GET", "/projects/{project}/contracts", "ListContracts", "List a project's contracts"),
    Route("GET", "/projects/{project}/statuses", "ListModelStatuses", "Say how models and tests stand in production"),
    Route("GET", "/projects/{project}/refreshes", "ListRefreshOutlooks", "Say which tables can be refreshed"),
    Route("GET", "/projects/{project}/runs", "ListRuns", "List a project's runs, newest first"),
    Route("POST", "/projects/{project}/runs", "CreateRun", "Queue a run"),
    Route("GET", "/projects/{project}/environments", "ListEnvironments", "List a project's environments"),
    Route("DELETE", "/projects/{project}/environments/{environment}", "DropEnvironment", "Drop an environment"),
    Route("POST", "/compile", "CompileProject", "Compile files and store nothing"),
    Route("GET", "/lineage", "GetLineage", "Get lineage across projects, of a table or of a column"),
    Route("GET", "/search", "SearchModels", "Search models, descriptions and columns across projects"),
    Route("GET", "/runs", "ListRuns", "List the runs of all projects, newest first"),
    Route("GET", "/runs/{run_id}", "GetRun", "Get a run and its steps"),
    Route("GET", "/runs/{run_id}/sql", "GetRun", "Get a run's snapshot and statements", {"include_sql": True}),
    Route("GET", "/runs/{run_id}/logs", "ListLogs", "List a run's log lines"),
    Route("GET", "/runs/{run_id}/events", "WatchRun", "Follow a run to its end, as server-sent events"),
    Route("GET", "/runs/{run_id}/lineage", "GetLineage", "Get the lineage of the version that a run used"),
    Route("POST", "/runs/{run_id}/cancel", "CancelRun", "Cancel a run"),
    Route("POST", "/runs/{run_id}/retry", "RetryRun", "Queue the steps of a run that did not succeed"),
    Route("POST", "/runs/{run_id}/rollback", "RollbackRun", "Queue a run that undoes this one"),
    Route("POST", "/query", "Query", "Run one read-only query"),
    Route("POST", "/diff", "Diff", "Compare two tables"),
    Route("GET", "/status", "GetStatus", "Get the caller's identity, the runners and the queue"),
)
