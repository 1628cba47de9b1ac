"""This module connects to Postgres and runs the migrations."""

import asyncio
import contextlib
import itertools
import ssl
from collections.abc import AsyncIterator
from importlib import resources
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
import structlog

from lakemill.errors import LakemillError, Reason
from lakemill_catalog.postgres_url import connect_arguments
from lakemill_common.settings import SettingsError

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.pool.PoolConnectionProxy
Row: TypeAlias = asyncpg.Record

log = structlog.get_logger()

OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
_MIGRATION_LOCK = 0x4C616B65
# A frozen replica must not keep its locks.
_SERVER_SETTINGS = {"idle_in_transaction_session_timeout": "30s", "jit": "off"}


class Database:
    """A database lends pooled connections, and turns an outage of Postgres into an UNAVAILABLE error."""

    def __init__(self, pool: "asyncpg.Pool[Row]") -> None:
        self._pool = pool

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, url: str, connections: int) -> AsyncIterator["Database"]:
        async def keep_as_is(_connection: Any) -> None:
            """Nothing here changes a session, so the pool's round trip to reset one would be wasted."""

        pool = await asyncpg.create_pool(
            **connect_arguments(url),
            min_size=0,
            max_size=connections,
            reset=keep_as_is,
            server_settings=_SERVER_SETTINGS,
        )
        try:
            yield cls(pool)
        finally:
            pool.terminate()

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            async with self._pool.acquire() as connection:
                yield connection
        except asyncpg.DataError as error:
            raise LakemillError(Reason.INVALID_ARGUMENT, f"a value cannot be stored: {error}") from error
        except OUTAGES as error:
            log.warning("database unavailable", error=repr(error))
            raise LakemillError(Reason.UNAVAILABLE, "the catalog's database is not available; try again") from error

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, connection.transaction():
            yield connection


async def migrate(url: str, stopping: asyncio.Event) -> None:
    """Waits for Postgres, which may be starting beside us, and brings its schema up to date."""
    for tries in itertools.count(1):
        try:
            connection = await asyncpg.connect(**connect_arguments(url))
            break
        except ssl.SSLCertVerificationError as error:
            raise SettingsError(
                f"cannot verify the server of LAKEMILL_DATABASE_URL ({error.verify_message}): "
                "name its authority in sslrootcert or PGSSLROOTCERT"
            ) from None
        except asyncpg.UndefinedObjectError as error:
            raise SettingsError(f"LAKEMILL_DATABASE_URL: {error}") from None
        except OUTAGES as error:
            if stopping.is_set():
                raise SettingsError("stopped while waiting for Postgres") from None
            if tries % 200 == 0:
                log.warning("waiting for Postgres", error=repr(error))
            await asyncio.sleep(0.025)
        except (asyncpg.PostgresError, ValueError) as error:
            raise SettingsError(f"cannot open LAKEMILL_DATABASE_URL: {type(error).__name__}") from None
    files = sorted((resources.files(__package__) / "migrations").iterdir(), key=lambda file: file.name)
    try:
        async with connection.transaction():
            await connection.execute("select pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
            await connection.execute("create table if not exists migrations (number integer primary key)")
            applied = await connection.fetchval("select coalesce(max(number), 0) from migrations")
            if applied > len(files):
                raise SettingsError(
                    f"the catalog's schema is at migration {applied}, and this release knows only {len(files)}: "
                    "upgrade Lakemill"
                )
            for number, file in enumerate(files[applied:], applied + 1):
                await connection.execute(file.read_text())
                await connection.execute("insert into migrations values ($1)", number)
    finally:
        await connection.close()
