"""What the traffic, the faults and the checks of one seed share."""

import math
import random
from collections import Counter
from weakref import WeakSet

from swarmgate.assembly import Node
from swarmgate.config import Config
from swarmgate.core.record import CallRecord
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults.bills import Bills
from swarmgate.sim.scenarios.faults.features import Features
from swarmgate.sim.scenarios.faults.member import Member
from swarmgate.sim.scenarios.faults.settings import RandomSettings
from swarmgate.sim.scenarios.faults.store_server import DELAY_SECONDS_MAX, FailingServer
from swarmgate.store.pipeline import SILENCE_SECONDS

SKILL = "work"
AGENT_SLOTS = {"first": 1, "second": 2}


class World:
    """One seed's nodes, and all that has happened to them."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.features = Features.drawn(self.rng)
        self.members: list[Member] = []
        self.server: FailingServer | None = None  # Several nodes have one.
        self.fault_rate = 0.0
        self.bills = Bills()
        self.records: list[CallRecord] = []  # Of every call that was begun.
        self.calls_inside: Counter[str] = Counter()  # By deployment: what the provider is working on.
        self.prompts: WeakSet[object] = WeakSet()
        self.credential_is_back_at: dict[str, float] = {}  # By provider.
        self.furthest_steps: dict[str, int] = {}  # By conversation, for those that were changed. A fallback is 0.
        self.was_reloaded = False
        # A reload may lower a limit while calls run under the old one, so the checks go by the highest so far.
        self.tickets_ever = 0
        self._slots_ever: dict[str, float] = {}  # By model.
        self._settings = RandomSettings(self.features, self.rng)

    @property
    def nodes(self) -> list[Node]:
        return [member.node for member in self.members]

    @property
    def store_has_failed(self) -> bool:
        return self.server is not None and self.server.has_failed

    @property
    def exchange_seconds_max(self) -> float:
        """How long the store may take to answer. A command may first have to wait for the batch before its own."""
        if self.server is None:
            return 0.0
        return 4 * DELAY_SECONDS_MAX + (SILENCE_SECONDS if self.server.has_failed else 0.0)

    @property
    def note_seconds_max(self) -> float:
        """How long one node's note takes to reach a store that is well."""
        return 3 * DELAY_SECONDS_MAX if self.server else 0.0

    def has_fault(self) -> bool:
        return self.rng.random() < self.fault_rate

    def new_config(self) -> Config:
        config = self._settings.draw()
        self.tickets_ever = max(self.tickets_ever, config.queue.max_tickets)
        for provider in config.providers.values():
            for name, model in provider.models.items():
                self._slots_ever[name] = max(model.limits.concurrency or math.inf, self._slots_ever.get(name, 0))
        return config

    def slots_allowed(self, model: str) -> float:
        """At each deployment, as a call is sent. While the store is away, no node knows what the others hold."""
        granted_since = virtual_time.now() - 2 * self.exchange_seconds_max
        if not all(member.has_enforced_since(granted_since) for member in self.members):
            return math.inf
        if not self.store_has_failed:
            return self._slots_ever[model]
        return self._slots_ever[model] * len(self.members) if self.features.observing == "never" else math.inf
