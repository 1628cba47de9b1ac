"""Wakes waiters on every replica through NOTIFY. They also look on a slow timer, so a lost signal only delays."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator

import asyncpg

from lakemill_catalog.database import OUTAGES, Connection
from lakemill_catalog.postgres_url import connect_arguments
from lakemill_common.serving import wait_at_most

# Something may have become claimable. Every other topic is a run's id.
QUEUE = "queue"

_CHANNEL = "lakemill"


async def notify(connection: Connection, *topics: str) -> None:
    await connection.execute(f"select pg_notify('{_CHANNEL}', topic) from unnest($1::text[]) topic", topics)


class Waiter(asyncio.Event):
    """An event that is set when its topic is signalled."""

    async def pause(self, seconds: float) -> None:
        await wait_at_most(seconds, self)
        self.clear()


class Signals:
    """This replica's listener, which wakes the waiters of each topic."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._waiters: dict[str, set[Waiter]] = defaultdict(set)

    @contextlib.contextmanager
    def watch(self, topic: str) -> Iterator[Waiter]:
        """Enter this before looking, so that a change between the look and the pause is not missed."""
        self._waiters[topic].add(waiter := Waiter())
        try:
            yield waiter
        finally:
            self._waiters[topic].remove(waiter)
            if not self._waiters[topic]:
                del self._waiters[topic]

    async def listen(self) -> None:
        while True:
            with contextlib.suppress(*OUTAGES):
                await self._listen_until_lost()
            await asyncio.sleep(0.2)

    async def _listen_until_lost(self) -> None:
        connection, lost = await asyncpg.connect(**connect_arguments(self._url)), asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(_CHANNEL, lambda _connection, _pid, _channel, topic: self._wake(str(topic)))
            for topic in self._waiters:
                self._wake(topic)
            await lost.wait()
        finally:
            connection.terminate()

    def _wake(self, topic: str) -> None:
        for waiter in self._waiters.get(topic, ()):
            waiter.set()
