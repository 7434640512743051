"""The soak's processes: two nodes, their store and their ledger."""

import asyncio
import json
import math
import os
import signal
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import redis
import yaml

from swarmgate.config.ledger_url import PostgresUrl
from tests.support.identity import NO_CREDENTIALS
from tests.support.keys import ADMIN
from tests.support.outside import ROOT, free_port
from tests.support.postgres import restartable_postgres
from tests.support.processes import SWARMGATE, served
from tests.support.running import Caller, until
from tests.support.valkey import sentinel, valkey

SURVIVOR, DOOMED = "survivor", "doomed"
NODES = (SURVIVOR, DOOMED)
PATIENCE_SECONDS = 60  # It only turns a hang into a failure.
# A node inherits nothing else, so that no credential chain finds a developer's own settings.
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR")
_PROGRAMS = {SURVIVOR: [sys.executable, "-m", "tests.soak.small_node"], DOOMED: SWARMGATE}


class Span(NamedTuple):
    began_at: float
    ended_at: float

    def overlaps(self, other):
        return self.began_at <= other.ended_at and other.began_at <= self.ended_at


class Store:
    """A Valkey. One that can fail over also has a replica, and a sentinel that the nodes ask for the primary."""

    def __init__(self, stack, can_fail_over):
        self._stack = stack
        self.primary = self._start()
        self.url = self.primary.url
        if can_fail_over:
            self._replica = self._start("--replicaof", "127.0.0.1", self.primary.port)
            # It decides nothing by itself, since a sentinel on a busy machine may refuse to act for 30 s.
            self._sentinel = stack.enter_context(sentinel(self.primary, "sentinel down-after-milliseconds main 600000"))
            self.url = f"valkey+sentinel://127.0.0.1:{self._sentinel.port}/main"

    async def promote_the_replica(self):
        """From now on it misses what the primary is told."""
        await until(lambda: _tell(self._replica, "ROLE")[3] == b"connected", PATIENCE_SECONDS)
        _tell(self._replica, "REPLICAOF", "NO", "ONE")

    async def announce_the_new_primary(self):
        self.primary = self._replica
        with redis.Redis("127.0.0.1", self._sentinel.port) as client:
            client.sentinel_remove("main")
            client.sentinel_monitor("main", "127.0.0.1", self.primary.port, 1)
            client.sentinel_set("main", "down-after-milliseconds", 600_000)
        self._replica = await asyncio.to_thread(self._start, "--replicaof", "127.0.0.1", self.primary.port)

    def _start(self, *options):
        return self._stack.enter_context(valkey("--repl-diskless-sync-delay", 0, *options))


def _tell(server, *command):
    with redis.Redis("127.0.0.1", server.port) as client:
        return client.execute_command(*command)


class Cluster:
    """It also keeps the times at which the audit has to expect less of the nodes."""

    def __init__(self, features, stack):
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.store = Store(stack.enter_context(ExitStack()), "failover" in features)
        self.postgres = stack.enter_context(restartable_postgres()) if "postgres" in features else None
        self.environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.environment |= NO_CREDENTIALS | {"HOME": str(self.folder)}
        self.admin_key = ADMIN if "teams" in features else None
        self.processes = {}
        self.callers = {}
        self.kills = []  # Each from the kill until the node serves again.
        self.troubled = []  # When anything was made to go wrong.
        self.observing = []  # When a node may have been observing.
        self.surely_observing = []
        self._shares_data_dir = "teams" in features  # Run-time keys need one ledger.
        self._stack = stack
        self._ports = {}
        self._logs = []

    async def start(self, settings):
        self._settings = settings
        for name in NODES:
            self._ports[name] = free_port()
            await self._start_node(name)
            self.callers[name] = Caller(self._stack, self.processes[name].url)

    async def reload(self, settings):
        self._settings = settings
        for name, process in self.processes.items():
            # The node may still be reading the file for an earlier reload.
            draft = process.config.with_suffix(".draft")
            draft.write_text(yaml.safe_dump(self._settings_of(name)))
            draft.replace(process.config)
            process.send_signal(signal.SIGHUP)

        async def all_have_the_mode():
            return {(await self.status(name))["mode"] for name in NODES} == {settings.get("mode", "enforce")}

        await until(all_have_the_mode, PATIENCE_SECONDS)

    async def drop_budgets_with_many_pots(self):
        budgets = [budget for budget in self._settings["budgets"] if not budget.get("each")]
        await self.reload(self._settings | {"budgets": budgets})

    async def kill_and_restart(self):
        self.kills.append(Span(time.time(), math.inf))
        self.processes[DOOMED].kill()
        await asyncio.to_thread(self.processes[DOOMED].wait)
        await self._start_node(DOOMED)
        self.kills[-1] = self.kills[-1]._replace(ended_at=time.time())

    async def stop_nodes(self):
        """Gently, so that their last rows are written."""
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            await asyncio.to_thread(process.wait)

    async def status(self, node):
        return await self.callers[node].status(key=self.admin_key)

    def ledger_of(self, node):
        return PostgresUrl(self.postgres.url) if self.postgres else self._data_dir_of(node)

    def was_killed_since(self, node, moment):
        return node == DOOMED and any(kill.ended_at >= moment for kill in self.kills)

    def log_entries(self):
        """For each process that a node has had. A line that is not JSON is an entry of the level `raw`."""
        return [[_entry_of(line) for line in log.read_text().splitlines()] for log in self._logs]

    def store_outages(self):
        """As each node has seen them. A busy machine adds some to those that the soak has caused."""
        outages = []
        for number, entries in enumerate(self.log_entries()):
            # The logs are the survivor's, and then one for each life of the doomed node.
            killed_at = self.kills[number - 1].ended_at if 0 < number <= len(self.kills) else math.inf
            for entry in entries:
                if entry["message"].startswith("The store does not answer"):
                    outages.append(Span(datetime.fromisoformat(entry["time"]).timestamp(), killed_at))
                elif entry["message"] == "The store is back.":
                    outages[-1] = outages[-1]._replace(ended_at=datetime.fromisoformat(entry["time"]).timestamp())
        return outages

    async def _start_node(self, name):
        options = {"port": self._ports[name], "program": _PROGRAMS[name], "env": self.environment, "cwd": ROOT}
        node = served(self._settings_of(name), "--log-format", "json", **options)
        self.processes[name] = await asyncio.to_thread(self._stack.enter_context, node)
        self._logs.append(self.processes[name].log)

    def _settings_of(self, node):
        ledger = {"url": self.postgres.url} if self.postgres else {}
        return self._settings | {"store": self.store.url, "data_dir": str(self._data_dir_of(node)), "ledger": ledger}

    def _data_dir_of(self, node):
        return self.folder / ("shared" if self._shares_data_dir else node)


def _entry_of(line):
    try:
        return json.loads(line)
    except ValueError:
        return {"level": "raw", "message": line}
