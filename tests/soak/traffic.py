"""The soak's callers. Each call is a task of its own, so that its row in the ledger can be found."""

import asyncio
import itertools
from dataclasses import dataclass

import aiohttp

from swarmgate.dialects import a2a, jsonrpc
from tests.support.running import ours

HANG_SECONDS = 60
KINDS = {"chat": 40, "messages": 15, "tool": 22, "mcp": 8, "lease": 10, "agent": 5}
_LAST_EVENTS = (b"data: [DONE]", b'data: {"error"', b"event: message_stop", b"event: error")


@dataclass(slots=True)
class Call:
    name: str
    kind: str
    node: str
    ending: str = "none"  # answered, failed, refused, left, cut off, or a complaint
    reason: str = ""  # of a refusal


class Traffic:
    def __init__(self, client, urls, rng):
        self.calls = []
        self._client, self._urls, self._rng, self._numbers = client, urls, rng, itertools.count()

    async def caller(self, agent, stop):
        talk = []
        while not stop.is_set():
            kind = self._rng.choices(list(KINDS), list(KINDS.values()))[0]
            call = Call(f"call-{next(self._numbers)}", kind, self._rng.choices(list(self._urls), [3, 1])[0])
            self.calls.append(call)
            talk = [*talk[: 8 * (self._rng.random() < 0.8)], {"role": "user", "content": call.name * 100}]
            call.ending = await self._ending_of(call, agent, talk)
            talk.append({"role": "assistant", "content": "Noted."})
            await asyncio.sleep(0.01 if call.ending == "answered" else 0.1)

    async def _ending_of(self, call, agent, talk):
        rng = self._rng
        leaves = rng.random() < 0.08
        headers = {"x-call": call.name} | ours(
            agent=agent,
            task=call.name,
            priority=rng.choice(["critical", "standard", "standard", "trivial", "trivial"]),
            max_wait=rng.choice([0, 0.2, 10, 10, 10]),
            speculative=rng.random() < 0.1,
            capability="echo",
        )
        try:
            async with asyncio.timeout(rng.uniform(0, 0.1) if leaves else HANG_SECONDS):
                return await self._make(call, headers, talk)
        except TimeoutError:
            return "left" if leaves else "hung"
        except aiohttp.ClientError:
            return "cut off"

    async def _make(self, call, headers, talk):
        url, streams = self._urls[call.node], self._rng.random() < 0.5
        path, body = _request(call, talk, streams)
        async with self._client.post(url + path, json=body, headers=headers) as response:
            reply = await response.read()
            call.reason = response.headers.get("x-swarmgate-reason", "")
            if call.reason or response.status != 200:
                return "refused" if call.reason else "failed"
            if call.kind == "lease":
                return await self._settle((await response.json())["id"])
        if streams and call.kind in ("chat", "messages") and sum(map(reply.count, _LAST_EVENTS)) != 1:
            return "a stream without exactly one last event"
        if call.kind == "mcp" and reply.count(b'"jsonrpc"') != 1:
            return "an MCP call without exactly one answer"
        return "failed" if b'"error"' in reply or b'"isError"' in reply else "answered"

    async def _settle(self, lease_id):
        """Through any node, as behind a load balancer. One that is never settled expires."""
        await asyncio.sleep(0.02)
        url = self._rng.choice(list(self._urls.values()))
        try:
            async with self._client.post(f"{url}/api/leases/{lease_id}/settle") as response:
                return "answered" if response.ok else "failed"
        except aiohttp.ClientError:
            return "left"


def _request(call, talk, streams):
    model = {"model": "big", "max_tokens": 300, "messages": talk, "stream": streams}
    task = jsonrpc.request(a2a.STREAM if streams else a2a.SEND, {"message": a2a.new_message(call.name)})
    return {
        "chat": ("/openai/v1/chat/completions", model),
        "messages": ("/anthropic/v1/messages", model),
        "tool": ("/tools/db/query", {}),
        "mcp": ("/tools/kit", jsonrpc.request("tools/call", {"name": "look"})),
        "lease": ("/api/leases", {"tool": "db", "ttl_seconds": 0.5}),
        "agent": ("/mesh", task),
    }[call.kind]
