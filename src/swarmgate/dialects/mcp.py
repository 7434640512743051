"""MCP over streamable HTTP, in both generations: which messages are real work, and how to refuse them."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from swarmgate.dialects import jsonrpc
from swarmgate.dialects.bodies import Json, decode, loose, obj
from swarmgate.dialects.streams import data_of, events

# All else passes: a full queue must not hold up discovery, notifications or a client's answer to the server.
WORK = ("tools/call", "resources/read", "prompts/get")
SESSION_HEADER = "mcp-session-id"
REFUSED = 429  # as a JSON-RPC error code: MCP keeps -32768 to -32000 for itself
CANCELLED = "notifications/cancelled"
WAIT_SECONDS_MAX = 270.0  # clients give up after 300 s of silence, and announce no time-out

RequestId = str | int | float | None


class _Params(Struct):
    requestId: RequestId = None
    meta: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="_meta")


class Message(Struct):
    id: RequestId = None
    method: str | None = None
    params: _Params | list[msgspec.Raw] | None = None

    @property
    def is_work(self) -> bool:
        return self.method in WORK and self.id is not None

    @property
    def trace_context(self) -> dict[str, str]:
        """The SDK puts it here, and in no header."""
        meta = obj(loose(self.params.meta)) if isinstance(self.params, _Params) else {}
        return {name: meta[name] for name in ("traceparent", "tracestate") if isinstance(meta.get(name), str)}

    @property
    def cancels(self) -> RequestId:
        is_cancel = self.method == CANCELLED
        return self.params.requestId if is_cancel and isinstance(self.params, _Params) else None


_decoder = msgspec.json.Decoder(Message | list[Message])


def parse(body: bytes) -> Message | list[Message]:
    """The oldest version has batches. Raises BadCall."""
    parsed: Message | list[Message] = decode(_decoder, body)
    return parsed


def failure(message: Message, text: str, data: Json) -> Json:
    """A tool's failure is a result, which the model sees and can act on. Other methods have only errors."""
    if message.method != "tools/call":
        return jsonrpc.error(message.id, REFUSED, text, data)
    content = [{"type": "text", "text": text}]
    return result(message.id, {"content": content, "isError": True, "_meta": {"swarmgate": data}})


def result(request_id: RequestId, members: Json) -> Json:
    # 2026-07-28 requires `resultType`, and earlier clients ignore it.
    return jsonrpc.envelope(request_id, {"result": {**members, "resultType": "complete"}})


def cancellation(request_id: RequestId) -> Json:
    return {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": request_id}}


def answered_in(block: bytes) -> list[RequestId]:
    """The requests that these whole events answer. The server's own requests have ids too, and a method."""
    found = []
    for event in events(block):
        with suppress(ValueError, RecursionError):
            parsed = _decoder.decode(data_of(event))
            found += [each.id for each in (parsed if isinstance(parsed, list) else [parsed]) if each.method is None]
    return found
