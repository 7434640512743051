"""Reads the gauges of self-hosted servers over HTTP."""

import asyncio
import itertools
from contextlib import suppress
from functools import partial

from swarmgate.background import keep_running
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.exposition import Unreadable
from swarmgate.dialects.servers import SERVERS, slots_in
from swarmgate.runtime.fleet import Fleet, Replica
from swarmgate.server.http.polling import NotPublished, fetch, keep_readers
from swarmgate.transport.connections import Connections

POLL_SECONDS = 1.0
_POLLS_FOR_EACH_OF_SLOTS = 10  # Slots change only when the server is restarted.


class FleetPoller:
    """Polls each server of a provider that has `server:`, and hands the readings to the fleet."""

    def __init__(self, fleet: Fleet, connections: Connections) -> None:
        self._fleet = fleet
        self._connections = connections

    async def run(self) -> None:
        await keep_readers(self._fleet.replicas, self._start_reader)

    def _start_reader(self, replica: Replica) -> "asyncio.Task[None]":
        return keep_running(f"Reading the gauges of {replica.name}", partial(self._poll, replica))

    async def _poll(self, replica: Replica) -> None:
        kind = SERVERS[replica.kind]
        slots = None
        for number in itertools.count():
            if kind.states_slots and (slots is None or number % _POLLS_FOR_EACH_OF_SLOTS == 0):
                with suppress(Unreadable):  # The slots that it last stated still hold.
                    slots = slots_in(await self._get(replica, "props"))
            try:
                gauges = kind.gauges_in((await self._get(replica, "metrics")).decode(errors="replace"))
            except Unreadable as error:
                self._fleet.note_problem(replica, _with_remedy(error, kind.metrics_flag), slots)
            else:
                await self._fleet.note_gauges(replica, gauges, slots)
            await asyncio.sleep(POLL_SECONDS)

    async def _get(self, replica: Replica, path: str) -> bytes:
        headers = APIS["compatible"].credential(replica.api_key, path) if replica.api_key else {}
        return await fetch(self._connections, f"{replica.root_url}/{path}", headers)


def _with_remedy(error: Unreadable, metrics_flag: str) -> str:
    status = error.status if isinstance(error, NotPublished) else None
    if status in (401, 403):
        return f"{error}, so the provider needs an api_key that the server accepts"
    if status in (404, 501) and metrics_flag:
        return f"{error}, so it may have been started without {metrics_flag}"
    return str(error)
