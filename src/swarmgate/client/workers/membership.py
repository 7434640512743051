"""Keeps a worker on the mesh, whether the mesh is in a gateway or in this process."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from swarmgate.client.errors import GatewayUnreachable, SwarmgateError
from swarmgate.client.link import LocalAgent, current_link
from swarmgate.dialects.bodies import Json

TTL_SECONDS = 15.0  # A worker renews its registration, so this is how long a dead one stays on the mesh.

log = logging.getLogger("swarmgate")


class Membership:
    """One stay of a worker on the mesh: it joins, renews, says that it drains, and leaves."""

    def __init__(self, name: str, describe: Callable[[], Json], local: LocalAgent) -> None:
        """`describe` gives the worker's skills, concurrency and context as they are at that moment."""
        self.url = ""  # It stays empty under `embed`.
        self._name = name
        self._describe = describe
        self._local = local
        self._draining = False
        self._changed = asyncio.Event()
        # One request at a time, or a slow renewal could undo the draining or the leaving that followed it.
        self._turn = asyncio.Lock()

    async def join(self, urls: Sequence[str]) -> None:
        """Join at the first of these URLs that the gateway takes. Under `embed` the one URL is empty.

        Raises SwarmgateError.
        """
        for url in urls:
            self.url = url
            try:
                await self._register()
                break
            except SwarmgateError as error:
                if isinstance(error, GatewayUnreachable) or url == urls[-1]:
                    raise
        self._renewing = asyncio.create_task(self._keep_renewing())

    def renew_soon(self) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop may have closed just now.
            self._local.loop.call_soon_threadsafe(self._changed.set)

    async def start_draining(self) -> None:
        self._draining = True
        with suppress(SwarmgateError):
            await self._register()

    async def leave(self) -> None:
        try:
            async with self._turn:
                self._renewing.cancel()
                with suppress(SwarmgateError):
                    link = current_link()
                    await link.run(link.gates.leave(self._name))
        finally:
            self._renewing.cancel()  # The wait for the turn may itself be cancelled.

    async def _keep_renewing(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(TTL_SECONDS / 3):
                    await self._changed.wait()
            self._changed.clear()
            try:
                await self._register()
            except SwarmgateError as error:  # The gateway may be restarting, and the next renewal will reach it.
                log.warning("%s could not renew: %s", self._name, error)

    async def _register(self) -> None:
        async with self._turn:
            link = current_link()  # The program may have connected anew since the worker joined.
            if link.url and not self.url:
                raise SwarmgateError("It started under embed(), and has no port for a gateway. Start it again.")
            registration = self._describe() | {"ttl_seconds": TTL_SECONDS, "draining": self._draining}
            await link.run(link.gates.join(self._name, registration, self.url if link.url else self._local))
