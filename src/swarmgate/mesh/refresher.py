"""Keeps the registry true: cards are read again, suspended agents are probed, and silent ones are dropped."""

import asyncio
import logging
import re
from contextlib import suppress

from msgspec.structs import replace

from swarmgate.config import schema
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.agent_client import AgentClient
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh

TICK_SECONDS = 1.0
_AT_ONCE = 32

log = logging.getLogger(__name__)


class RegistryRefresher:
    def __init__(self, mesh: Mesh, links: AgentClient) -> None:
        self._mesh, self._registry, self._links = mesh, mesh.registry, links
        self._read_at: dict[str, float] = {}
        self._complaints: dict[str, str] = {}
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self.look(self._mesh.scheduler.config.mesh.card_seconds)

    async def look(self, card_age_seconds: float) -> None:
        """Probe, and read the cards that are older than this."""
        config, now, registry = self._mesh.scheduler.config, self._mesh.scheduler.clock.now(), self._registry
        registry.sweep()
        sections = {section.url: section for section in config.agents}
        for agent in list(registry.agents.values()):
            if agent.listing.owner is None and agent.listing.url not in sections:
                registry.remove(agent.name)
        known = {agent.listing.url for agent in registry.agents.values() if agent.listing.owner is None}
        self._read_at = {name: self._read_at.get(name, now) for name in registry.agents}
        due = [agent for agent in registry.agents.values() if self._is_due(agent, now - card_age_seconds)]
        self._read_at |= {agent.name: now for agent in due}
        new = (self._add(section) for url, section in sections.items() if url not in known)
        await asyncio.gather(*new, *(self._refresh(agent, sections.get(agent.listing.url)) for agent in due))

    def _is_due(self, agent: Agent, stale_at: float) -> bool:
        return agent.suspended or (bool(agent.listing.profile.card_url) and self._read_at[agent.name] <= stale_at)

    async def _add(self, section: schema.Agent) -> None:
        try:
            profile = await self._links.read_card(section.url, configured=True)
        except BadCall as error:
            if self._complaints.get(section.url) != str(error):
                log.warning("An agent in the config is not routable yet. %s", error)
            self._complaints[section.url] = str(error)
            return
        name = wanted = section.name or re.sub(r"[^A-Za-z0-9._-]+", "-", profile.card_name).strip("-._")[:90] or "agent"
        number = 1
        while (twin := self._registry.get(name)) and twin.listing.url != section.url:
            name, number = f"{wanted}-{number + 1}", number + 1
        self._registry.put(Listing(name, None, section.url, profile, section.concurrency))

    async def _refresh(self, agent: Agent, section: schema.Agent | None) -> None:
        listing = agent.listing
        card_url, configured = listing.profile.card_url, listing.owner is None
        async with self._room:
            if not card_url:
                agent.suspended = not await self._links.answers(listing)
                return
            with suppress(BadCall):  # a card that is broken for a moment leaves the agent as it was
                profile = await self._links.read_card(listing.url, configured=configured, card_url=card_url)
                concurrency = section.concurrency if section and configured else agent.listing.concurrency
                self._registry.amend(agent, replace(agent.listing, profile=profile, concurrency=concurrency))
