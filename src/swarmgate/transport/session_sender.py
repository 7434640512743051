"""The portable way to send: a ClientSession, through aiohttp's documented API alone.

A session does several things that a relay must not do, and most of this module turns them off. It follows
redirects, keeps cookies, adds headers and encodes URLs. It also sends a GET, PUT or DELETE a second time when
the connection drops, although a tool's call must never be repeated.
"""

import asyncio
import io
from types import SimpleNamespace

import aiohttp
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from swarmgate.transport.origins import Origin
from swarmgate.transport.response import HEADER_BYTES_MAX, Response
from swarmgate.transport.sender import InterimListener, StaleConnection, looks_stale


class _SessionResponse(Response):
    """A reply whose connection the session looks after."""

    __slots__ = ("_response",)

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = response.headers
        self.content = response.content
        self.location = ""
        self._response = response

    def close(self) -> None:
        # After the end of the body the connection is back in the pool, and closing would only discard the body.
        if not self.content.is_eof():
            self._response.close()


class _HiddenFromSession(Exception):
    """Carries a network error out through the session, which would send the request again if it saw the error."""

    def __init__(self, network_error: Exception) -> None:
        super().__init__()
        self.network_error = network_error


class _Exchange:
    """One request on its way through the session, until the head of its reply has arrived.

    The session's own time-out for reading starts only once the whole request is written, and stops for good at an
    interim (1xx) reply. So the wait for the head has a time-out here, which starts when there is a connection.
    A session does not report interim replies, so they do not extend it.
    """

    def __init__(self, headers: CIMultiDict[str], silence_seconds: float | None) -> None:
        self._headers = headers
        self._silence_seconds = silence_seconds
        self._loop = asyncio.get_running_loop()
        self._head_timeout = asyncio.timeout(None)
        self._was_reused = False
        self._sent_at = 0.0

    def note_connection(self, *, was_reused: bool) -> None:
        self._was_reused = was_reused
        self._sent_at = self._loop.time()
        if self._silence_seconds:
            self._head_timeout.reschedule(self._sent_at + self._silence_seconds)

    async def send_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """The session's middleware: the last step before the wire, and the first to see an error."""
        request.headers.clear()
        request.headers.extend(self._headers)
        try:
            async with self._head_timeout:
                return await send(request)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _HiddenFromSession(self._as_sender_error(error)) from None

    def _as_sender_error(self, error: Exception) -> Exception:
        """Give each failure the class that it has without a session."""
        if self._head_timeout.expired():
            return aiohttp.SocketTimeoutError()
        if looks_stale(error, was_reused=self._was_reused, seconds_since_sent=self._loop.time() - self._sent_at):
            return StaleConnection(error)
        if isinstance(error, aiohttp.ClientResponseError) and isinstance(error.__cause__, HttpProcessingError):
            return error.__cause__
        return error


class SessionSender:
    """A Sender that works with any supported version of aiohttp."""

    def __init__(self, pool: aiohttp.TCPConnector, connect_seconds: float) -> None:
        self._connect_seconds = connect_seconds
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_create_end.append(_on_new_connection)
        tracing.on_connection_reuseconn.append(_on_reused_connection)
        self._session = aiohttp.ClientSession(
            connector=pool,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["content-type"],  # The session adds this one after the middleware has run.
            trace_configs=[tracing],
            max_line_size=HEADER_BYTES_MAX,
            max_field_size=HEADER_BYTES_MAX,
        )

    async def close(self) -> None:
        await self._session.close()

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
        """A session does not report interim replies, so `on_interim` is never called."""
        if self._session.closed:
            raise aiohttp.ClientConnectionError("The pool is closed.")
        exchange = _Exchange(headers, silence_seconds)
        try:
            response = await self._session.request(
                method,
                # The query goes in as part of the path, because parsing it would drop an empty one.
                origin.url.with_path(target, encoded=True),
                data=io.BytesIO(body) if body else None,  # The session warns about a large body given as bytes.
                proxy=origin.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=self._connect_seconds, sock_read=silence_seconds),
                middlewares=[exchange.send_once],
                trace_request_ctx={"exchange": exchange},
            )
        except _HiddenFromSession as hidden:
            raise hidden.network_error from hidden.network_error.__cause__
        if response.status < 200:
            response.close()
            raise HttpProcessingError(message="The server switched protocols without being asked to.")
        return _SessionResponse(response)


async def _on_new_connection(session: aiohttp.ClientSession, trace: SimpleNamespace, details: object) -> None:
    trace.trace_request_ctx["exchange"].note_connection(was_reused=False)


async def _on_reused_connection(session: aiohttp.ClientSession, trace: SimpleNamespace, details: object) -> None:
    trace.trace_request_ctx["exchange"].note_connection(was_reused=True)
