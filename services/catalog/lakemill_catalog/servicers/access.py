"""The calls that manage tokens, and say how the deployment is doing."""

import re
import secrets
from importlib import metadata

from lakemill.errors import LakemillError, Reason
from lakemill.v1 import access_pb2 as pb
from lakemill.v1.access_pb2_grpc import AccessServiceServicer
from lakemill_catalog import paging, runners
from lakemill_catalog.access import Gate, caller, hash_secret
from lakemill_catalog.database import Database, Row
from lakemill_common.requests import Context

# Runs and grants record these as their authors, so no token may pass for one.
_BUILT_IN_IDENTITIES = ("admin", "lakemill", "local", "service")


class AccessService(AccessServiceServicer):
    """Creates, lists and revokes tokens, and reports the status."""

    def __init__(self, database: Database, gate: Gate) -> None:
        self._database = database
        self._gate = gate

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        _check(request)
        secret = f"lm_{secrets.token_urlsafe(32)}"
        async with self._database.connection() as connection:
            [row] = await connection.fetch(
                "insert into tokens values ($1, $2, $3, $4, $5, $6) returning *",
                *(secrets.token_hex(6), hash_secret(secret), request.identity, request.role, list(request.scopes)),
                caller().identity,
            )
        return pb.CreateTokenResponse(token=_message(row), secret=secret)

    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        async with self._database.connection() as connection:
            query = "select * from tokens where id > $1 order by id limit $2"
            found = await connection.fetch(query, request.page_token, paging.limit(request))
        rows, token = paging.split(found, request, "id")
        return pb.ListTokensResponse(tokens=map(_message, rows), next_page_token=token)

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        async with self._database.connection() as connection:
            query = "update tokens set revoke_time = coalesce(revoke_time, now()) where id = $1 returning *"
            if row := await connection.fetchrow(query, request.token_id):
                return pb.RevokeTokenResponse(token=_message(row))
        raise LakemillError(Reason.NOT_FOUND, "no token has that id: `lakemill token list` shows them")

    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusResponse:
        async with self._database.connection() as connection:
            [counts] = await connection.fetch(
                """
                select count(*) filter (where state = 'queued') as queued_runs,
                    count(*) filter (where state = 'running') as running_runs,
                    (select count(*) from projects
                        where enabled and (on_change or cron || full_refresh_cron <> '' or named_schedules <> '')
                    ) as scheduled_projects
                from runs where state in ('queued', 'running')
                """
            )
            return pb.GetStatusResponse(
                **counts,
                version=metadata.version("lakemill"),
                identity=caller().identity,
                role=caller().role,
                runners=await runners.alive(connection),
                idle_seconds=self._gate.idle_seconds,
            )


def _check(request: pb.CreateTokenRequest) -> None:
    problem = ""
    if not re.fullmatch(r"[\w.@+-]{1,100}", request.identity) or request.identity.lower() in _BUILT_IN_IDENTITIES:
        problem = f"an identity takes up to 100 letters, digits and . @ + - _, and is none of {_BUILT_IN_IDENTITIES}"
    elif request.role not in (pb.ROLE_VIEWER, pb.ROLE_EDITOR, pb.ROLE_ADMIN):
        problem = "the role must be viewer, editor or admin"
    elif request.scopes and request.role != pb.ROLE_VIEWER:
        problem = "only a viewer can be limited to schemas or tables, since an editor's models can read any"
    elif not all(re.fullmatch(r"[^.*]+(\.[^*]+)?", scope) for scope in request.scopes):
        problem = "each scope is a schema or a schema.table, without wildcards"
    if problem:
        raise LakemillError(Reason.INVALID_ARGUMENT, problem)


def _message(row: Row) -> pb.Token:
    return pb.Token(**{name: value for name, value in row.items() if name != "secret_hash"})
