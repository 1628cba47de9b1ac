"""Who is calling, and what they may call."""

import asyncio
import contextlib
import contextvars
import hashlib
import hmac
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import word
from lakemill.tables import Table, fold
from lakemill.v1.access_pb2 import ROLE_ADMIN, ROLE_EDITOR, ROLE_SERVICE, ROLE_VIEWER, Role
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Database
from lakemill_common.settings import SettingsError

_READING = (
    "ServerReflectionInfo GetStatus ListProjects GetProject ListVersions CompareVersions GetLineage ListContracts "
    "GetRun ListRuns WatchRun ListLogs ListEnvironments ListModelStatuses SearchModels ListRefreshOutlooks Query Diff "
    "GetStorage GetDbtManifest"
)
_EDITING = (
    "ApplyProject CompileProject UpdateProject DeleteProject CreateRun CancelRun RetryRun RollbackRun "
    "DropEnvironment Load DropTable Preview"
)
_ADMINISTERING = "CreateToken ListTokens RevokeToken GetAttachSql Maintain"
_WORKING = "Heartbeat ClaimRun ReportRun RenderTemplate GetRefreshRecipe ListChanges"
# A method that is not named here is closed to everyone.
_METHODS = {
    ROLE_VIEWER: {*_READING.split()},
    ROLE_EDITOR: {*_READING.split(), *_EDITING.split()},
    ROLE_ADMIN: {*_READING.split(), *_EDITING.split(), *_ADMINISTERING.split()},
    ROLE_SERVICE: {*_WORKING.split(), "GetStatus", "GetStorage"},
}


@dataclass(frozen=True)
class Caller:
    """Whoever makes the current call, with their role."""

    identity: str
    role: Role.ValueType
    # Folded "schema" or "schema.table". Empty for everything.
    scopes: tuple[str, ...] = ()
    # Empty for those whose token is a setting, and cannot be revoked.
    token_id: str = ""

    @property
    def sees_projects_as(self) -> str | None:
        """The argument for `projects.VISIBLE`. Runners must see every project, or its runs would block the queue."""
        return None if self.role in (ROLE_ADMIN, ROLE_SERVICE) else self.identity

    def may_read(self, table: Table) -> bool:
        schema, name = table.key
        return not self.scopes or any(scope.split(".", 1) in ([schema], [schema, name]) for scope in self.scopes)


# Background duties act as Lakemill itself.
_caller = contextvars.ContextVar("caller", default=Caller("lakemill", ROLE_ADMIN))  # noqa: B039 (it is frozen)


def caller() -> Caller:
    return _caller.get()


def hash_secret(secret: str) -> bytes:
    """Secrets are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode()).digest()


class Gate:
    """Admits each call by its token, and ends the call if that token is revoked."""

    def __init__(self, database: Database, settings: CatalogSettings) -> None:
        if settings.admin_token and settings.admin_token == settings.network.service_token:
            raise SettingsError("LAKEMILL_ADMIN_TOKEN and LAKEMILL_SERVICE_TOKEN must differ")
        self._database = database
        self._settings = settings
        self._last_use = time.monotonic()
        # The deadline of each call in progress, which is unset until its token is revoked, with that token's id.
        self._open_calls: dict[asyncio.Timeout, str] = {}

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_use

    @contextlib.asynccontextmanager
    async def authorize(self, path: str, token: str) -> AsyncIterator[None]:
        await self._admit(path.rpartition("/")[2], token)
        try:
            async with asyncio.timeout(None) as deadline:
                if token_id := caller().token_id:
                    self._open_calls[deadline] = token_id
                try:
                    yield
                finally:
                    self._open_calls.pop(deadline, None)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise LakemillError(Reason.UNAUTHENTICATED, "the token was revoked: ask an admin for another") from None

    async def end_revoked_calls(self) -> None:
        """Each replica does this for its own calls."""
        if not self._open_calls:
            return
        async with self._database.connection() as connection:
            query = "select array(select id from tokens where id = any($1) and revoke_time is not null)"
            revoked = await connection.fetchval(query, list(set(self._open_calls.values())))
        for deadline in [deadline for deadline, token_id in self._open_calls.items() if token_id in revoked]:
            del self._open_calls[deadline]
            deadline.reschedule(asyncio.get_running_loop().time())

    async def _admit(self, method: str, token: str) -> None:
        if method not in _METHODS[ROLE_SERVICE]:
            self._last_use = time.monotonic()
        if not token and not self._settings.network.service_token:
            _caller.set(Caller("local", ROLE_ADMIN))  # Whoever can open the socket owns the stack.
            return
        _caller.set(known := await self._identify(token))
        if method not in _METHODS[known.role]:
            role = word(Role, known.role)
            raise LakemillError(
                Reason.PERMISSION_DENIED, f"{known.identity} has the role {role}, which may not {method}"
            )

    async def _identify(self, token: str) -> Caller:
        settings = self._settings
        if not token:
            raise LakemillError(Reason.UNAUTHENTICATED, "this server needs a token: set LAKEMILL_TOKEN")
        if settings.network.service_token and settings.network.is_service(token):
            return Caller("service", ROLE_SERVICE)
        if settings.admin_token and hmac.compare_digest(hash_secret(token), hash_secret(settings.admin_token)):
            return Caller("admin", ROLE_ADMIN)
        async with self._database.connection() as connection:
            row = await connection.fetchrow(
                "select * from tokens where secret_hash = $1 and revoke_time is null", hash_secret(token)
            )
        if not row:
            raise LakemillError(Reason.UNAUTHENTICATED, "the token is not valid, or was revoked: ask an admin for one")
        return Caller(row["identity"], row["role"], tuple(map(fold, row["scopes"])), row["id"])
