"""An MCP server behind a gate. Only real work queues, and whatever goes wrong is said in MCP's own terms."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects import jsonrpc, mcp
from swarmgate.dialects.bodies import encode
from swarmgate.dialects.streams import Framer
from swarmgate.server.http.events import event
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import INERT, json_response, our_headers, refusal_headers
from swarmgate.server.http.relay import relay
from swarmgate.server.http.trust import digest
from swarmgate.server.tools.request import ToolRequest
from swarmgate.transport.connections import NETWORK_ERRORS, Response

SESSION_TTL_SECONDS = 86_400.0
_CANCEL_SECONDS = 2.0


class Cancellable:
    """Before 2026-07-28 a client cancels by a notification, which only we can act on while its call waits here.

    Without a session there is no telling one client's request ids from another's.
    """

    def __init__(self) -> None:
        self._open: dict[tuple[str, str, mcp.RequestId], Callable[[], object]] = {}

    @contextmanager
    def during(self, inbound: Inbound, request_id: mcp.RequestId, cancel: Callable[[], object]) -> Iterator[None]:
        self._open[key := (inbound.key.name, _session_of(inbound), request_id)] = cancel
        try:
            yield
        finally:
            self._open.pop(key, None)

    def hear(self, inbound: Inbound, message: mcp.Message) -> None:
        session = _session_of(inbound)
        if session and (cancel := self._open.get((inbound.key.name, session, message.cancels))):
            cancel()


async def serve_mcp(trip: ToolRequest, cancellable: Cancellable) -> web.StreamResponse:
    if not await _owns_session(trip):
        return json_response(jsonrpc.error(None, mcp.REFUSED, "Swarmgate: there is no such session."), 404)
    try:
        parsed = mcp.parse(trip.body) if trip.inbound.request.method == "POST" else []
    except BadCall as error:
        return json_response(jsonrpc.error(None, jsonrpc.PARSE_ERROR, f"Swarmgate: {error}"), error.status)
    messages = parsed if isinstance(parsed, list) else [parsed]
    for message in messages:
        cancellable.hear(trip.inbound, message)
    if any(message.is_work for message in messages):
        requests = [message for message in messages if message.method and message.id is not None]
        return await _Work(trip, requests, is_batch=isinstance(parsed, list)).run(cancellable)
    return await _pass(trip, messages[0].id if messages else None)


class _Work:
    def __init__(self, trip: ToolRequest, requests: list[mcp.Message], *, is_batch: bool) -> None:
        self._trip, self._is_batch = trip, is_batch
        self._unanswered = {request.id: request for request in requests}
        self._stream: web.StreamResponse | None = None
        if trip.caller.max_wait_seconds is None:
            trip.caller.max_wait_seconds = mcp.WAIT_SECONDS_MAX
        self._call = trip.new_call(requests[0].trace_context if trip.inbound.node.tracing else None)

    async def run(self, cancellable: Cancellable) -> web.StreamResponse:
        record = self._call.record
        try:
            with cancellable.during(self._trip.inbound, next(iter(self._unanswered)), self._cancel_if_waiting):
                reply = await self._trip.gated(self._call, self._relay)
            if not self._stream or record.outcome == "ok":
                return reply
            text, data, headers = f"{self._trip.name} broke off its answer, or took too long.", {}, {}
        except Refusal as refusal:
            text, data, headers = str(refusal), refusal.details, refusal_headers(refusal, record)
        except BadCall as error:
            text, data, headers = str(error), {}, our_headers(record)
        if record.attempts:
            await self._stop_the_server()
        failures = [mcp.failure(request, f"Swarmgate: {text}", data) for request in self._unanswered.values()]
        if not self._stream:
            return json_response(failures if self._is_batch else failures[0], 200, headers)
        await self._stream.write(b"".join(event(failure, "message") for failure in failures))
        return self._stream

    def _cancel_if_waiting(self) -> None:
        if not self._call.record.attempts:  # after that, the server hears of it
            self._call.interrupt(Refusal(Reason.CANCELLED, "The client cancelled this call."))

    async def _relay(
        self, request: web.BaseRequest, response: Response, headers: CIMultiDict[str]
    ) -> tuple[web.StreamResponse, bool]:
        """Events are passed on up to the answer. Clients hang up on it, which must not count as leaving."""
        if response.status != 200 or not response.is_events:
            return await relay(request, response, headers)
        headers.update(INERT)
        stream = web.StreamResponse(headers=headers)
        try:
            await stream.prepare(request)
            self._stream = stream
            return stream, await self._pass_events(response, stream)
        except NETWORK_ERRORS as error:
            if isinstance(error, ConnectionError) and not response.content.exception():
                raise  # it is the caller's connection
            return stream, False
        finally:
            response.close()

    async def _pass_events(self, response: Response, stream: web.StreamResponse) -> bool:
        """Whether all was answered. A server that numbers its events may also stop early, for the client to resume."""
        framer, seconds, resumable = Framer(), self._trip.tool.timeout_seconds, False
        async with asyncio.timeout(seconds) as patience:
            while self._unanswered and (chunk := await response.content.readany()):
                if b"data:" in (block := framer.feed(chunk)):  # a hung server still sends keep-alive comments
                    patience.reschedule(asyncio.get_running_loop().time() + seconds)
                    for request_id in mcp.answered_in(block):
                        self._unanswered.pop(request_id, None)
                resumable = resumable or block.startswith(b"id:") or b"\nid:" in block
                await stream.write(block)
        return resumable or not self._unanswered

    async def _stop_the_server(self) -> None:
        """In a session, hanging up cancels nothing."""
        if _session_of(self._trip.inbound):
            with suppress(BadCall, TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    for request_id in self._unanswered:
                        (await replace(self._trip, body=encode(mcp.cancellation(request_id))).send_ungated()).close()


async def _pass(trip: ToolRequest, request_id: mcp.RequestId) -> web.StreamResponse:
    try:
        response = await trip.send_ungated()
    except BadCall as error:
        return json_response(jsonrpc.error(request_id, error.status, f"Swarmgate: {error}"), error.status)
    if (session := response.headers.get(mcp.SESSION_HEADER)) and trip.inbound.guard.has_keys:
        trip.inbound.node.store.put(_note_name(trip, session), trip.inbound.key.name.encode(), SESSION_TTL_SECONDS)
    return await trip.hand_back(response)


async def _owns_session(trip: ToolRequest) -> bool:
    """A session belongs to the key that opened it, on whichever node that was."""
    if not trip.inbound.guard.has_keys or not (session := _session_of(trip.inbound)):
        return True
    (owner,) = await trip.inbound.node.store.get([_note_name(trip, session)])
    return owner in (None, trip.inbound.key.name.encode())


def _session_of(inbound: Inbound) -> str:
    return inbound.request.headers.get(mcp.SESSION_HEADER, "")


def _note_name(trip: ToolRequest, session: str) -> str:
    return f"mcp:{trip.name}:{digest(session).hex()[:32]}"
