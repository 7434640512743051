"""Starts the soak's processes, makes trouble for them, and has the result audited."""

import asyncio
import itertools
import random
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import aiohttp
import psutil
import yaml

from tests.soak import audit
from tests.soak.services import TIMEOUT_SECONDS, BusyAgent, Services
from tests.soak.traffic import Traffic
from tests.support.outside import free_port
from tests.support.processes import served
from tests.support.running import Caller
from tests.support.valkey import valkey

CALLERS = 48
SURVIVOR, DOOMED = "survivor", "doomed"


@dataclass
class Result:
    calls: list = field(default_factory=list)
    troubles: list = field(default_factory=list)
    megabytes: list = field(default_factory=list)  # of the survivor, each second
    open_files: list = field(default_factory=list)
    rows: dict = field(default_factory=dict)
    billed: dict = field(default_factory=dict)
    complaints: list = field(default_factory=list)


class Soak:
    def __init__(self, seed):
        self._rng, self._stack, self._result = random.Random(seed), AsyncExitStack(), Result()

    async def run(self, seconds, calm_seconds):
        """Troubles take turns, `calm_seconds` apart. Each happens at least once, however few the `seconds`."""
        async with self._stack as stack:
            await self._start()
            urls, stop = {name: node.url for name, node in self._nodes.items()}, asyncio.Event()
            session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
            traffic = Traffic(await stack.enter_async_context(session), urls, self._rng)
            async with asyncio.TaskGroup() as group:
                for number in range(CALLERS):
                    group.create_task(traffic.caller(f"agent-{number % 12}", stop))
                group.create_task(self._sample(stop))
                await self._make_trouble(seconds, calm_seconds)
                stop.set()
            self._result.calls = traffic.calls
            await self._audit()
        return self._result

    async def _start(self):
        stack = self._stack
        self._services = await stack.enter_async_context(Services(self._rng))
        self._agents = [await BusyAgent(name, self._services, self._rng).start(stack) for name in "ab"]
        self._store, self._nodes, self._logs = stack.enter_context(valkey()), {}, []
        for name in (SURVIVOR, DOOMED):
            await self._start_node(name, free_port())

    async def _start_node(self, name, port):
        node = await asyncio.to_thread(self._stack.enter_context, served(self._settings(), port=port))
        self._nodes[name], node.port = node, port
        self._logs.append(node.log)

    def _settings(self):
        url, slots, price = self._services.url, self._rng.randint(6, 12), {"input": 2, "output": 10}
        steps = {"trivial": [{"when": {"queue_length": 2}, "model": "small"}]}
        big = {"limits": {"concurrency": slots, "tpm": 20_000_000}, "price": price, "steps": steps}
        provider = {"api_key": "k", "timeout_seconds": TIMEOUT_SECONDS}
        models = {"big": big, "small": {"price": price}}
        with_fallback = models | {"big": big | {"fallbacks": ["openai/small"]}}
        return {
            "store": self._store.url,
            "providers": {
                "openai": provider | {"base_url": f"{url}/v1", "models": with_fallback},
                "anthropic": provider | {"base_url": url, "models": models},
            },
            "tools": {
                "db": {"url": f"{url}/db", "timeout_seconds": TIMEOUT_SECONDS, "limits": {"concurrency": slots}},
                "kit": {"url": f"{url}/mcp", "timeout_seconds": TIMEOUT_SECONDS, "protocol": "mcp"},
            },
            "agents": [{"url": agent.url, "concurrency": 2} for agent in self._agents],
            "budgets": [{"usd": 10**6, "per": "day"}, {"agent": "agent-0", "calls": 300, "per": "hour"}],
            "queue": {"max_tickets": self._rng.choice([20, 1000, 1000])},
        }

    async def _make_trouble(self, seconds, calm_seconds):
        loop, troubles = asyncio.get_running_loop(), (self._reload, self._freeze_the_store, self._kill_a_node)
        ends_at = loop.time() + seconds
        for number, trouble in enumerate(itertools.cycle(troubles)):
            await asyncio.sleep(calm_seconds)
            if number >= len(troubles) and loop.time() > ends_at:
                return
            self._result.troubles.append(trouble.__name__.strip("_").replace("_", " "))
            await trouble()

    async def _reload(self):
        settings = yaml.safe_dump(self._settings())
        for node in self._nodes.values():
            node.config.write_text(settings)
            node.send_signal(signal.SIGHUP)

    async def _freeze_the_store(self):
        self._store.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._rng.choice([0.3, 2, 8] if len(self._result.troubles) > 3 else [2]))
        self._store.send_signal(signal.SIGCONT)

    async def _kill_a_node(self):
        (node := self._nodes[DOOMED]).kill()
        await asyncio.to_thread(node.wait)
        await self._start_node(DOOMED, node.port)

    async def _sample(self, stop):
        process = psutil.Process(self._nodes[SURVIVOR].pid)
        while not stop.is_set():
            self._result.megabytes.append(process.memory_info().rss / 1e6)
            self._result.open_files.append(process.num_fds())
            await asyncio.sleep(1)

    async def _audit(self):
        result, survivor = self._result, self._nodes[SURVIVOR]
        for node in self._nodes.values():
            result.complaints += await self._leftovers(Caller(self._stack, node.url))
        survivor.terminate()  # so that its last rows are written
        await asyncio.to_thread(survivor.wait)
        result.rows, result.billed = audit.ledger_rows(survivor.config.parent / ".swarmgate"), self._services.billed
        result.complaints += audit.endings(result.calls, SURVIVOR, result.rows, self._services.arrivals)
        result.complaints += audit.bills(result.calls, SURVIVOR, result.rows, result.billed)
        result.complaints += [text[-3000:] for log in self._logs if "Traceback" in (text := log.read_text())]

    async def _leftovers(self, node):
        """A killed node's slots, and leases that nobody settled, take some seconds to come back."""
        for _ in range(100):
            found = list(audit.leftovers(await node.status(), (await node.get("/api/tasks")).json["tasks"]))
            if not (found := found + ["a request to a service is still open"] * self._services.open):
                break
            await asyncio.sleep(0.2)
        return found
