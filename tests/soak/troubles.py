"""What befalls the soak's processes. Up to three troubles happen at once."""

import asyncio
import math
import signal
import time
from collections import Counter

from tests.soak.cluster import Span


class Troubles:
    """Troubles of one target never overlap. Every trouble has its turn before any has a second."""

    def __init__(self, features, cluster, settings, identity, rng):
        self.counts = Counter()
        self._cluster = cluster
        self._settings = settings
        self._identity = identity
        self._rng = rng
        needs = {
            "nodes": {self._reload: None, self._kill_a_node: None, self._observe: "observe"},
            "store": {self._freeze_the_store: None, self._fail_the_store_over: "failover"},
            "ledger": {self._restart_the_ledger: "postgres", self._freeze_the_ledger: "postgres"},
            "clouds": {self._revoke_credentials: "clouds"},
        }
        self._targets = {
            trouble: target
            for target, troubles in needs.items()
            for trouble, feature in troubles.items()
            if feature is None or feature in features
        }
        self._turns = []

    @property
    def all_have_happened(self):
        return len(self.counts) == len(self._targets)

    async def make_some(self):
        self._turns = self._turns or self._rng.sample(list(self._targets), len(self._targets))
        one_for_each_target = {self._targets[trouble]: trouble for trouble in self._turns}
        chosen = list(one_for_each_target.values())[: self._rng.choice([1, 2, 2, 3])]
        troubled = self._cluster.troubled
        troubled.append(Span(time.time(), math.inf))
        async with asyncio.TaskGroup() as group:
            for trouble in chosen:
                self._turns.remove(trouble)
                group.create_task(self._make(trouble, delay_seconds=self._rng.random()))
        troubled[-1] = troubled[-1]._replace(ended_at=time.time())

    async def _make(self, trouble, delay_seconds):
        name = trouble.__name__.strip("_").replace("_", " ")
        # The first of each kind is brief, since the short form has only that one.
        seconds = self._rng.choice([0.3, 2, 8]) if self.counts[name] else 2
        self.counts[name] += 1
        await asyncio.sleep(delay_seconds)
        await trouble(seconds)

    async def _reload(self, seconds):
        await self._cluster.reload(self._settings.draw())

    async def _kill_a_node(self, seconds):
        await self._cluster.kill_and_restart()

    async def _observe(self, seconds):
        cluster = self._cluster
        asked_at = time.time()
        await cluster.reload(self._settings.draw() | {"mode": "observe"})
        began_at = time.time()
        await asyncio.sleep(seconds)
        cluster.surely_observing.append(Span(began_at, time.time()))
        await cluster.reload(self._settings.draw())
        cluster.observing.append(Span(asked_at, time.time()))

    async def _freeze_the_store(self, seconds):
        self._cluster.store.primary.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self._cluster.store.primary.send_signal(signal.SIGCONT)

    async def _fail_the_store_over(self, seconds):
        """The replica lacks the last writes. The old primary dies, hangs, or goes on taking writes for a while."""
        store = self._cluster.store
        old_primary = store.primary
        await store.promote_the_replica()
        await asyncio.sleep(self._rng.choice([0, 0.3]))
        if fate := self._rng.choice([signal.SIGKILL, signal.SIGSTOP, None]):
            old_primary.send_signal(fate)
            await asyncio.sleep(seconds / 2)
        await store.announce_the_new_primary()
        await asyncio.sleep(seconds)
        old_primary.kill()

    async def _restart_the_ledger(self, seconds):
        await asyncio.to_thread(self._cluster.postgres.stop)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(self._cluster.postgres.start)

    async def _freeze_the_ledger(self, seconds):
        with self._cluster.postgres.frozen():
            await asyncio.sleep(seconds)

    async def _revoke_credentials(self, seconds):
        """Those of all three clouds. One cloud gives out no new ones for a while."""
        self._identity.failing = {self._rng.choice(["aws", "google", "azure"])}
        self._identity.revoke_all()
        await asyncio.sleep(seconds)
        self._identity.failing = set()
