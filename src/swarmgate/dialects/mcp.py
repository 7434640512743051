"""MCP over streamable HTTP, in both generations: which messages are real work, and how to refuse them."""

import msgspec
from msgspec import Struct

from swarmgate.core.refusal import Refusal
from swarmgate.dialects.wire import Json, decode

# All else passes: a full queue must not hold up discovery, notifications or a client's answer to the server.
WORK = ("tools/call", "resources/read", "prompts/get")
SESSION_HEADER = "mcp-session-id"
REFUSED = 429  # as a JSON-RPC error code: MCP keeps -32768 to -32000 for itself
PARSE_ERROR = -32700

RequestId = str | int | float | None


class _Params(Struct):
    requestId: RequestId = None


class Message(Struct):
    id: RequestId = None
    method: str | None = None
    params: _Params | list[msgspec.Raw] | None = None

    @property
    def is_work(self) -> bool:
        return self.method in WORK and self.id is not None

    @property
    def cancels(self) -> RequestId:
        is_cancel = self.method == "notifications/cancelled"
        return self.params.requestId if is_cancel and isinstance(self.params, _Params) else None


_decoder = msgspec.json.Decoder(Message | list[Message])


def parse(body: bytes) -> Message | list[Message]:
    """The oldest version has batches. Raises BadCall."""
    parsed: Message | list[Message] = decode(_decoder, body)
    return parsed


def refusal_reply(message: Message, refusal: Refusal) -> Json:
    return failure(message, f"Swarmgate: {refusal}", refusal.details)


def failure(message: Message, text: str, data: Json) -> Json:
    """A tool's failure is a result, which the model sees and can act on. Other methods have only errors."""
    if message.method != "tools/call":
        return error(message.id, REFUSED, text, data)
    return result(
        message.id, {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {"swarmgate": data}}
    )


def result(request_id: RequestId, members: Json) -> Json:
    # 2026-07-28 requires `resultType`, and earlier clients ignore it.
    return {"jsonrpc": "2.0", "id": request_id, "result": {**members, "resultType": "complete"}}


def error(request_id: RequestId, code: int, text: str, data: Json | None = None) -> Json:
    return {
        "jsonrpc": "2.0",
        "id": request_id,
        "error": {"code": code, "message": text, **({"data": data} if data else {})},
    }
