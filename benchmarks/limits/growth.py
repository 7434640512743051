"""Each kind of input, as a function of its size. Each gives a call to repeat."""

import itertools
import json

from benchmarks.limits.cases import CHAT, fill, task
from swarmgate.dialects import jsonrpc, mcp
from tests.support.provider import replying, sse, streaming

_numbers = itertools.count()
_DONE = sse({"choices": [{"delta": {}, "finish_reason": "stop"}]}) + sse("[DONE]")


def new_conversation(gateway, messages):
    """Nothing of it has been seen before, so that all of it is read."""
    gateway.peer.usually, rest = replying({}), json.dumps(messages).encode()[1:]
    return lambda: gateway.post(CHAT, b'{"model":"m","messages":[{"content":"%d"},%b}' % (next(_numbers), rest))


async def prompt_bytes(gateway, size):
    return new_conversation(gateway, [{"role": "user", "content": "x" * size}])


async def messages(gateway, size):
    return new_conversation(gateway, [{"role": "user", "content": [{"type": "text", "text": "hi"}]}] * size)


async def stream_events(gateway, size):
    gateway.peer.usually = streaming(*[sse({"choices": [{"delta": {"content": "a"}}]})] * size, _DONE)
    return lambda: gateway.chat({"stream": True})


async def event_bytes(gateway, size):
    event = sse({"choices": [{"delta": {"content": "a" * size}}]})
    gateway.peer.usually = streaming(*(event[at : at + 4096] for at in range(0, len(event), 4096)), _DONE)
    return lambda: gateway.chat({"stream": True})


async def mcp_arguments(gateway, size):
    gateway.peer.usually = replying(mcp.result(1, {}))
    body = json.dumps(jsonrpc.request("tools/call", {"arguments": dict.fromkeys(range(size), "a")})).encode()
    return lambda: gateway.post("/tools/kit", body)


async def task_parts(gateway, size):
    gateway.peer.usually = replying(jsonrpc.envelope(1, {"result": {"message": {"parts": []}}}))
    await gateway.register()
    body = json.dumps(task(parts=[{"text": "a"}] * size)).encode()
    return lambda: gateway.post("/mesh", body, capability="echo")


async def agents(gateway, size):
    await fill(size, lambda number: gateway.register(f"a{number}"))
    return lambda: gateway.post("/api/route", {"capability": "echo"})


async def gates(gateway, size):
    await fill(size, lambda number: gateway.chat({"model": f"m{number}"}))
    return lambda: gateway.get("/metrics")


USUAL = {
    "Bytes of a prompt": (prompt_bytes, 400_000),
    "New messages in a prompt": (messages, 500),
    "Events of a stream": (stream_events, 500),
    "Bytes of one event": (event_bytes, 400_000),
    "Arguments of an MCP call": (mcp_arguments, 10_000),
    "Parts of an A2A task": (task_parts, 1000),
    "Agents that a route ranks": (agents, 200),
    "Gates in /metrics": (gates, 100),
}


def config_of(size):
    return "providers:\n  openai:\n    models:\n" + "".join(
        f"      m{n}: {{limits: {{tpm: 9}}}}\n" for n in range(size)
    )
