"""An MCP server behind a gate. Only requests for real work wait there, and our errors take MCP's own shape."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config.key_values import sha256_of
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects import jsonrpc, mcp
from swarmgate.dialects.bodies import Json, encode
from swarmgate.dialects.framing import Framer
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.server.http.events import event
from swarmgate.server.http.mcp_cancellations import McpCancellations, session_of
from swarmgate.server.http.outbound import SANDBOX_HEADERS, json_response, our_headers, refusal_headers
from swarmgate.server.http.relay import relay
from swarmgate.server.tools.paths import mcp_path
from swarmgate.server.tools.request import ToolCallFactory, ToolRequest
from swarmgate.store.base import Store
from swarmgate.transport.connections import NETWORK_ERRORS, Response

SESSION_TTL_SECONDS = 86_400.0
_CANCEL_SECONDS = 2.0


class McpProxy:
    """Decides which MCP messages wait at the gate, and keeps each session to the gateway key that opened it."""

    def __init__(self, calls: ToolCallFactory, store: Store, cancellations: McpCancellations) -> None:
        self._calls = calls
        self._store = store
        self._cancellations = cancellations

    async def serve(self, request: ToolRequest) -> web.StreamResponse:
        inbound = request.inbound
        if not await self._may_use_session(request):
            return json_response(jsonrpc.error(None, mcp.REFUSED, "Swarmgate: there is no such session."), 404)
        try:
            parsed = mcp.parse(request.body) if inbound.request.method == "POST" else []
        except BadCall as error:
            return json_response(mcp.unreadable(request.body, error), error.status)
        messages = parsed if isinstance(parsed, list) else [parsed]
        for message in messages:
            if message.cancels is not None:
                self._cancellations.cancel(inbound, message.cancels)
        if any(message.is_work for message in messages):
            return await self._serve_gated(request, messages, is_batch=isinstance(parsed, list))
        return await self._serve_ungated(request, messages[0].id if messages else None)

    async def _serve_gated(
        self, request: ToolRequest, messages: list[mcp.Message], *, is_batch: bool
    ) -> web.StreamResponse:
        rpc_requests = [message for message in messages if message.method and message.id is not None]
        if request.caller.max_wait_seconds is None:
            request.caller.max_wait_seconds = mcp.WAIT_SECONDS_MAX
        trace_context = rpc_requests[0].trace_context if self._calls.tracing else None
        work = [message for message in messages if message.is_work]
        call = self._calls.new_call(request, mcp_path(work), trace_context, len(work))
        return await _GatedExchange(request, call, rpc_requests, is_batch=is_batch).run(self._cancellations)

    async def _serve_ungated(self, request: ToolRequest, request_id: mcp.RequestId) -> web.StreamResponse:
        try:
            response = await request.send_ungated()
        except BadCall as error:
            return json_response(jsonrpc.error(request_id, error.status, f"Swarmgate: {error}"), error.status)
        inbound = request.inbound
        session = response.headers.get(mcp.SESSION_HEADER)
        if session and inbound.access.has_keys:
            self._store.put(_session_store_key(request.name, session), inbound.key.name.encode(), SESSION_TTL_SECONDS)
        return await request.relay_back(response)

    async def _may_use_session(self, request: ToolRequest) -> bool:
        """A session belongs to the key that opened it. The store knows which, whatever node that happened on."""
        inbound = request.inbound
        session = session_of(inbound)
        if not session or not inbound.access.has_keys:
            return True
        (owner,) = await self._store.get([_session_store_key(request.name, session)])
        return owner in (None, inbound.key.name.encode())


class _GatedExchange:
    """One HTTP request that holds a slot. It tracks the JSON-RPC requests in it, so that each gets an answer."""

    def __init__(
        self, request: ToolRequest, call: ToolCall, rpc_requests: list[mcp.Message], *, is_batch: bool
    ) -> None:
        self._request = request
        self._call = call
        self._is_batch = is_batch
        self._unanswered = {rpc_request.id: rpc_request for rpc_request in rpc_requests}
        self._stream: web.StreamResponse | None = None  # It is set once the caller has been sent a stream's headers.
        self._is_resumable = False  # The server gives its events ids, so a client can ask for the rest of them.

    async def run(self, cancellations: McpCancellations) -> web.StreamResponse:
        record = self._call.record
        first_id = next(iter(self._unanswered))
        try:
            with cancellations.watching(self._request.inbound, first_id, self._cancel_if_waiting):
                reply = await self._request.run_gated(self._call, self._relay)
        except Refusal as refusal:
            refusal.let_go_of_call()
            return await self._fail(str(refusal), refusal.details, refusal_headers(refusal, record))
        except BadCall as error:
            return await self._fail(str(error), {}, our_headers(record))
        if self._stream and record.outcome != "ok" and not self._is_resumable:
            return await self._fail(f"{self._request.name} broke off its answer, or took too long.", {}, {})
        return reply

    async def _fail(self, cause: str, details: Json, headers: dict[str, str]) -> web.StreamResponse:
        """Answer every request that is still open with an error."""
        if self._call.record.attempts:
            await self._cancel_at_server()
        header = self._request.inbound.request.headers.get(mcp.VERSION_HEADER)
        text = f"Swarmgate: {cause}"
        failures = [mcp.failure(each, each.version(header), text, details) for each in self._unanswered.values()]
        if not self._stream:
            return json_response(failures if self._is_batch else failures[0], 200, headers)
        await self._stream.write(b"".join(event(failure, "message") for failure in failures))
        return self._stream

    def _cancel_if_waiting(self) -> None:
        """Once the request has been sent, cancelling is up to the server, which gets the same notification."""
        if not self._call.record.attempts:
            self._call.interrupt(Refusal(Reason.CANCELLED, "The client cancelled this call."))

    async def _relay(
        self, request: web.BaseRequest, response: Response, headers: CIMultiDict[str]
    ) -> tuple[web.StreamResponse, bool]:
        """Pass events on only up to the answer. Clients hang up once they have it, which must not count as leaving."""
        if response.status != 200 or not response.is_events:
            return await relay(request, response, headers)
        headers.update(SANDBOX_HEADERS)
        stream = web.StreamResponse(headers=headers)
        try:
            await stream.prepare(request)
            self._stream = stream
            return stream, await self._pass_events(response, stream)
        except NETWORK_ERRORS as error:
            if isinstance(error, ConnectionError) and not response.content.exception():
                raise  # It was the caller's connection that broke, not the server's.
            if isinstance(error, TimeoutError):
                self._is_resumable = False  # The call has had its time.
            return stream, False
        finally:
            response.close()

    async def _pass_events(self, response: Response, stream: web.StreamResponse) -> bool:
        """Return whether the stream ended well: every request was answered, or the client can resume it."""
        framer = Framer()
        silence_seconds = self._request.tool.timeout_seconds
        async with asyncio.timeout(silence_seconds) as timeout:
            while self._unanswered:
                chunk = await response.content.readany()
                if not chunk:
                    break
                block = framer.feed(chunk)
                if b"data:" in block:  # A hung server still sends keep-alive comments, so only data counts.
                    timeout.reschedule(asyncio.get_running_loop().time() + silence_seconds)
                    for request_id in mcp.answered_in(block):
                        self._unanswered.pop(request_id, None)
                if block.startswith(b"id:") or b"\nid:" in block:
                    self._is_resumable = True
                await stream.write(block)
        return self._is_resumable or not self._unanswered

    async def _cancel_at_server(self) -> None:
        """Within a session, hanging up does not cancel a request. The server must be sent a notification."""
        if not session_of(self._request.inbound):
            return
        with suppress(BadCall, TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                for request_id in self._unanswered:
                    notification = replace(self._request, body=encode(mcp.cancellation(request_id)))
                    response = await notification.send_ungated()
                    response.close()


def _session_store_key(tool: str, session: str) -> str:
    return f"mcp:{tool}:{sha256_of(session)[:32]}"
