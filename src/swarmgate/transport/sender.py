"""What the two ways of sending a request have in common."""

from collections.abc import Callable
from typing import Protocol

import aiohttp
from multidict import CIMultiDict

from swarmgate.transport.origins import Origin
from swarmgate.transport.response import Response

_HANG_UPS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_STALE_WITHIN_SECONDS = 1.0

InterimListener = Callable[[int], None]  # It is given the status of each interim (1xx) reply.


class Sender(Protocol):
    """Sends each request exactly once and exactly as given, over a pool of connections that it owns."""

    async def send(
        self,
        origin: Origin,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes,
        silence_seconds: float | None,
        on_interim: InterimListener | None,
    ) -> Response:
        """`target` is the encoded path and query. Raises StaleConnection, or a network error."""

    async def close(self) -> None: ...


class StaleConnection(Exception):
    """A connection from the pool was closed as soon as a request was written to it.

    Most likely the server was closing it already and never read the request, but that cannot be known.
    """

    def __init__(self, network_error: BaseException) -> None:
        super().__init__()
        self.network_error = network_error


def looks_stale(error: BaseException, *, was_reused: bool, seconds_since_sent: float) -> bool:
    return was_reused and isinstance(error, _HANG_UPS) and seconds_since_sent < _STALE_WITHIN_SECONDS
