"""`/tools/{name}/...`: any HTTP service, or an MCP server, behind a gate."""

from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.health import Verdict
from swarmgate.core.record import Caller, Record
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects import mcp
from swarmgate.dialects.ratelimits import retry_after_seconds
from swarmgate.dialects.wire import Json
from swarmgate.runtime.tool_call import ToolCall, tool_gate
from swarmgate.server.connections import NETWORK_ERRORS, Connections, Response, describe
from swarmgate.server.inbound import Inbound
from swarmgate.server.outbound import (
    error_response,
    json_response,
    our_headers,
    refusal_headers,
    refusal_response,
    their_headers,
)
from swarmgate.server.relay import relay
from swarmgate.server.tool_reports import report_in
from swarmgate.server.trust import digest

SESSION_TTL_SECONDS = 86_400.0
_OVERLOAD_STATUSES = (408, 502, 503, 504)


class Tools:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._open: dict[tuple[str, mcp.RequestId], ToolCall] = {}  # MCP calls, by their session and id

    async def serve(self, inbound: Inbound) -> web.StreamResponse:
        request = inbound.request
        inbound.key = inbound.guard.admit(request, "call")
        name = inbound.raw_path.partition("/")[0]
        tool_gate(inbound.node.scheduler, name)
        tool = inbound.node.config.tools[name]
        if tool.url is None:
            raise BadCall(f"The tool {name} has no url: it is reached through leases.", 404)
        caller, headers = inbound.split_headers()
        headers.update(tool.headers)
        trip = _Trip(inbound, self._connections, name, tool, tool.url, headers, await inbound.body())
        if tool.protocol == "mcp":
            return await self._serve_mcp(trip, caller)
        if request.method == "GET" and request.headers.get("accept") == "text/event-stream":
            return await trip.ungated()
        call = trip.new_call(caller)
        try:
            return await trip.gated(call)
        except Refusal as refusal:
            return refusal_response(inbound.errors_like, refusal, call.record)
        except BadCall as failure:
            return error_response(inbound.errors_like, failure, our_headers(call.record))

    async def _serve_mcp(self, trip: "_Trip", caller: Caller) -> web.StreamResponse:
        session = trip.inbound.request.headers.get(mcp.SESSION_HEADER, "")
        if session and not await trip.owns(session):
            return json_response(mcp.error(None, mcp.REFUSED, "Swarmgate: there is no such session."), 404)
        try:
            parsed = mcp.parse(trip.body) if trip.inbound.request.method == "POST" else []
        except BadCall as error:
            return json_response(mcp.error(None, mcp.PARSE_ERROR, f"Swarmgate: {error}"), 400)
        messages = parsed if isinstance(parsed, list) else [parsed]
        for message in messages:
            # The server has never heard of a call that still waits here.
            cancelled = self._open.get((f"{trip.name}/{session}", message.cancels)) if session else None
            if cancelled and not cancelled.record.attempts:
                cancelled.interrupt(Refusal(Reason.CANCELLED, "The client cancelled this call."))
        if not (work := [message for message in messages if message.is_work]):
            return await trip.ungated()

        def for_each(reply: Callable[[mcp.Message], Json]) -> object:
            return (
                [reply(each) for each in messages if each.id is not None] if isinstance(parsed, list) else reply(parsed)
            )

        key = (f"{trip.name}/{session}", work[0].id)
        call = self._open[key] = trip.new_call(caller)
        try:
            return await trip.gated(call)
        except Refusal as error:
            refusal = error
            return json_response(
                for_each(lambda each: mcp.refusal_reply(each, refusal)), 200, refusal_headers(refusal, call.record)
            )
        except BadCall as error:
            text = f"Swarmgate: {error}"
            return json_response(for_each(lambda each: mcp.failure(each, text, {})), 200, our_headers(call.record))
        finally:
            self._open.pop(key, None)


@dataclass(slots=True)
class _Trip:
    """One request's way to its tool and back."""

    inbound: Inbound
    connections: Connections
    name: str
    tool: schema.Tool
    base_url: str
    headers: CIMultiDict[str]
    body: bytes

    def new_call(self, caller: Caller) -> ToolCall:
        node = self.inbound.node
        record = Record("tool", caller, self.name, node.clock.wall())
        if node.tracing:
            node.tracing.begin(record, self.headers)
        return ToolCall(node.scheduler, record, len(self.body))

    async def owns(self, session: str) -> bool:
        """A session belongs to the key that opened it, on whichever node that was."""
        if not self.inbound.guard.has_keys:
            return True
        (owner,) = await self.inbound.node.store.get([self._session_note(session)])
        return owner in (None, self.inbound.key.name.encode())

    async def ungated(self) -> web.StreamResponse:
        try:
            response = await self._send(None)
        except NETWORK_ERRORS as error:
            _, status, message = describe(error, self.name)
            raise BadCall(message, status) from None
        if (session := response.headers.get(mcp.SESSION_HEADER)) and self.inbound.guard.has_keys:
            self.inbound.node.store.put(
                self._session_note(session), self.inbound.key.name.encode(), SESSION_TTL_SECONDS
            )
        return (await relay(self.inbound.request, response, self._reply_headers(response)))[0]

    async def gated(self, call: ToolCall) -> web.StreamResponse:
        """Raises Refusal, or BadCall if the tool gave no answer."""
        async with call.slot():
            try:
                response = await self._send(self.tool.timeout_seconds)
            except NETWORK_ERRORS as error:
                verdict, call.record.status, message = describe(error, self.name)
                call.ended(verdict, overloaded=verdict is Verdict.FAILED)
                call.read_pressure()
                raise BadCall(message, call.record.status) from None
            call.record.status = status = response.status
            if report := report_in(response.headers):
                call.gate.report(report)

            def end(*, whole: bool) -> None:
                seconds = retry_after_seconds(response.headers, {})
                call.ended(
                    _verdict(status) if whole else Verdict.FAILED,
                    retry_after_seconds=seconds,
                    overloaded=status in _OVERLOAD_STATUSES,
                )

            if ended := response.content.is_eof():
                end(whole=not response.content.exception())  # so that this reply's pressure counts its own latency
            call.read_pressure()
            headers = self._reply_headers(response)
            headers.update(our_headers(call.record))
            reply, whole = await relay(self.inbound.request, response, headers)
            if not ended:
                end(whole=whole)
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

    def _session_note(self, session: str) -> str:
        return f"mcp:{self.name}:{digest(session).hex()[:32]}"


def _verdict(status: int) -> Verdict:
    if status == 429:
        return Verdict.THROTTLED
    return Verdict.FAILED if status >= 500 or status == 408 else Verdict.REJECTED if status >= 400 else Verdict.ANSWERED
