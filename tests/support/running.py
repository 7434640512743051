"""A gateway in the test's own event loop, and ways to call it."""

import asyncio
import inspect
import json
from dataclasses import dataclass

import aiohttp
import anthropic
import openai
from google import genai

from swarmgate import config
from swarmgate.assembly import Node
from swarmgate.server.api.status import gates_status
from swarmgate.server.gateway import Gateway, listen

HI = [{"role": "user", "content": "hi"}]


async def until(condition, seconds=20):
    """Waits for a state. The limit only turns a hang into a failure."""
    async with asyncio.timeout(seconds):
        while True:
            if await result if inspect.isawaitable(result := condition()) else result:
                return
            await asyncio.sleep(0.005)


class PlantedBug(Exception):
    """An error that no code under test expects."""


def raise_once(monkeypatch, owner, name):
    """Makes the next call of a function or method raise PlantedBug. Later calls work as usual."""
    original = getattr(owner, name)

    def fail(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        raise PlantedBug

    async def fail_when_awaited(*args, **kwargs):
        if getattr(owner, name) is original:  # Several calls may have been made before the first was awaited.
            return await original(*args, **kwargs)
        return fail()

    monkeypatch.setattr(owner, name, fail_when_awaited if inspect.iscoroutinefunction(original) else fail)


def logged_bugs(caplog):
    """The messages that were logged with the traceback of a PlantedBug."""
    return [entry.getMessage() for entry in caplog.records if entry.exc_info and entry.exc_info[0] is PlantedBug]


def ours(**values):
    return {f"x-swarmgate-{name.replace('_', '-')}": str(value) for name, value in values.items() if value is not None}


@dataclass
class Got:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def message(self):
        return self.json["error"]["message"]

    def __getitem__(self, name):
        return self.headers.get(f"x-swarmgate-{name}")


class Caller:
    def __init__(self, stack, url):
        self.url, self._stack = url, stack
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        stack.push_async_callback(self.session.close)

    async def request(self, method, path, headers=None, **options):
        url = aiohttp.client.URL(self.url + path, encoded=True)
        async with self.session.request(method, url, headers=headers, allow_redirects=False, **options) as response:
            return Got(response.status, response.headers, await response.read())

    async def get(self, path, **headers):
        return await self.request("GET", path, ours(**headers))

    async def post(self, path, body=None, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        return await self.request("POST", path, {"content-type": "application/json", **ours(**headers)}, data=data)

    async def chat(self, body=None, provider="openai", **headers):
        return await self.post(
            f"/{provider}/v1/chat/completions", {"model": "m", "messages": HI, **(body or {})}, **headers
        )

    async def messages(self, body=None, **headers):
        return await self.post(
            "/anthropic/v1/messages", {"model": "m", "max_tokens": 100, "messages": HI, **(body or {})}, **headers
        )

    def later(self, call):
        task = asyncio.ensure_future(call)
        self._stack.callback(task.cancel)
        return task

    async def status(self, **headers):
        return (await self.get("/api/status", **headers)).json

    def openai(self, path="/openai/v1", **options):
        client = openai.AsyncOpenAI(base_url=self.url + path, **{"api_key": "sk-caller", **options})
        self._stack.push_async_callback(client.close)
        return client

    def anthropic(self, path="/anthropic", **options):
        client = anthropic.AsyncAnthropic(base_url=self.url + path, **{"api_key": "sk-caller", **options})
        self._stack.push_async_callback(client.close)
        return client

    def gemini(self, path="/gemini", api_key="sk-caller", **options):
        client = genai.Client(api_key=api_key, http_options={"base_url": self.url + path, **options})
        self._stack.callback(client.close)
        self._stack.push_async_callback(client.aio.aclose)
        return client.aio


class Running(Caller):
    @classmethod
    async def start(cls, stack, settings):
        node = await stack.enter_async_context(Node(config.from_mapping(settings)))
        gateway = await stack.enter_async_context(Gateway(node, listen("127.0.0.1", 0)))
        running = cls(stack, gateway.url)
        running.node = node
        running.gateway = gateway
        running.settings = settings
        running.records = []
        node.scheduler.observers.append(running.records.append)
        return running

    @property
    def waiting(self):
        return self.node.scheduler.waiting_room.tickets

    @property
    def running(self):
        return sum(gate["running"] for gate in gates_status(self.node.scheduler))

    async def record(self, number=1):
        await until(lambda: len(self.records) >= number)
        return self.records[number - 1]

    async def gate(self, name):
        return next(gate for gate in (await self.status())["gates"] if gate["name"].partition("#")[0] == name)
