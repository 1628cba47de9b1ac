"""This module finds the catalog, and carries a client's calls to it."""

import copy
import functools
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import grpc

from lakemill.channels import Endpoint
from lakemill.errors import LakemillError, Reason
from lakemill.packages import asked_for, digest_of
from lakemill.v1.access_pb2 import GetStatusRequest
from lakemill.v1.access_pb2_grpc import AccessServiceStub
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from lakemill.v1.manifest_pb2 import ProjectSource
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ApplyProjectResponse
from lakemill.v1.projects_pb2_grpc import ProjectServiceStub
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, CreateRunRequest, CreateRunResponse, ListRunsRequest
from lakemill.v1.runs_pb2_grpc import RunServiceStub
from lakemill_cli import git
from lakemill_cli.local_stack import LocalStack, StackState, code_stamp
from lakemill_cli.profile import send_target
from lakemill_cli.refusal import RefusalError

Response = TypeVar("Response")

# A local service that died is back within this time. A named server that does not answer is more likely a typo.
_LOCAL_PATIENCE_SECONDS, _REMOTE_PATIENCE_SECONDS = 20.0, 2.0
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_PAGE_SIZE = 500


class Connection:
    """A connection holds stubs of the catalog's services, which raise `LakemillError` and wait out a restart."""

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        note: Callable[[str], None] = lambda _line: None,
        stack: LocalStack | None = None,
    ) -> None:
        """Connects to `server`, else to LAKEMILL_SERVER, else to the local stack, which it starts if need be.

        `token` and `ca_file` stand in for LAKEMILL_TOKEN and LAKEMILL_TLS_CA. `note` gets notices, such as that the
        server was lost. `stack` is a local stack that the caller has already begun to start.
        """
        server = server or os.environ.get("LAKEMILL_SERVER", "")
        self._note = note
        self._stack = None if server else stack or LocalStack.of_user()
        if self._stack:
            server, token = _with_current_code(self._stack, note).server, ""
        token = (os.environ.get("LAKEMILL_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise RefusalError("LAKEMILL_TOKEN is not a token: 'lakemill token create' makes one")
        ca_file = os.fspath(ca_file or os.environ.get("LAKEMILL_TLS_CA", ""))
        headers = {"traceparent": _traceparent()}
        self.endpoint = Endpoint(server, token, ca_file, lambda: headers)
        self._channel = self.endpoint.channel()
        patient = cast(grpc.Channel, _PatientChannel(self._channel, self._attempt))
        self.projects = ProjectServiceStub(patient)
        self.runs = RunServiceStub(patient)
        self.lake = LakeServiceStub(patient)
        self.access = AccessServiceStub(patient)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def with_wanted_env(self, method: Callable[[Any], Response], request: Any) -> Response:
        """Calls again with the environment variables and the profile's target that the plan needs, and no others."""
        source: ProjectSource = request.source
        while True:
            try:
                return _with_wanted_packages(method, request)
            except LakemillError as error:
                target = next((each for each in error.diagnostics if each.code == "wanted_target"), None)
                if target and source.profiles_path and send_target(source, target.path, target.message):
                    continue
                wanted = {each.message for each in error.diagnostics if each.code == "wanted_env"}
                if not (wanted := wanted - {*source.env, *source.unset_env}):
                    raise
            if "LAKEMILL_TOKEN" in wanted:
                raise RefusalError("a template reads LAKEMILL_TOKEN, which would be stored with the project: remove it")
            source.env.update({name: os.environ[name] for name in wanted if name in os.environ})
            source.unset_env.extend(sorted(wanted - os.environ.keys()))

    def apply_for(self, run: CreateRunRequest, request: ApplyProjectRequest) -> ApplyProjectResponse:
        """Stores the version that a build of a folder needs, and points `run` at it."""
        request.one_off = bool(run.selection.select or run.selection.exclude or request.source.vars)
        request.selection.CopyFrom(run.selection)
        request.full_refresh = run.options.full_refresh
        applied: ApplyProjectResponse = self.with_wanted_env(self.projects.ApplyProject, request)
        # The warning about older rows asks for a full refresh, so it is pointless during one.
        kept = [each for each in applied.warnings if not (request.full_refresh and each.code == "older_rows")]
        applied.ClearField("warnings")
        applied.warnings.extend(kept)
        # The run names its version, since that may be a one-off, or someone else may apply another meanwhile.
        run.project, run.version = applied.project.id, applied.version.number
        return applied

    def create_run(self, request: CreateRunRequest) -> CreateRunResponse:
        """Queues a run. A folder that is not the project's own is let in if git shows it to be another checkout."""
        try:
            return self.with_wanted_env(self.runs.CreateRun, request)
        except LakemillError as error:
            owner = next((each.path for each in error.diagnostics if each.code == "other_folder"), "")
            if not (owner and git.are_checkouts_of_one_folder(Path(owner), Path(request.source.folder))):
                raise
        request.same_project = True
        return self.with_wanted_env(self.runs.CreateRun, request)

    def run_id(self, name: str) -> str:
        """Resolves `PROJECT@last` to the id of production's latest build. Any other name is an id already."""
        if not name.endswith("@last"):
            return name
        request = ListRunsRequest(project=name.removesuffix("@last"), kind=RUN_KIND_BUILD, environment="", page_size=1)
        if not request.project or not (runs := self.runs.ListRuns(request).runs):
            raise LakemillError(Reason.NOT_FOUND, f"{name} names no run: 'lakemill runs' lists those that exist")
        return str(runs[0].id)

    def pages(self, method: Callable[[Any], Response], request: Any, limit: int = 0) -> Response:
        """Fetches all the pages of a list, or enough for `limit` items, and joins them into one response."""
        whole: Any = None
        count = 0
        while True:
            request.page_size = min(limit - count, _PAGE_SIZE) if limit else _PAGE_SIZE
            page: Any = method(request)
            count += len(getattr(page, page.DESCRIPTOR.fields[0].name))
            if whole is None:
                whole = page
            else:
                whole.MergeFrom(page)
            whole.next_page_token = request.page_token = page.next_page_token
            if not page.next_page_token or 0 < limit <= count:
                return cast(Response, whole)

    def _attempt(self, call: Callable[[], Response], repeatable: bool) -> Response:
        deadline = time.monotonic() + (_LOCAL_PATIENCE_SECONDS if self._stack else _REMOTE_PATIENCE_SECONDS)
        while True:
            try:
                return call()
            except grpc.RpcError as error:
                failure = LakemillError.from_rpc(error)
                if failure.reason != Reason.UNAVAILABLE:
                    raise failure from error
                if not repeatable or time.monotonic() > deadline:
                    # Only a server that answered sends trailers. Its own message says what it lacks.
                    answered = cast(grpc.Call, error).trailing_metadata()
                    raise (failure if answered else self._unavailable(failure)) from error
            time.sleep(0.1)
            if self._stack:
                self._stack.ensure()
                self._stack.refuse_full_disk()

    def _unavailable(self, failure: LakemillError) -> LakemillError:
        check = f"see the logs in {self._stack.home / 'logs'}" if self._stack else "check --server or LAKEMILL_SERVER"
        return LakemillError(Reason.UNAVAILABLE, f"{self.endpoint.address} is unavailable: {check} ({failure})")


class _PatientChannel:
    def __init__(self, channel: Any, attempt: Callable[[Callable[[], Any], bool], Any]) -> None:
        self._channel, self._attempt = channel, attempt

    def unary_unary(self, path: str, **options: Any) -> Callable[[Any], Any]:
        method = self._channel.unary_unary(path, **options)

        def call(request: Any) -> Any:
            if hasattr(request, "request_id") and not request.request_id:
                request.request_id = str(uuid.uuid4())
            # Only CreateToken is unsafe to repeat: the other calls read, set a state, or act once for a request id.
            return self._attempt(functools.partial(method, request), not path.endswith("/CreateToken"))

        return call

    def unary_stream(self, path: str, **options: Any) -> Callable[..., Iterator[Any]]:
        method = self._channel.unary_stream(path, **options)

        def begin(request: Any, timeout: float | None) -> tuple[Any, Any]:
            stream = method(request, timeout=timeout)
            return stream, next(stream, None)

        def call(request: Any, timeout: float | None = None) -> Iterator[Any]:
            """Once a message has been passed on, only the caller knows whether it may start again."""
            stream, message = self._attempt(functools.partial(begin, request, timeout), True)
            try:
                while message is not None:
                    yield message
                    message = self._attempt(lambda: next(stream, None), False)
            finally:
                stream.cancel()

        return call

    def stream_unary(self, path: str, **options: Any) -> Callable[[Iterator[Any]], Any]:
        method = self._channel.stream_unary(path, **options)
        return lambda requests: self._attempt(functools.partial(method, requests), False)


def _with_wanted_packages(method: Callable[[Any], Response], request: Any) -> Response:
    """Names the packages by their digests, and sends the files of only those that the catalog lacks."""
    if not request.source.packages:
        return method(request)
    slim = copy.deepcopy(request)
    for package in slim.source.packages:
        package.digest = digest_of(package.files)
        package.ClearField("files")
    try:
        return method(slim)
    except LakemillError as error:
        if not (wanted := asked_for(error, slim.source.packages)):
            raise
    files = {each.folder: each.files for each in request.source.packages}
    for package in wanted:
        package.files.extend(files[package.folder])
    return method(slim)


def _traceparent() -> str:
    """Returns the trace that TRACEPARENT names, such as an orchestrator's, or else a new one for this command."""
    given = os.environ.get("TRACEPARENT", "")
    return given if _TRACEPARENT.fullmatch(given) else f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"


def _with_current_code(stack: LocalStack, note: Callable[[str], None]) -> StackState:
    """Restarts a stack that runs other code than this client's, unless that would interrupt a run."""
    state = stack.ensure()
    if state.code_stamp == code_stamp():
        return state
    if _is_busy(state):
        note("note: the local stack runs older code, and will restart once no run is in progress")
        return state
    stack.stop(state.pid)
    return stack.ensure()


def _is_busy(state: StackState) -> bool:
    """A stack that cannot say counts as busy: its runner may be at work while its catalog restarts."""
    try:
        with Connection(state.server) as connection:
            return bool(connection.access.GetStatus(GetStatusRequest()).running_runs)
    except LakemillError:
        return True
