"""What stands behind the gateway in the soak. It fails in many ways, and keeps its own count."""

import asyncio
from collections import Counter

from aiohttp import web

from tests.support import clouds
from tests.support.agents import RealAgent
from tests.support.provider import FORMATS, FakeProvider, Says, Seen, error, open_stream, reset, sse

TIMEOUT_SECONDS = 1.5  # the gateway's, so a stall outlasts it


class Services(FakeProvider):
    """A provider, an HTTP tool and an MCP tool on one port, and each cloud on another.

    Each call names itself in `x-call`.
    """

    def __init__(self, rng):
        super().__init__()
        self.arrivals = Counter()
        self.billed = {}  # by call: the input and output tokens of each answer that was sent whole
        self.clouds = {}  # by the name of their provider
        self.usually = self._behave
        self._rng = rng

    async def start_clouds(self, stack, identity):
        for name, kind in {"aws": clouds.FakeBedrock, "gcp": clouds.FakeVertex, "entra": clouds.FakeAzure}.items():
            cloud = self.clouds[name] = await stack.enter_async_context(kind(identity))
            cloud.usually = self._behave

    @property
    def open_requests(self):
        return self.open + sum(cloud.open for cloud in self.clouds.values())

    async def _behave(self, request, seen):
        for server in (self, *self.clouds.values()):
            server.seen.clear()
        self.arrivals[call := seen.headers["x-call"]] += 1
        await asyncio.sleep(self._rng.uniform(0, 0.08))
        if self._rng.random() < 0.05:
            failures = [error(429, {"retry-after-ms": "30"}), error(500), error(400), reset, _stall]
            return await self._rng.choices(failures, [2, 3, 3, 2, 1])[0](request, seen)
        if seen.path.startswith("/db"):
            return web.json_response({"rows": []})
        return await (self._mcp(request, seen) if seen.path == "/mcp" else self._model(request, seen, call))

    async def _model(self, request, seen, call):
        says = Says(input=len(seen.body) // 4, output=self._rng.randint(1, 200))
        whole, events, content_type = _answer_to(seen, says)
        if seen.streams or seen.path.endswith("stream"):
            trouble = self._rng.choices([None, "break", "stall"], [96, 3, 1])[0]
            response = await open_stream(request, {"content-type": content_type})
            await response.write(events[0])
            await (_stall() if trouble == "stall" else asyncio.sleep(0.02))
            for event in events[1 : 2 if trouble else None]:
                await response.write(event)
        else:
            trouble, response = None, web.json_response(whole)
        if not trouble:
            self.billed.setdefault(call, []).append((says.input, says.output))
        elif request.transport:
            request.transport.close()  # A body whose end is marked would count as an answer.
        return response

    async def _mcp(self, request, seen):
        response = await open_stream(request)
        await asyncio.sleep(0.01)
        if self._rng.random() < 0.97:
            await response.write(sse({"jsonrpc": "2.0", "id": seen.json["id"], "result": {"content": []}}))
        return response


def _answer_to(seen, says):
    """The whole answer, its stream's events, and that stream's content type."""
    if "/converse" in seen.path:
        return *clouds.converse(says), clouds.EVENT_STREAM
    if "/invoke" in seen.path:
        whole, events = clouds.claude(says)
        return whole, [clouds.chunk(event) for event in events], clouds.EVENT_STREAM
    if "awPredict" in seen.path:
        seen = Seen("POST", "/v1/messages", {}, b'{"model": "claude"}')
    return *FORMATS[seen.format](seen, says), "text/event-stream"


async def _stall(*_):
    await asyncio.sleep(2 * TIMEOUT_SECONDS)
    return web.Response(status=504)


class BusyAgent(RealAgent):
    def __init__(self, name, services, rng):
        super().__init__(name)
        self._services, self._rng = services, rng

    async def work(self, text, headers):
        self.seen.clear()
        self._services.arrivals[text] += 1
        await asyncio.sleep(self._rng.uniform(0, 0.2))
        if self._rng.random() < 0.03:
            raise RuntimeError("an agent's own failure")
