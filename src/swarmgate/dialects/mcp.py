"""MCP over streamable HTTP, with or without sessions: which messages wait at a gate, and how to refuse them."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from swarmgate.core.refusal import BadCall
from swarmgate.dialects import jsonrpc
from swarmgate.dialects.bodies import Json, as_object, decode, decode_or_none
from swarmgate.dialects.framing import data_of, events

# Only these methods wait. A full queue must not hold up discovery, notifications or a client's answer to the server.
WORK_METHODS = ("tools/call", "resources/read", "prompts/get")
# Versions are dates, so they compare as text. From the modern one on, there is no handshake and no session.
MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
ASSUMED_VERSION = "2025-03-26"  # of a request that names none, since later versions require the header
VERSION_HEADER = "mcp-protocol-version"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"  # in `params._meta`
SESSION_HEADER = "mcp-session-id"
REFUSED = 429  # our JSON-RPC error code, since MCP keeps -32768 to -32000 for itself
CANCELLED = "notifications/cancelled"
WAIT_SECONDS_MAX = 270.0  # clients give up after 300 s of silence, and announce no time-out

RequestId = str | int | float | None


class _Params(Struct):
    requestId: RequestId = None
    name: msgspec.Raw = msgspec.Raw()  # Raw, since a name of the wrong type is for the server to refuse.
    meta: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="_meta")


class Message(Struct):
    """The members of a JSON-RPC message that the gateway reads. A reply has no method, and a notification no id."""

    id: RequestId = None
    method: str | None = None
    params: _Params | list[msgspec.Raw] | None = None

    @property
    def is_work(self) -> bool:
        """Whether it is a request that must wait at the tool's gate."""
        return self.method in WORK_METHODS

    @property
    def name(self) -> str:
        """The tool or the prompt that a request names, or "" if it names none."""
        name = decode_or_none(self.params.name) if isinstance(self.params, _Params) else None
        return name if isinstance(name, str) else ""

    @property
    def trace_context(self) -> dict[str, str]:
        """The W3C trace headers. MCP's SDK puts them in `params._meta`, and not in HTTP headers."""
        meta = self._meta()
        return {name: meta[name] for name in ("traceparent", "tracestate") if isinstance(meta.get(name), str)}

    @property
    def cancels(self) -> RequestId:
        """The id of the request that this message cancels, or None if it is no cancellation."""
        if self.method == CANCELLED and isinstance(self.params, _Params):
            return self.params.requestId
        return None

    def version(self, header: str | None) -> str:
        """The version of MCP in which to answer it, given its request's version header."""
        return header or str(self._meta().get(VERSION_KEY, ASSUMED_VERSION))

    def _meta(self) -> Json:
        return as_object(decode_or_none(self.params.meta)) if isinstance(self.params, _Params) else {}


class _Identified(Struct):
    id: RequestId = None


_decoder = msgspec.json.Decoder(Message | list[Message])


def parse(body: bytes) -> Message | list[Message]:
    """One message, or a batch of them, which the oldest version of MCP allows. Raises BadCall."""
    parsed: Message | list[Message] = decode(_decoder, body)
    for message in parsed if isinstance(parsed, list) else [parsed]:
        # A lenient server would do the work, and no answer would tell the gate when it had ended.
        if message.is_work and message.id is None:
            raise BadCall(f"A {message.method} request needs an `id`.")
    return parsed


def unreadable(body: bytes, cause: BadCall) -> Json:
    """The reply to a body that could not be parsed. It has the request's id, if that much can be read."""
    code = jsonrpc.INVALID_REQUEST
    request_id = None
    try:
        msgspec.json.decode(body, type=msgspec.Raw)  # Neither of these builds the body's values.
        with suppress(msgspec.ValidationError):
            request_id = msgspec.json.decode(body, type=_Identified).id
    except (ValueError, RecursionError):
        code = jsonrpc.PARSE_ERROR
    return jsonrpc.error(request_id, code, f"Swarmgate: {cause}")


def failure(message: Message, version: str, text: str, data: Json) -> Json:
    """The reply that refuses a request. A tool call gets a result, which the model sees; others get an error."""
    if message.method != "tools/call":
        return jsonrpc.error(message.id, REFUSED, text, data)
    return result(message.id, tool_failure(text, data), version)


def tool_failure(text: str, data: Json) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {"swarmgate": data}}


def result(request_id: RequestId, members: Json, version: str = ASSUMED_VERSION) -> Json:
    """Modern clients require `resultType`, and some older ones refuse an empty result that has it."""
    kind = {"resultType": "complete"} if version >= MODERN_VERSION else {}
    return jsonrpc.envelope(request_id, {"result": members | kind})


def progress(token: str | int, count: int, text: str) -> Json:
    params = {"progressToken": token, "progress": count, "message": text}
    return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}


def cancellation(request_id: RequestId) -> Json:
    return {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": request_id}}


def answered_in(block: bytes) -> list[RequestId]:
    """The ids of the requests that a block of whole events answers."""
    answered = []
    for event in events(block):
        with suppress(ValueError, RecursionError):
            parsed = _decoder.decode(data_of(event))
            messages = parsed if isinstance(parsed, list) else [parsed]
            # The server's own requests have ids too, but only they have a method.
            answered += [message.id for message in messages if message.method is None]
    return answered
