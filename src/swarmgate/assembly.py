"""Builds a node from a config, for the server, the embedded library and the simulator alike."""

import asyncio
import random
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Self

from swarmgate.background import keep_running
from swarmgate.config import Config
from swarmgate.core.clock import Clock
from swarmgate.core.quality import learning
from swarmgate.core.quality.outcomes import Group, Outcome
from swarmgate.dialects import prices
from swarmgate.mesh.routing.router import Mesh
from swarmgate.runtime import resets
from swarmgate.runtime.alerts.warner import Warner
from swarmgate.runtime.budgets.recount import Recount
from swarmgate.runtime.budgets.usage import UsageReader
from swarmgate.runtime.calls.leases import Leases
from swarmgate.runtime.calls.models import Models
from swarmgate.runtime.limit_recorder import LimitRecorder
from swarmgate.runtime.quality.scoring import Scoring
from swarmgate.runtime.recent_use import RecentUse
from swarmgate.runtime.roll_call import RollCall
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.runtime.tariffs import price_list_of
from swarmgate.runtime.tools import on_report_elsewhere, tool_gate
from swarmgate.semantic.classifier import Classifier
from swarmgate.semantic.embedder import Embedder
from swarmgate.store.base import Store
from swarmgate.store.ledger import outcomes as ledger_outcomes
from swarmgate.store.ledger import recounts
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import address_in
from swarmgate.store.ledger.writer import Earlier, Ledger
from swarmgate.store.memory import MemoryStore
from swarmgate.telemetry import tracing
from swarmgate.telemetry.metrics import Metrics
from swarmgate.transport.cloud_credentials import CloudCredentials


