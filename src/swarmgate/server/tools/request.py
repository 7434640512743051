"""Sends one request to its tool, and passes the tool's reply back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.clock import Clock
from swarmgate.core.endings import Ending, ending_of_status
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.ratelimits import retry_after_seconds
from swarmgate.runtime.calls.attempt import Attempt
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import our_headers, their_headers
from swarmgate.server.http.redirects import Redirects, SentRequest
from swarmgate.server.http.relay import pass_interim, relay
from swarmgate.server.tools.reports import report_in
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, Response, describe

# A function like `relay`. It returns the caller's response, and whether the tool's reply was complete.
Relay = Callable[[web.BaseRequest, Response, CIMultiDict[str]], Awaitable[tuple[web.StreamResponse, bool]]]


@dataclass(slots=True)
class ToolRequest:
    """A caller's request, ready to be sent to its tool. It is sent either through the tool's gate or past it."""

    inbound: Inbound
    connections: Connections
    redirects: Redirects
    name: str
    tool: schema.Tool
    base_url: str
    caller: Caller
    headers: CIMultiDict[str]
    body: bytes

    async def send_ungated(self) -> Response:
        """Send it without waiting for a slot. Raises BadCall if the tool gave no answer."""
        try:
            return await self._send(None)
        except NETWORK_ERRORS as error:
            _, status, message = describe(error, self.name)
            raise BadCall(message, status) from None

    async def relay_back(self, response: Response) -> web.StreamResponse:
        reply, _ = await relay(self.inbound.request, response, their_headers(response))
        return reply

    async def run_gated(self, call: ToolCall, pass_back: Relay = relay) -> web.StreamResponse:
        """Wait for a slot, send it, and pass the reply back. Raises Refusal, or BadCall if the tool gave no answer."""
        async with call.admitted() as attempt:
            try:
                response = await self._send(self.tool.timeout_seconds)
            except NETWORK_ERRORS as error:
                ending, status, message = describe(error, self.name)
                call.record.status = status
                attempt.end(ending)
                call.record_pressure()
                raise BadCall(message, status) from None
            call.record.status = response.status
            if report := report_in(response.headers):
                call.gate.report(report)
            # A reply that has fully arrived ends its call first, so the pressure in its headers includes its latency.
            has_arrived = response.content.is_eof() and not response.is_events
            if has_arrived:
                _end_attempt(attempt, response, is_complete=not response.content.exception())
            call.record_pressure()
            headers = their_headers(response)
            headers.update(our_headers(call.record))
            reply, is_complete = await pass_back(self.inbound.request, response, headers)
            if not has_arrived:
                _end_attempt(attempt, response, is_complete=is_complete)
            return reply

    async def _send(self, silence_seconds: float | None) -> Response:
        request = self.inbound.request
        sent = SentRequest(request.method, self._url(), self.headers, self.body, silence_seconds)
        response = await self.connections.send(*sent, on_interim=partial(pass_interim, request))
        if "location" not in response.headers:
            return response
        return await self.redirects.resolve(response, sent, self.base_url, f"/tools/{self.name}")

    def _url(self) -> str:
        """The tool's URL from the config, with the caller's path and query added."""
        base, _, configured_query = self.base_url.partition("?")
        _, slash, rest = self.inbound.raw_path.partition("/")
        url = f"{base.rstrip('/')}/{rest}" if slash else base
        query = "&".join(filter(None, (configured_query, self.inbound.query()[1:])))
        if not query:
            return url
        has_path = url.count("/") > 2
        return f"{url}?{query}" if has_path else f"{url}/?{query}"


@dataclass(frozen=True, slots=True)
class ToolCallFactory:
    """Makes the call that waits at a tool's gate for a request, and begins the call's span."""

    scheduler: Scheduler
    clock: Clock
    tracing: Tracing | None

    def new_call(
        self, request: ToolRequest, path: str, trace_context: Mapping[str, str] | None = None, batch_size: int = 1
    ) -> ToolCall:
        """The last two are for MCP, which carries the tracing headers in the body, and may carry several calls."""
        record = CallRecord("tool", request.caller, request.name, self.clock.wall())
        if self.tracing:
            printable = {name: value for name, value in (trace_context or {}).items() if value.isprintable()}
            request.headers.update(printable)
            self.tracing.begin(record, request.headers)
        content = (request.inbound.request.raw_path.encode(errors="replace"), request.body)
        return ToolCall(self.scheduler, record, len(request.body), batch_size, path, content)


def _end_attempt(attempt: Attempt, response: Response, *, is_complete: bool) -> None:
    ending = ending_of_status(response.status) if is_complete else Ending.BROKEN
    attempt.end(ending, retry_after_seconds=retry_after_seconds(response.headers, {}))
