"""Bedrock, Vertex and Azure on loopback. Each checks every credential, and refuses what the real one is known to.

Signatures and frames are made here from AWS's specifications, with no code of the gateway's or of botocore's.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from dataclasses import replace
from urllib.parse import quote, unquote

from aiohttp import web

from tests.support import provider as plain
from tests.support.provider import FakeProvider, Says

REGION = "us-east-1"
BEDROCK_KEY = "bedrock-api-key"
EVENT_STREAM = "application/vnd.amazon.eventstream"
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def prelude(length, headers_length):
    lengths = struct.pack(">II", length, headers_length)
    return lengths + struct.pack(">I", zlib.crc32(lengths))


def frame(payload, **headers):
    """`event_type="chunk"` stands for the header `:event-type`."""
    packed = b""
    for name, value in ({"message_type": "event", "content_type": "application/json"} | headers).items():
        name = f":{name.replace('_', '-')}".encode()
        packed += struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value.encode())) + value.encode()
    return frame_around(packed, payload if isinstance(payload, bytes) else json.dumps(payload).encode())


def frame_around(packed_headers, payload):
    checked = prelude(16 + len(packed_headers) + len(payload), len(packed_headers)) + packed_headers + payload
    return checked + struct.pack(">I", zlib.crc32(checked))


def pieces_of(whole_frame):
    """Its packed headers and its payload."""
    payload_at = 12 + int.from_bytes(whole_frame[4:8])
    return whole_frame[12:payload_at], whole_frame[payload_at:-4]


def chunk(event):
    return frame({"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"}, event_type="chunk")


def exception(name, message="Too many requests."):
    return frame({"message": message}, message_type="exception", exception_type=name)


def converse(says):
    reason = "max_tokens" if says.cut else "end_turn"
    usage = {"inputTokens": says.input - says.cached, "cacheReadInputTokens": says.cached, "outputTokens": says.output}
    totals = {"usage": usage | {"totalTokens": says.input + says.output}, "metrics": {"latencyMs": 1}}
    thinking = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": says.signature}}}
    content = [*([thinking] if says.signature else []), {"text": "".join(says.words)}]
    deltas = [*([{"reasoningContent": {"signature": says.signature}}] if says.signature else [])]
    deltas += [{"text": word} for word in says.words]
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason, **totals}, [
        frame({"role": "assistant"}, event_type="messageStart"),
        *(frame({"contentBlockIndex": 0, "delta": delta}, event_type="contentBlockDelta") for delta in deltas),
        frame({"contentBlockIndex": 0}, event_type="contentBlockStop"),
        frame({"stopReason": reason}, event_type="messageStop"),
        frame(totals, event_type="metadata"),
    ]


def claude(says, model="claude"):
    """The whole message, and its events as objects."""
    whole, events = plain.messages(plain.Seen("POST", "", {}, json.dumps({"model": model}).encode()), says)
    return whole, [json.loads(event.partition(b"data: ")[2]) for event in events]


def sending(*pieces, content_type=EVENT_STREAM, headers=None):
    """A behaviour that streams these bytes."""

    async def behave(request, seen):
        response = web.StreamResponse(headers={"content-type": content_type, **(headers or {})})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        return response

    return behave


def bedrock_error(status, name, message="No."):
    async def behave(request, seen):
        headers = {"x-amzn-errortype": f"{name}:http://internal.amazon.com/coral/com.amazon.bedrock/"}
        return web.json_response({"message": message}, status=status, headers=headers)

    return behave


def signed_for(seen, keys):
    """The service that the request is validly signed for, or None."""
    match = _SIGNATURE.fullmatch(seen.headers.get("authorization", ""))
    if not match or match[1] not in keys:
        return None
    key_id, scope, names, signature = match.groups()
    secret, session = keys[key_id]
    must_be_signed = {"host", *(name for name in seen.headers if name.startswith("x-amz-"))}
    if seen.headers.get("x-amz-security-token") != session or not must_be_signed <= set(names.split(";")):
        return None
    path, _, query = seen.path.partition("?")
    headers = "".join(f"{name}:{' '.join(seen.headers[name].split())}\n" for name in names.split(";"))
    query = "&".join(sorted(filter(None, query.split("&"))))
    request = "\n".join([seen.method, quote(path), query, headers, names, hashlib.sha256(seen.body).hexdigest()])
    text = f"AWS4-HMAC-SHA256\n{seen.headers['x-amz-date']}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{secret}".encode()
    for piece in (*scope.split("/"), text):
        key = hmac.digest(key, piece.encode(), "sha256")
    _, region, service, _ = scope.split("/")
    return service if key.hex() == signature and region == REGION else None


class _Cloud(FakeProvider):
    """A request gets its behaviour only once `refusal` has found nothing wrong with it."""

    def __init__(self, identity):
        super().__init__()
        self.identity = identity
        self.says = Says()
        self.refused = 0
        self.usually = self.answer

    def behaviour_for(self, seen):
        if refusal := self.refusal(seen):
            self.refused += 1
            return refusal
        return super().behaviour_for(seen)

    def has_token_of(self, cloud, seen):
        return seen.headers.get("authorization", "").removeprefix("Bearer ") in self.identity.tokens[cloud]


class FakeBedrock(_Cloud):
    """Its runtime under `/model/`, and Mantle at any other path."""

    def refusal(self, seen):
        service = "bedrock" if seen.path.startswith("/model/") else "bedrock-mantle"
        has_key = seen.headers.get("authorization") == f"Bearer {BEDROCK_KEY}"
        if not has_key and signed_for(seen, self.identity.aws_keys) != service:
            is_known = re.search(r"Credential=ASIA\d+/", seen.headers.get("authorization", ""))
            return bedrock_error(403, "ExpiredTokenException" if is_known else "UnrecognizedClientException")
        if "x-api-key" in seen.headers:
            return bedrock_error(400, "ValidationException", "Two credentials.")
        if service == "bedrock" and ({"model", "stream"} & seen.json.keys() or "anthropic-beta" in seen.headers):
            return bedrock_error(400, "ValidationException", "Extra inputs are not permitted")
        if "/invoke" in seen.path and "claude" in seen.path and "anthropic_version" not in seen.json:
            return bedrock_error(400, "ValidationException", "anthropic_version: Field required")
        return None

    async def answer(self, request, seen):
        says = self.says
        operation = seen.path.partition("?")[0].rpartition("/")[2]
        if not seen.path.startswith("/model/"):
            return await plain.answer(says)(request, seen)
        if operation == "count-tokens":
            return web.json_response({"inputTokens": says.input})
        if operation.startswith("converse"):
            whole, frames = converse(says)
        else:
            whole, events = claude(says) if "anthropic_version" in seen.json else _titan(says)
            metrics = {"inputTokenCount": says.input, "outputTokenCount": says.output}
            frames = [*map(chunk, events[:-1]), chunk(events[-1] | {"amazon-bedrock-invocationMetrics": metrics})]
        if operation.endswith("stream"):
            return await sending(*frames)(request, seen)
        counts = {"x-amzn-bedrock-input-token-count": says.input, "x-amzn-bedrock-output-token-count": says.output}
        return web.json_response(whole, headers={name: str(count) for name, count in counts.items()})


def _titan(says):
    return {"results": [{"outputText": "".join(says.words)}]}, [{"outputText": word} for word in says.words]


class FakeVertex(_Cloud):
    """Gemini and Claude. It takes its identity's tokens, and the API key `vertex-api-key`."""

    def refusal(self, seen):
        if not self.has_token_of("google", seen) and seen.headers.get("x-goog-api-key") != "vertex-api-key":
            return plain.error(401, code=401, status="UNAUTHENTICATED")
        is_claude = "awPredict" in seen.path and "count-tokens" not in seen.path
        if is_claude and ("model" in seen.json or "anthropic_version" not in seen.json):
            return plain.error(400, code=400, status="INVALID_ARGUMENT")
        return None

    async def answer(self, request, seen):
        if "count-tokens" in seen.path or ":countTokens" in seen.path:
            return web.json_response({"input_tokens": self.says.input, "totalTokens": self.says.input})
        if "awPredict" in seen.path:
            model = unquote(seen.path).rpartition("/")[2].partition(":")[0]
            seen = replace(seen, path="/v1/messages", body=json.dumps(seen.json | {"model": model}).encode())
        return await plain.answer(self.says)(request, seen)


class FakeAzure(_Cloud):
    """It takes only Entra's tokens."""

    def refusal(self, seen):
        return None if self.has_token_of("azure", seen) and "api-key" not in seen.headers else plain.error(401)

    async def answer(self, request, seen):
        return await plain.answer(self.says)(request, seen)