class Node:
    """One Swarmgate: everything but its HTTP server. Use it as an async context manager."""

    def __init__(
        self,
        config: Config,
        *,
        clock: Clock | None = None,
        store: Store | None = None,
        seed: int | None = None,
        keeps_ledger: bool = True,
        traces: bool = True,
    ) -> None:
        """A node that is given a `clock` is a simulated one. It sends no warnings about budgets."""
        self._is_simulated = clock is not None
        if store is None and config.store:
            from swarmgate.store.valkey import ValkeyStore  # a single process need not load the client

            store = ValkeyStore(config.store)
            clock = store.clock
        self.clock = clock or Clock()
        self.store: Store = store or MemoryStore(self.clock)
        self.scheduler = Scheduler(config, self.store, self.clock)
        self.models = Models(self.scheduler, random.Random(seed))
        self.cloud_credentials = CloudCredentials()
        self.leases = Leases(self.models)
        self.store.subscribe("report", partial(on_report_elsewhere, self.scheduler))
        self.store.subscribe(resets.TOPIC, partial(resets.on_reset_elsewhere, self.scheduler, self.models.catalog))
        self.scoring = Scoring(self.models.losses, self.store, self.clock)
        self.scheduler.on_arrival = self.scoring.finder.note_began
        self.scheduler.observers.append(self.scoring.finder.note_ended)
        self.metrics = Metrics(self.clock.now, lambda agent: self.mesh.registry.get(agent) is not None)
        self.scheduler.observers.append(self.metrics.observe)
        self.models.ungated_posts.observers.append(self.metrics.count_ungated_post)
        self.roll_call = RollCall(self.store, self.clock)
        self.recent_use = RecentUse(self.store, self.clock)
        self.scheduler.observers.append(self.recent_use.observe)
        self.tracing = tracing.Tracing() if traces and tracing.is_wanted() else None
        if self.tracing:
            self.scheduler.observers.append(self.tracing.end)
        self.embedder = Embedder(config.embedder)
        self.mesh = Mesh(self.scheduler, self.embedder)
        self.classifier: Classifier | None = None
        self.ledger = Ledger(address_in(config), config.ledger) if keeps_ledger else None
        address = self.ledger.address if self.ledger else None
        self.usage = UsageReader(self.scheduler.spending, self.store, self.clock, address)
        self.warner = Warner(self.scheduler, address, self.metrics.count_budget_warning)
        self._recount = Recount(address, self.store, self.clock, self.warner.check_all) if address else None
        self._background_tasks: list[asyncio.Task[None]] = []

    @property
    def config(self) -> Config:
        return self.scheduler.config

    async def __aenter__(self) -> Self:
        if any(price_list_of(name, provider) for name, provider in self.config.providers.items()):
            prices.warm_up()
        if self.ledger:
            self._resume_from(self.ledger)
        await self.store.start()
        self.configure(self.config)
        await self._start_budgets()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.leases.close()
        await self._stop_budgets()
        for task in self._background_tasks:
            task.cancel()
        if self.ledger:
            self._limit_recorder.write_changes()
        await self.scoring.close()
        for gate in list(self.scheduler.gates.values()):
            gate.retire()
        await self.store.stop()
        self.embedder.close()
        if self.tracing:
            await asyncio.to_thread(self.tracing.close)
        if self.ledger:
            await asyncio.to_thread(self.ledger.stop)

    def configure(self, config: Config) -> None:
        """Open calls go on. The store, the data folder and the embedder stay as they were at the start."""
        self.scheduler.configure(config)
        self.warner.check_all()
        if self._recount:
            self._recount.configure(self.scheduler.spending.book)
        self.models.catalog.configure()
        self.roll_call.configure(config)
        for name in config.tools:
            tool_gate(self.scheduler, name)
        self.scheduler.retire_unlisted("tool", config.tools)
        if self.ledger:
            self.ledger.settings = config.ledger
        if not config.classifier.enabled:
            self.classifier = None
        elif self.classifier is None or self.classifier.settings != config.classifier:
            self.classifier = Classifier(self.embedder, config.classifier)
            self.classifier.warm_up()
        self.models.classify = self.classifier.priority if self.classifier else None

    async def _start_budgets(self) -> None:
        if self._is_simulated:
            return
        self.warner.start()
        if self.store.shared:
            self._background_tasks.append(keep_running("Reading budgets", self.scheduler.spending.overview.keep_up))
        if self._recount and self.ledger and self.ledger.was_read:
            await self._recount.wait_for_first_count()

    async def _stop_budgets(self) -> None:
        self.usage.close()
        if self._recount:
            await self._recount.close()
        await self.warner.close()

    def _resume_from(self, ledger: Ledger) -> None:
        """Take up the spend, the feedback and the outcomes of earlier runs, and record this one's."""
        self._take_up(ledger.start(partial(self._take_up_late, ledger)))
        if ledger.was_read:
            self.scoring.restore(self._earlier_outcomes(ledger))
        self.mesh.matcher.on_feedback.append(ledger.keep_feedback)
        self.scheduler.observers.append(ledger.add)
        self.scheduler.spending.observers.append(ledger.add_spend)
        self.scoring.observers.append(partial(ledger_outcomes.keep, ledger))
        self.scoring.finder.search_ledger = partial(ledger_outcomes.find_calls, ledger.address)
        self._limit_recorder = LimitRecorder(self.scheduler, ledger)
        self._background_tasks.append(keep_running("The recording of learned limits", self._limit_recorder.run))

    def _take_up(self, earlier: Earlier) -> None:
        for pot, spent in earlier.pots:
            if not recounts.is_recount(pot):  # Those are taken up with the first count.
                self.store.restore_spend(pot, spent)
        for name, value in earlier.feedback:
            self.mesh.matcher.restore(name, value)

    def _take_up_late(self, ledger: Ledger, earlier: Earlier) -> None:
        """The ledger was away at the start, and calls are being served by now."""

        async def restore_outcomes() -> None:
            self.scoring.restore(await asyncio.to_thread(list, self._earlier_outcomes(ledger)))

        self._take_up(earlier)
        self.warner.check_all()
        self._background_tasks.append(keep_running("Reading earlier outcomes", restore_outcomes))

    def _earlier_outcomes(self, ledger: Ledger) -> Iterator[tuple[Group, Outcome]]:
        since = self.clock.wall() - learning.KEPT_SECONDS
        with suppress(LedgerError):  # The ledger reports its own faults.
            yield from ledger_outcomes.outcomes_in([ledger.address], since, learning.OUTCOMES_MAX)
