"""A provider on loopback that speaks every wire format, and does what a test tells it to."""

import asyncio
import json
from collections import deque
from dataclasses import dataclass

from aiohttp import web

from swarmgate.sim.demo.http_provider import serving

WORDS = ["Hello", " from", " the", " provider"]
TEXT = "".join(WORDS)


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def format(self):
        path = self.path.partition("?")[0].lower()
        return next(
            (name for name in ("chat", "responses", "messages", "generatecontent", "embed") if name in path), None
        )

    @property
    def streams(self):
        return "streamGenerate" in self.path or bool(self.json.get("stream"))


@dataclass
class Says:
    words: tuple = tuple(WORDS)
    input: int = 20
    output: int = 4
    cached: int = 0
    cut: bool = False
    signature: str | None = None
    reports_usage: bool = True


def sse(data, event=None):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return ((f"event: {event}\n" if event else "") + f"data: {text}\n\n").encode()


def chat(seen, says):
    head = {"id": "chatcmpl-1", "created": 1, "model": seen.json.get("model", "m")}
    usage = {
        "prompt_tokens": says.input,
        "completion_tokens": says.output,
        "total_tokens": 0,
        "prompt_tokens_details": {"cached_tokens": says.cached},
    }
    reason = "length" if says.cut else "stop"
    message = {"role": "assistant", "content": "".join(says.words)}
    whole = {
        **head,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": usage,
    }
    deltas = [
        ({"role": "assistant", "content": ""}, None),
        *(({"content": word}, None) for word in says.words),
        ({}, reason),
    ]
    head["object"] = "chat.completion.chunk"
    events = [sse({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": end}]}) for delta, end in deltas]
    if says.reports_usage and (seen.json.get("stream_options") or {}).get("include_usage"):
        events.append(sse({**head, "choices": [], "usage": usage}))
    return whole, [*events, sse("[DONE]")]


def responses(seen, says):
    content = [{"type": "output_text", "text": "".join(says.words), "annotations": []}]
    opening = {
        "id": f"resp_{says.signature or '0123456789'}",
        "object": "response",
        "model": seen.json["model"],
        "status": "in_progress",
        "output": [],
        "error": None,
    }
    usage = {
        "input_tokens": says.input,
        "output_tokens": says.output,
        "input_tokens_details": {"cached_tokens": says.cached},
    }
    whole = {
        **opening,
        "status": "completed",
        "usage": usage,
        "output": [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}],
    }
    events = [
        {"type": "response.created", "response": opening},
        *({"type": "response.output_text.delta", "delta": word} for word in says.words),
        {"type": "response.completed", "response": whole},
    ]
    return whole, [sse(event, event["type"]) for event in events]


def messages(seen, says):
    usage = {
        "input_tokens": says.input - says.cached,
        "cache_read_input_tokens": says.cached,
        "output_tokens": says.output,
    }
    reason = "max_tokens" if says.cut else "end_turn"
    thinking = [{"type": "thinking", "thinking": "Hm.", "signature": says.signature}] if says.signature else []
    opening = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": seen.json["model"],
        "content": [],
        "usage": {**usage, "output_tokens": 1},
    }
    whole = {
        **opening,
        "content": [*thinking, {"type": "text", "text": "".join(says.words)}],
        "stop_reason": reason,
        "usage": usage,
    }
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
            for word in says.words
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": says.output}},
        {"type": "message_stop"},
    ]
    return whole, [sse(event, event["type"]) for event in events]


def gemini(seen, says):
    def chunk(text, last):
        part = {"text": text, **({"thoughtSignature": says.signature} if last and says.signature else {})}
        candidate = {"content": {"role": "model", "parts": [part]}, **({"finishReason": "STOP"} if last else {})}
        usage = {
            "promptTokenCount": says.input,
            "cachedContentTokenCount": says.cached,
            "candidatesTokenCount": says.output if last else 0,
        }
        return {"candidates": [candidate], "usageMetadata": usage}

    return chunk("".join(says.words), True), [
        *(sse(chunk(word, False)) for word in says.words[:-1]),
        sse(chunk(says.words[-1], True)),
    ]


def embed(seen, says):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    return {
        "object": "list",
        "data": data,
        "embeddings": [{"values": [0.5, 0.25]}],
        "usage": {"prompt_tokens": says.input},
    }, []


FORMATS = {"chat": chat, "responses": responses, "messages": messages, "generatecontent": gemini, "embed": embed}


async def open_stream(request, headers=None):
    response = web.StreamResponse(headers={"content-type": "text/event-stream", **(headers or {})})
    await response.prepare(request)
    return response


def answer(says=None, *, headers=None, hold=None, hold_after=0, stop_after=None):
    """`hold` is awaited before the reply, or after that many events of a stream."""

    async def behave(request, seen):
        if seen.format is None or seen.method != "POST":
            return web.json_response({"object": "list", "data": [], "input_tokens": 7})
        whole, events = FORMATS[seen.format](seen, says or Says())
        if not seen.streams:
            if hold:
                await hold()
            return web.json_response(whole, headers=headers)
        response = await open_stream(request, headers)
        for number, event in enumerate(events[:stop_after]):
            if hold and number == hold_after:
                await hold()
            await response.write(event)
        return response

    return behave


def streaming(*events, then=None):
    """Sends these events, and goes on with the behaviour `then`, such as `hang`."""

    async def behave(request, seen):
        response = await open_stream(request)
        for event in events:
            await response.write(event)
        if then:
            await then(request, seen)
        return response

    return behave


def replying(body):
    async def behave(request, seen):
        return web.json_response(body)

    return behave


def error(status, /, headers=None, **fields):
    async def behave(request, seen):
        return web.json_response({"error": {"message": "No.", **fields}}, status=status, headers=headers)

    return behave


async def reset(request, seen):
    request.transport.abort()
    return web.Response()


async def hang(request, seen):
    await asyncio.Event().wait()


class FakeProvider:
    """Each call takes the next of `script`, or else `usually`."""

    def __init__(self):
        self.seen = []
        self.script = deque()
        self.usually = answer()
        self.open = 0
        self.peak = 0
        self._permits = asyncio.Semaphore(0)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._serving = serving(app)
        self.url = await self._serving.__aenter__()
        return self

    async def __aexit__(self, *error):
        await self._serving.__aexit__(*error)

    def hold(self, says=None, after=0):
        """From now on, each call waits for a `release`."""
        self.usually = answer(says, hold=self._permits.acquire, hold_after=after)

    def release(self, count=10_000):
        for _ in range(count):
            self._permits.release()

    def behaviour_for(self, seen):
        return self.script.popleft() if self.script else self.usually

    async def _handle(self, request):
        seen = Seen(
            request.method, request.raw_path, {k.lower(): v for k, v in request.headers.items()}, await request.read()
        )
        self.seen.append(seen)
        self.open += 1
        self.peak = max(self.peak, self.open)
        try:
            return await self.behaviour_for(seen)(request, seen)
        except ConnectionError:
            return web.Response()
        finally:
            self.open -= 1
