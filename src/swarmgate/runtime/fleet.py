"""The self-hosted servers whose gauges are read, and the gates that stand before each."""

import logging
import math
from typing import NamedTuple

from swarmgate.config.schema import Server
from swarmgate.config.sites import Site
from swarmgate.core.limits.server_watch import NO_LOAD, Gauges, OwnCalls, ServerWatch
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.store.base import wait_for_earlier_replies

# Going through every pool for every server would take as long as the fleet is large, squared.
_SURVEY_SECONDS = 0.25

log = logging.getLogger(__name__)


class Replica(NamedTuple):
    """One server. Several sites may lead to it, with other keys or under other providers' names."""

    root_url: str
    kind: Server
    name: str  # Of its first site, whose key it is read with.
    api_key: str | None


class Fleet:
    """Takes the readings of servers to their gates. It does no reading itself."""

    def __init__(self, scheduler: Scheduler, catalog: Catalog) -> None:
        self._scheduler = scheduler
        self._catalog = catalog
        self._now = scheduler.clock.now
        self._watches: dict[str, ServerWatch] = {}  # By root URL.
        # As of the latest survey.
        self._surveyed_at = -math.inf
        self._replicas: dict[str, Replica] = {}
        self._sites: dict[LiveGate, Site] = {}
        self._gates: dict[str, list[LiveGate]] = {}

    def replicas(self) -> list[Replica]:
        """Those of the config that is in force. The gates of any that a reload took out go back to their own limits."""
        self._survey()
        return list(self._replicas.values())

    async def note_gauges(self, replica: Replica, gauges: Gauges, slots: int | None) -> None:
        own = await self._own_calls(replica)
        self._watch_of(replica).note_gauges(gauges, own, slots, self._now())
        self._tell_gates(replica)

    def note_problem(self, replica: Replica, problem: str, slots: int | None) -> None:
        watch = self._watch_of(replica)
        was_known = bool(watch.load.problem)
        watch.note_problem(problem, slots, self._now())
        if watch.load.problem and not was_known:
            log.warning("The gauges of %s cannot be read: %s.", replica.name, problem)
        self._tell_gates(replica)

    def _watch_of(self, replica: Replica) -> ServerWatch:
        return self._watches.setdefault(replica.root_url, ServerWatch())

    def _gates_at(self, replica: Replica) -> list[LiveGate]:
        self._survey()
        return [gate for gate in self._gates.get(replica.root_url, ()) if not gate.is_retired]

    def _tell_gates(self, replica: Replica) -> None:
        load = self._watch_of(replica).load
        for gate in self._gates_at(replica):
            gate.note_server_load(load if self._is_watched(self._sites[gate]) else NO_LOAD)

    async def _own_calls(self, replica: Replica) -> OwnCalls | None:
        """None while they cannot be counted as the server counts them."""
        store = self._scheduler.store
        gates = self._gates_at(replica)
        if store.shared:
            for gate in gates:
                gate.refresh(0.0)
            await wait_for_earlier_replies(store)
        counts = [gate.take_own_calls() for gate in gates]
        known = [each for each in counts if each is not None]
        if len(known) < len(counts) or not store.healthy:
            return None
        return OwnCalls(sum([each.running for each in known]), sum([each.most_running for each in known]))

    def _is_watched(self, site: Site) -> bool:
        provider = self._scheduler.config.providers.get(site.provider)
        return bool(provider and provider.server)

    def _survey(self) -> None:
        if self._now() - self._surveyed_at < _SURVEY_SECONDS:
            return
        self._surveyed_at = self._now()
        self._replicas = {}
        for name, provider in self._scheduler.config.providers.items():
            for site in self._catalog.sites(name):
                if provider.server:
                    root_url = _root_url(site)
                    self._replicas.setdefault(root_url, Replica(root_url, provider.server, site.name, site.api_key))
        self._watches = {url: watch for url, watch in self._watches.items() if url in self._replicas}
        if self._replicas or self._sites:
            self._find_gates()

    def _find_gates(self) -> None:
        """A reload unlists a model until its next call, while its calls still run. So gates are remembered."""
        listed = {each.gates[-1]: each.site for pool in self._catalog.pools() for each in pool.deployments}
        sites_before = self._sites
        self._sites = {}
        self._gates = {}
        for gate, site in (sites_before | listed).items():
            if gate.is_retired:
                continue
            root_url = _root_url(site)
            if root_url in self._replicas:
                self._sites[gate] = site
                self._gates.setdefault(root_url, []).append(gate)
            elif gate in sites_before:
                gate.note_server_load(NO_LOAD)


def _root_url(site: Site) -> str:
    return site.base_url.removesuffix("/v1")
