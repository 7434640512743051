"""The soak's callers. Each call is a task of its own, so that its row in the ledger can be found."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass

import aiohttp

from swarmgate.dialects import a2a, jsonrpc
from tests.soak.cluster import NODES, PATIENCE_SECONDS, Span
from tests.soak.settings import TEAMS, key_of
from tests.support.running import ours

KINDS = {"chat": 32, "messages": 20, "converse": 6, "tool": 20, "mcp": 8, "lease": 9, "agent": 5}
MODEL_KINDS = ("chat", "messages", "converse")
OUTPUT_CAP = 300
_LAST_EVENTS = (
    *(b"data: [DONE]", b'data: {"error"', b"event: message_stop", b"event: error"),
    *(b"\x00\x08metadata", b":exception-type"),  # Bedrock's
)


@dataclass(slots=True)
class Call:
    name: str
    kind: str
    node: str
    began_at: float
    ended_at: float = math.inf
    ending: str = "none"  # answered, failed, refused, left, cut off, not let in, or a complaint
    reason: str = ""  # of a refusal
    status: int = 0
    id: str = ""  # the gateway's

    @property
    def span(self):
        return Span(self.began_at, self.ended_at)

    @property
    def key_was_refused(self):
        """By the gateway. A cloud whose credential was revoked answers 401 too, and the gateway may pass that on."""
        return self.status == 401 and self.ending == "not let in"


@dataclass(slots=True)
class Score:
    call: Call
    node: str  # the one that was given the score
    value: float  # No two are alike, so it finds its outcome in the ledger.
    status: int = 0
    outcomes: int = 0


class Traffic:
    def __init__(self, features, cluster, rng):
        self.calls = []
        self.scores = []
        self.kinds = {kind: weight for kind, weight in KINDS.items() if kind != "converse" or "clouds" in features}
        self._features = features
        self._callers = cluster.callers
        self._rng = rng
        self._numbers = itertools.count()

    def new_call(self, kind, node=None):
        node = node or self._rng.choices(NODES, [3, 1])[0]
        self.calls.append(Call(f"call-{next(self._numbers)}", kind, node, time.time()))
        return self.calls[-1]

    async def caller(self, number, stop):
        rng, talk = self._rng, []
        team = list(TEAMS)[number % len(TEAMS)]
        key = key_of(team) if "teams" in self._features else None
        while not stop.is_set():
            call = self.new_call(rng.choices(list(self.kinds), list(self.kinds.values()))[0])
            talk = [*talk[: 8 * (rng.random() < 0.8)], {"role": "user", "content": call.name * 100}]
            await self.make(call, talk, key=key, agent=f"{call.node}-{number % 12}")
            talk.append({"role": "assistant", "content": "Noted."})
            is_scorable = call.kind in MODEL_KINDS and call.ending == "answered"
            if "outcomes" in self._features and is_scorable and rng.random() < 0.15:
                await self._score(call, key)
            await asyncio.sleep(0.01 if call.ending == "answered" else 0.1)

    async def make(self, call, talk, **names):
        rng = self._rng
        leaves = rng.random() < 0.08
        headers = {"x-call": call.name} | ours(
            task=call.name,
            priority=rng.choice(["critical", "standard", "standard", "trivial", "trivial"]),
            difficulty=rng.choice(["easy", None, None, "hard"]),
            max_wait=rng.choice([0, 0.2, 10, 10, 10]),
            speculative=rng.random() < 0.1,
            capability="echo",
            **names,
        )
        try:
            async with asyncio.timeout(rng.uniform(0, 0.1) if leaves else PATIENCE_SECONDS):
                call.ending = await self._ending_of(call, headers, talk)
        except TimeoutError:
            call.ending = "left" if leaves else "hung"
        except aiohttp.ClientError:
            call.ending = "cut off"
        call.ended_at = time.time()

    async def _ending_of(self, call, headers, talk):
        streams = self._rng.random() < 0.5
        path, body = _request(call, talk, streams)
        got = await self._callers[call.node].request("POST", path, headers, json=body)
        call.status = got.status
        call.reason = got["reason"] or ""
        call.id = got["call"] or ""
        if got.status in (401, 503) and not call.id:
            return "not let in"
        if call.reason or got.status != 200:
            return "refused" if call.reason else "failed"
        if call.kind == "lease":
            return await self._settle(got.json["id"], headers.get("x-swarmgate-key"))
        if streams and call.kind in MODEL_KINDS and sum(map(got.body.count, _LAST_EVENTS)) != 1:
            return "a stream without exactly one last event"
        if call.kind == "mcp" and got.body.count(b'"jsonrpc"') != 1:
            return "an MCP call without exactly one answer"
        has_failed = any(word in got.body for word in (b'"error"', b'"isError"', b":exception-type"))
        return "failed" if has_failed else "answered"

    async def _settle(self, lease_id, key):
        """Through any node, as behind a load balancer. One that is never settled expires."""
        await asyncio.sleep(0.02)
        try:
            got = await self._callers[self._rng.choice(NODES)].post(f"/api/leases/{lease_id}/settle", key=key)
        except aiohttp.ClientError:
            return "left"
        return "answered" if got.status < 400 else "failed"

    async def _score(self, call, key):
        score = Score(call, self._rng.choice(NODES), self._rng.random())
        subject = self._rng.choice([{"call": call.id}, {"task": call.name}])
        try:
            got = await self._callers[score.node].post("/api/outcomes", subject | {"score": score.value}, key=key)
        except aiohttp.ClientError:
            return
        score.status = got.status
        score.outcomes = got.json.get("outcomes", 0)
        self.scores.append(score)


def _request(call, talk, streams):
    model = {"model": "big", "max_tokens": OUTPUT_CAP, "messages": talk, "stream": streams}
    turns = [{"role": turn["role"], "content": [{"text": turn["content"]}]} for turn in talk]
    converse = {"messages": turns, "inferenceConfig": {"maxTokens": OUTPUT_CAP}}
    task = jsonrpc.request(a2a.STREAM if streams else a2a.SEND, {"message": a2a.new_message(call.name)})
    return {
        "chat": ("/openai/v1/chat/completions", model),
        "messages": ("/anthropic/v1/messages", model),
        "converse": ("/aws/model/big/converse" + "-stream" * streams, converse),
        "tool": ("/tools/db/query", {}),
        "mcp": ("/tools/kit", jsonrpc.request("tools/call", {"name": "look"})),
        "lease": ("/api/leases", {"tool": "db", "ttl_seconds": 0.5}),
        "agent": ("/mesh", task),
    }[call.kind]
