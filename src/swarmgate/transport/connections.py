"""The client side of the relay: aiohttp's connection pool and parser, without its session.

A session builds a request object, a response object and a task for each call, for redirects, cookies and
retries that a relay must not have. That costs as much as all the scheduling does. It also sends a GET, PUT
or DELETE a second time when a connection drops, and a tool's call must never be repeated.
"""

import asyncio
import urllib.request
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from swarmgate.core.health import Verdict
from swarmgate.transport.addresses import is_loopback

CONNECT_SECONDS = 10.0
# Below the five seconds for which uvicorn and Node keep an idle connection. A call that is written just
# as the other side closes fails with no way to know that it never arrived.
KEEPALIVE_SECONDS = 4.0
REPLY_BYTES_MAX = 256_000_000  # of one that is not streamed
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, TimeoutError)
_ORIGINS_MAX = 4096
_HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_STALE_SECONDS = 1.0
_LARGE_BODY_BYTES = 200_000


@dataclass(slots=True)
class Response:
    """Its connection goes back to the pool when its body has arrived. Until then, `close` hangs up."""

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader
    connection: Connection

    @property
    def is_events(self) -> bool:
        return self.headers.get("content-type", "").startswith("text/event-stream")

    def close(self) -> None:
        self.connection.close()

    async def read(self, size_bytes_max: int = REPLY_BYTES_MAX) -> bytes:
        chunks, size_bytes, content = [], 0, self.content
        try:
            while not content.at_eof():
                chunks.append(await content.readany())
                if (size_bytes := size_bytes + len(chunks[-1])) > size_bytes_max:
                    raise ReplyTooLarge(size_bytes_max)
        finally:
            self.close()
        return b"".join(chunks)

    def arrived(self) -> None:
        transport = self.connection.transport
        # A server may answer before it has read the whole request, and the rest would precede the next one.
        if transport and not transport.get_write_buffer_size():
            self.connection.release()


class ReplyTooLarge(aiohttp.ClientError):
    def __init__(self, size_bytes_max: int) -> None:
        super().__init__(f"sent more than {size_bytes_max / 1e6:g} MB in one piece")


class Connections:
    def __init__(self, resolver: AbstractResolver | None = None, connect_seconds: float = CONNECT_SECONDS) -> None:
        """With a resolver, every new connection asks it afresh, and none goes through a proxy."""
        self._pool = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEPALIVE_SECONDS, resolver=resolver, use_dns_cache=resolver is None
        )
        self._loop = asyncio.get_running_loop()
        self._timeout = aiohttp.ClientTimeout(connect=connect_seconds)
        self._uses_proxies = resolver is None
        self._used: WeakSet[object] = WeakSet()
        self._origin = lru_cache(_ORIGINS_MAX)(self._describe_origin)

    async def close(self) -> None:
        await self._pool.close()

    async def send(
        self,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes,
        silence_seconds: float | None,
        *,
        may_repeat: bool = False,
    ) -> Response:
        """`url` is already encoded, and `headers` becomes ours. Raises one of NETWORK_ERRORS.

        llama.cpp closes a connection just after a stream, without saying that it will, and the next call is
        written to it in that instant. With `may_repeat`, such a call goes once more, on another connection.
        """
        path_at = url.find("/", 8)
        origin = self._origin(url if path_at < 0 else url[:path_at])
        target = "/" if path_at < 0 else url[path_at:]
        headers["host"] = origin.headers["host"]
        if body or method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(len(body))
        if "authorization" in origin.headers:  # from user:password@ in the URL
            headers["authorization"] = origin.headers["authorization"]
        while True:
            try:
                connection = await self._pool.connect(origin, [], self._timeout)
            except TimeoutError as error:
                raise aiohttp.ConnectionTimeoutError from error
            assert connection.protocol is not None
            was_used, sent_at = connection.protocol in self._used, self._loop.time()
            self._used.add(connection.protocol)
            try:
                return await self._exchange(connection, f"{method} {target} HTTP/1.1", headers, body, silence_seconds)
            except BaseException as error:
                connection.close()
                was_closing = was_used and isinstance(error, _HUNG_UP) and self._loop.time() - sent_at < _STALE_SECONDS
                if not (may_repeat and was_closing):
                    raise
                may_repeat = False

    async def _exchange(
        self, connection: Connection, line: str, headers: CIMultiDict[str], body: bytes, silence_seconds: float | None
    ) -> Response:
        protocol = connection.protocol
        assert protocol is not None
        is_head = line.startswith("HEAD ")
        protocol.set_response_params(skip_payload=is_head, read_until_eof=True, read_timeout=silence_seconds)
        writer = StreamWriter(protocol, self._loop)
        await writer.write_headers(line, headers)
        if len(body) > _LARGE_BODY_BYTES:
            writer.send_headers()  # or the body would be copied, only to join them
        await writer.write(body, drain=False)
        protocol.start_timeout()
        message, content = await protocol.read()
        while message.code < 200:
            message, content = await protocol.read()
        response = Response(message.code, message.headers, content, connection)
        content.on_eof(response.arrived)
        return response

    def _describe_origin(self, text: str) -> aiohttp.ClientRequest:
        """What the pool needs to find or open a connection. HTTPS_PROXY and NO_PROXY are obeyed."""
        url, proxy = URL(text), None
        host = url.host or ""
        leaves_the_machine = url.scheme == "https" and not is_loopback(host)
        if self._uses_proxies and leaves_the_machine and not urllib.request.proxy_bypass(host):
            proxy = urllib.request.getproxies().get("https")
        return aiohttp.ClientRequest("POST", url, loop=self._loop, proxy=URL(proxy) if proxy else None)


def describe(error: Exception, name: str) -> tuple[Verdict, int, str]:
    """A network error in words of our own: aiohttp's may quote a URL that has a key in it."""
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError):
        return Verdict.UNREACHED, 502, f"{name} could not be reached."
    if isinstance(error, TimeoutError):
        return Verdict.FAILED, 504, f"{name} did not answer in time."
    if isinstance(error, ReplyTooLarge):
        return Verdict.FAILED, 502, f"{name} {error}."
    return Verdict.FAILED, 502, f"{name} broke off its answer."
