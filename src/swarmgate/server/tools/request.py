"""One request's way to its tool and back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.health import Verdict
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.ratelimits import retry_after_seconds
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import our_headers, their_headers
from swarmgate.server.http.relay import relay
from swarmgate.server.tools.reports import report_in
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, Response, describe

Relay = Callable[[web.BaseRequest, Response, CIMultiDict[str]], Awaitable[tuple[web.StreamResponse, bool]]]
_OVERLOAD_STATUSES = (408, 502, 503, 504)


@dataclass(slots=True)
class ToolRequest:
    inbound: Inbound
    connections: Connections
    name: str
    tool: schema.Tool
    base_url: str
    caller: Caller
    headers: CIMultiDict[str]
    body: bytes

    def new_call(self, trace_context: Mapping[str, str] | None = None) -> ToolCall:
        node = self.inbound.node
        record = CallRecord("tool", self.caller, self.name, node.clock.wall())
        if node.tracing:
            self.headers.update({name: value for name, value in (trace_context or {}).items() if value.isprintable()})
            node.tracing.begin(record, self.headers)
        return ToolCall(node.scheduler, record, len(self.body))

    async def ungated(self) -> web.StreamResponse:
        """Raises BadCall if the tool gave no answer."""
        return await self.hand_back(await self.send_ungated())

    async def send_ungated(self) -> Response:
        try:
            return await self._send(None)
        except NETWORK_ERRORS as error:
            _, status, message = describe(error, self.name)
            raise BadCall(message, status) from None

    async def hand_back(self, response: Response) -> web.StreamResponse:
        return (await relay(self.inbound.request, response, self._reply_headers(response)))[0]

    async def gated(self, call: ToolCall, pass_back: Relay = relay) -> web.StreamResponse:
        """Raises Refusal, or BadCall if the tool gave no answer."""
        async with call.slot():
            try:
                response = await self._send(self.tool.timeout_seconds)
            except NETWORK_ERRORS as error:
                verdict, call.record.status, message = describe(error, self.name)
                call.ended(verdict, overloaded=verdict is Verdict.FAILED)
                call.read_pressure()
                raise BadCall(message, call.record.status) from None
            call.record.status = response.status
            if report := report_in(response.headers):
                call.gate.report(report)
            # So that this reply's pressure counts its own latency.
            if ended := response.content.is_eof() and not response.is_events:
                _end(call, response, whole=not response.content.exception())
            call.read_pressure()
            headers = self._reply_headers(response)
            headers.update(our_headers(call.record))
            reply, whole = await pass_back(self.inbound.request, response, headers)
            if not ended:
                _end(call, response, whole=whole)
            return reply

    async def _send(self, silence_seconds: float | None) -> Response:
        base, _, own_query = self.base_url.partition("?")
        _, slash, rest = self.inbound.raw_path.partition("/")
        url = f"{base.rstrip('/')}/{rest}" if slash else base
        query = "&".join(filter(None, (own_query, self.inbound.query()[1:])))
        url += f"{'' if url.count('/') > 2 else '/'}?{query}" if query else ""
        return await self.connections.send(self.inbound.request.method, url, self.headers, self.body, silence_seconds)

    def _reply_headers(self, response: Response) -> CIMultiDict[str]:
        """A location is handed on only if it lies under the tool's own URL, and then as a path of ours."""
        headers, location = their_headers(response), response.headers.get("location", "")
        base, _, own_query = self.base_url.partition("?")
        base, (location, _, query) = base.rstrip("/") + "/", location.partition("?")
        secret = {pair.partition("=")[0] for pair in own_query.split("&")}  # the config's query may hold a key
        if query := "&".join(pair for pair in query.split("&") if pair.partition("=")[0] not in secret):
            location += f"?{query}"
        for prefix in (base, base[base.index("/", 8) :]):
            if location.startswith(prefix) and not location.startswith("//"):
                headers["location"] = f"/tools/{self.name}/{location.removeprefix(prefix)}"
        return headers


def _end(call: ToolCall, response: Response, *, whole: bool) -> None:
    verdict, seconds = _verdict(response.status) if whole else Verdict.FAILED, retry_after_seconds(response.headers, {})
    call.ended(verdict, retry_after_seconds=seconds, overloaded=response.status in _OVERLOAD_STATUSES)


def _verdict(status: int) -> Verdict:
    if status == 429:
        return Verdict.THROTTLED
    if status >= 500 or status == 408:
        return Verdict.FAILED
    return Verdict.REJECTED if status >= 400 else Verdict.ANSWERED
