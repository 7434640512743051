"""A stand-in for a model provider, with which to try Swarmgate without a key.

Its limits are real: a call that finds every slot of its model taken gets a 429. No model reads the prompt.
"""

import asyncio
import json
import math
import re
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web

from swarmgate.core.prices import StatedPrice
from swarmgate.sim.kit.provider import Model, Provider, Throttled, Workload
from swarmgate.sim.practice.replies import Answer, ChatReplies, MessagesReplies, ReplyFormat, Stream

_TEXT = "No model read your prompt. This is a practice answer, and it is the same twenty words on every call."
_WORDS = re.findall(r" ?\S+", _TEXT)
_BYTES_PER_TOKEN = 4
_BODY_BYTES_MAX = 2**25
_FREE = StatedPrice(0, 0, 0, 0)

MODELS = {
    "big": Model(math.inf, first_token_seconds=0.2, tokens_per_second=25, price=_FREE, slots=4),
    "small": Model(math.inf, first_token_seconds=0.05, tokens_per_second=100, price=_FREE, slots=16),
}

_Cap = Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Call(msgspec.Struct):
    """What is read of a request. The two APIs name these members alike."""

    model: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    messages: list[msgspec.Raw]
    system: msgspec.Raw = msgspec.Raw()
    max_tokens: _Cap = None
    max_completion_tokens: _Cap = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


def seconds_to_answer(model: Model) -> float:
    return model.first_token_seconds + len(_WORDS) / model.tokens_per_second


def practice_app() -> web.Application:
    """Serves Chat Completions, Messages and a list of models under /v1. It takes any key, or none."""
    # Any other name is a model like `big`, so that a program can be tried with the model names that it has.
    provider = Provider(defaultdict(lambda: MODELS["big"], MODELS), time.monotonic)
    app = web.Application(client_max_size=_BODY_BYTES_MAX)
    app.router.add_post("/v1/chat/completions", partial(_answer, provider, ChatReplies()))
    app.router.add_post("/v1/messages", partial(_answer, provider, MessagesReplies()))
    app.router.add_get("/v1/models", _list_models)
    return app


async def serve(listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Runs the stand-in until it is cancelled."""
    runner = web.AppRunner(practice_app(), access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=4096).start()
        on_ready()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


async def _list_models(_request: web.Request) -> web.Response:
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "practice"} for name in MODELS]
    return web.json_response({"object": "list", "data": models})


async def _answer(provider: Provider, replies: ReplyFormat, request: web.Request) -> web.StreamResponse:
    try:
        call = msgspec.json.decode(await request.read(), type=_Call)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return web.json_response(replies.error(400, f"The body is not a chat call: {error}"), status=400)
    model = provider.models[call.model]
    input_tokens = math.ceil((len(call.system) + sum(map(len, call.messages))) / _BYTES_PER_TOKEN)
    workload = Workload("", turn=0, input_tokens=input_tokens, answer_tokens=len(_WORDS), shared_tokens=0)
    cap = call.max_completion_tokens or call.max_tokens or len(_WORDS)
    try:
        completion = provider.begin(workload, call.model, None, cap)
    except Throttled:
        message = f"Rate limit reached: {call.model} takes {model.slots} calls at once."
        return web.json_response(replies.error(429, message), status=429, headers={"retry-after": "1"})
    answer = Answer(call.model, _WORDS[: completion.usage.output], input_tokens, completion.cut)
    try:
        if call.stream:
            wants_usage = bool(call.stream_options and call.stream_options.include_usage)
            return await _send_stream(request, replies.stream(answer, wants_usage=wants_usage), model)
        await asyncio.sleep(completion.seconds)
        return web.json_response(replies.whole(answer), dumps=_readable_json)
    finally:
        provider.end(call.model)


def _readable_json(value: object) -> str:
    """People read these answers in a terminal."""
    return json.dumps(value, indent=2) + "\n"


async def _send_stream(request: web.Request, stream: Stream, model: Model) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await asyncio.sleep(model.first_token_seconds)
    try:
        await response.prepare(request)
        await response.write(stream.opening)
        for event in stream.words:
            await asyncio.sleep(1 / model.tokens_per_second)
            await response.write(event)
        await response.write(stream.closing)
    except ConnectionResetError:
        pass  # The caller has left, which is no fault of the server's.
    return response
