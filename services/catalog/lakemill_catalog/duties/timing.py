import asyncio
from collections.abc import Awaitable, Callable

import grpc
import structlog

from lakemill.errors import LakemillError

log = structlog.get_logger()


async def every(seconds: float, duty: Callable[..., Awaitable[None]], *arguments: object) -> None:
    """A round that fails is logged, and the next one tries again."""
    while True:
        await asyncio.sleep(seconds)
        try:
            await duty(*arguments)
        except Exception as error:
            foreseen = isinstance(error, LakemillError | grpc.RpcError)
            log.warning("duty failed", duty=duty.__name__, error=str(error), exc_info=not foreseen)
