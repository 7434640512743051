"""The fast way to send: aiohttp's connection pool and parser, without its session.

A session builds a request object, a response object and a task for each call, for redirects, cookies and
retries that a relay must not have. That costs as much as all the scheduling does.

These parts of aiohttp are private, so this module is imported only with versions that it was tested on.
"""

import asyncio
from collections.abc import Callable
from functools import lru_cache, partial

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage, StreamWriter
from multidict import CIMultiDict

from swarmgate.transport.origins import ORIGINS_KEPT, Origin
from swarmgate.transport.reply_protocol import ReplyProtocol
from swarmgate.transport.response import HEADER_BYTES_MAX, Response
from swarmgate.transport.sender import InterimListener, StaleConnection, looks_stale

_LARGE_BODY_BYTES = 200_000


class _DirectResponse(Response):
    """A reply that holds its connection until its body has arrived."""

    __slots__ = ("_connection", "_protocol", "_release")

    def __init__(
        self,
        head: RawResponseMessage,
        content: aiohttp.StreamReader,
        connection: Connection,
        release: Callable[[Connection], None],
    ) -> None:
        self.status = head.code
        self.headers = head.headers
        self.content = content
        self.location = ""
        self._connection = connection
        self._protocol = connection.protocol
        self._release = release
        content.on_eof(self._return_connection)

    @property
    def was_reset(self) -> bool:
        error = self._protocol.exception() if self._protocol is not None else None
        return isinstance(error, aiohttp.ClientOSError) and self.ends_by_closing

    def close(self) -> None:
        self._connection.close()

    def _return_connection(self) -> None:
        transport = self._connection.transport
        # A server may answer before it has read the whole request, and the rest would precede the next one.
        if transport and not transport.get_write_buffer_size():
            self._release(self._connection)


class DirectSender:
    """A Sender that writes to the pool's connections itself."""

    def __init__(self, pool: aiohttp.TCPConnector, connect_seconds: float, idle_max: int) -> None:
        self._pool = pool
        self._idle_max = idle_max
        self._loop = asyncio.get_running_loop()
        self._timeout = aiohttp.ClientTimeout(connect=connect_seconds)
        pool._factory = partial(ReplyProtocol, loop=self._loop)  # type: ignore[assignment]
        self._pool_request_for = lru_cache(ORIGINS_KEPT)(self._make_pool_request)

    async def close(self) -> None:
        await self._pool.close()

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
        try:
            connection = await self._pool.connect(self._pool_request_for(origin), [], self._timeout)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        protocol = connection.protocol
        assert isinstance(protocol, ReplyProtocol)
        was_reused = protocol.has_been_used
        protocol.has_been_used = True
        sent_at = self._loop.time()
        try:
            is_head = method == "HEAD"
            protocol.set_response_params(
                skip_payload=is_head,
                read_until_eof=True,
                read_timeout=silence_seconds,
                max_line_size=HEADER_BYTES_MAX,
                max_field_size=HEADER_BYTES_MAX,
            )
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {target} HTTP/1.1", headers)
            if len(body) > _LARGE_BODY_BYTES:
                writer.send_headers()  # Otherwise the body would be copied, only to join it to the headers.
            await writer.write(body, drain=False)
            protocol.start_timeout()
            head, content = await protocol.read()
            while head.code < 200:
                if on_interim:
                    on_interim(head.code)
                head, content = await _read_after_interim_reply(protocol, silence_seconds)
            return _DirectResponse(head, content, connection, self._release)
        except BaseException as error:
            connection.close()
            if looks_stale(error, was_reused=was_reused, seconds_since_sent=self._loop.time() - sent_at):
                raise StaleConnection(error) from None
            raise

    def _release(self, connection: Connection) -> None:
        """Idle connections to one server must not hold the descriptors that calls to another need."""
        if sum(map(len, self._pool._conns.values())) < self._idle_max:
            connection.release()
        else:
            connection.close()

    def _make_pool_request(self, origin: Origin) -> aiohttp.ClientRequest:
        """The pool finds or opens a connection from a request object. This one is never sent."""
        return aiohttp.ClientRequest("POST", origin.url, loop=self._loop, proxy=origin.proxy)


async def _read_after_interim_reply(
    protocol: ReplyProtocol, silence_seconds: float | None
) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
    """aiohttp stops its own timer at any reply without a body, even a 1xx that promises another."""
    try:
        async with asyncio.timeout(silence_seconds or None):
            return await protocol.read()
    except TimeoutError as error:
        raise aiohttp.SocketTimeoutError from error
