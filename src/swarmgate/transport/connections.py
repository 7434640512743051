"""Outgoing requests, sent as a relay must send them.

A request goes out as it was given: no redirect is followed, no cookie is kept, and no default header is added.
A request that may have arrived is not sent again, unless its caller allows that.

There are two senders with this one behaviour. The direct one is faster, and uses private parts of aiohttp. The
one built on a session uses only the public API, and serves every version that the direct one was not tested on.
"""

import logging
import re
import time
from collections.abc import Callable
from functools import lru_cache, partial

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from swarmgate.core.endings import Ending
from swarmgate.transport.descriptors import budget_of_this_process
from swarmgate.transport.origins import ORIGINS_KEPT, parse_origin
from swarmgate.transport.response import REPLY_BYTES_MAX, ReplyTooLarge, Response
from swarmgate.transport.sender import InterimListener, Sender, StaleConnection
from swarmgate.transport.session_sender import SessionSender

__all__ = [
    "NETWORK_ERRORS",
    "REPLY_BYTES_MAX",
    "Connections",
    "InterimListener",
    "RedirectRefused",
    "ReplyTooLarge",
    "Response",
    "describe",
]

CONNECT_SECONDS = 10.0
# This is below the five seconds for which uvicorn and Node keep an idle connection. A call that is written just
# as the other side closes fails with no way to know that it never arrived.
KEEPALIVE_SECONDS = 4.0
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, TimeoutError)
# Add a minor version of aiohttp here only once tests/transport passes on it with the direct sender.
DIRECT_SENDER_VERSIONS = ("3.14",)
_SCHEME_LENGTH_MAX = len("https://")
_LOG_EVERY_SECONDS = 60

log = logging.getLogger(__name__)


class RedirectRefused(aiohttp.ClientError):
    """A redirect was not followed. The message completes a sentence that begins with the server's name."""


class Connections:
    """A pool of connections to other servers, and the way to send requests over them."""

    def __init__(self, resolver: AbstractResolver | None = None, connect_seconds: float = CONNECT_SECONDS) -> None:
        """With a resolver, every new connection asks it afresh, and none goes through a proxy."""
        pool = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEPALIVE_SECONDS, resolver=resolver, use_dns_cache=resolver is None
        )
        self.before_send: Callable[[], None] = lambda: None  # It may raise, and the request is then not sent.
        self._sender = _make_sender(pool, connect_seconds)
        self._parse_origin = lru_cache(ORIGINS_KEPT)(partial(parse_origin, may_use_proxy=resolver is None))

    async def close(self) -> None:
        await self._sender.close()

    async def send(
        self,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes,
        silence_seconds: float | None,
        *,
        may_repeat: bool = False,
        on_interim: InterimListener | None = None,
    ) -> Response:
        """Send a request, and return once the head of its reply has arrived. Raises one of NETWORK_ERRORS.

        `url` is already encoded, and `headers` is changed in place. `silence_seconds` is the longest that the server
        may send nothing, before its reply or in the middle of it.

        llama.cpp closes a connection just after a stream, without saying that it will, and the next call is
        written to it in that instant. With `may_repeat`, such a call goes once more, on another connection.
        """
        self.before_send()
        path_at = url.find("/", _SCHEME_LENGTH_MAX)
        if path_at < 0:
            origin = self._parse_origin(url)
            target = "/"
        else:
            origin = self._parse_origin(url[:path_at])
            target = url[path_at:]
        headers["host"] = origin.host_header
        if body or method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(len(body))
        if origin.authorization_header:
            headers["authorization"] = origin.authorization_header
        while True:
            try:
                return await self._sender.send(origin, method, target, headers, body, silence_seconds, on_interim)
            except StaleConnection as stale:
                if not may_repeat:
                    raise stale.network_error from stale.network_error.__cause__
                may_repeat = False


def suits_direct_sender(aiohttp_version: str) -> bool:
    """Whether this is a final release of a tested minor version. A pre-release or a vendor's build is not."""
    release = re.fullmatch(r"(\d+\.\d+)\.\d+", aiohttp_version)
    return release is not None and release[1] in DIRECT_SENDER_VERSIONS


def _make_sender(pool: aiohttp.TCPConnector, connect_seconds: float) -> Sender:
    if not suits_direct_sender(aiohttp.__version__):
        return SessionSender(pool, connect_seconds)
    # This import is here because another version of aiohttp may lack the private names that the module needs.
    from swarmgate.transport.direct_sender import DirectSender

    return DirectSender(pool, connect_seconds, budget_of_this_process().idle_per_pool)


def describe(error: Exception, name: str) -> tuple[Ending, int, str]:
    """A network error in words of our own: aiohttp's may quote a URL that has a key in it."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "") or "it could not be verified"
        message = f"{name} could not be reached, because its TLS certificate is not trusted: {cause.rstrip('.')}."
        message += " To trust a private authority, set SSL_CERT_FILE for the gateway."
        _warn_once(message, time.monotonic() // _LOG_EVERY_SECONDS)
        return Ending.UNREACHED, 502, message
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError):
        return Ending.UNREACHED, 502, f"{name} could not be reached."
    if isinstance(error, TimeoutError):
        return Ending.LOST, 504, f"{name} did not answer in time."
    if isinstance(error, ReplyTooLarge | RedirectRefused):
        return Ending.LOST, 502, f"{name} {error}."
    return Ending.LOST, 502, f"{name} broke off its answer."


@lru_cache(maxsize=256)
def _warn_once(message: str, period: float) -> None:
    """The cache keeps a message from being logged twice in one period, since every call would repeat it."""
    log.warning("%s", message)
