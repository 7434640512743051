"""Keeps the registry up to date in the background."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from swarmgate.config import Config, schema
from swarmgate.core.clock import Clock
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import AgentReader
from swarmgate.mesh.agents.checker import Checker
from swarmgate.mesh.agents.registry import Registry
from swarmgate.mesh.agents.state_log import StateLog
from swarmgate.mesh.listings import Listing

TICK_SECONDS = 1.0
_CONCURRENT_REFRESHES_MAX = 32

log = logging.getLogger(__name__)


class RegistryRefresher:
    """Adds and removes the config's agents, reads cards again, probes agents in trouble and drops expired ones."""

    def __init__(self, registry: Registry, client: AgentReader, config: Callable[[], Config], clock: Clock) -> None:
        self._registry = registry
        self._client = client
        self._checker = Checker(client, clock)
        self._state_log = StateLog()
        self._config = config
        self._clock = clock
        self._card_read_at: dict[str, float] = {}
        self._last_warning_by_url: dict[str, str] = {}
        self._refresh_limit = asyncio.Semaphore(_CONCURRENT_REFRESHES_MAX)

    async def run(self) -> None:
        """Refresh at every tick, until it is cancelled."""
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                self._state_log.note_changes(self._registry.agents.values(), self._clock.now())
                self._checker.check_those_in_trouble(self._registry.agents.values())
                await self.refresh(self._config().mesh.card_seconds)
        finally:
            self._checker.stop()

    async def refresh(self, card_age_seconds: float) -> None:
        """Go over all agents once. A card is read again if it is at least `card_age_seconds` old."""
        sections = {section.url: section for section in self._config().agents}
        self._registry.remove_expired()
        for agent in self._configured_agents():
            if agent.listing.url not in sections:
                self._registry.remove(agent.name)
        listed_urls = {agent.listing.url for agent in self._configured_agents()}
        due = self._take_due_agents(card_age_seconds)
        additions = [
            _log_error(section.name or "an agent in the config", self._add(section))
            for url, section in sections.items()
            if url not in listed_urls
        ]
        refreshes = [_log_error(agent.name, self._refresh(agent, sections.get(agent.listing.url))) for agent in due]
        await asyncio.gather(*additions, *refreshes)

    def _configured_agents(self) -> list[Agent]:
        return [agent for agent in self._registry.agents.values() if agent.listing.is_configured]

    def _take_due_agents(self, card_age_seconds: float) -> list[Agent]:
        """The agents that are suspended or whose cards are old. Their cards count as read from this moment."""
        now = self._clock.now()
        agents = self._registry.agents
        self._card_read_at = {name: self._card_read_at.get(name, now) for name in agents}
        due = [agent for agent in agents.values() if self._is_due(agent, now - card_age_seconds)]
        self._card_read_at |= {agent.name: now for agent in due}
        return due

    def _is_due(self, agent: Agent, stale_at: float) -> bool:
        has_card = bool(agent.profile.card_url)
        return agent.suspended or (has_card and self._card_read_at[agent.name] <= stale_at)

    async def _add(self, section: schema.Agent) -> None:
        try:
            profile = await self._client.read_card(section.url, configured=True)
        except BadCall as error:
            if self._last_warning_by_url.get(section.url) != str(error):
                log.warning("An agent in the config is not routable yet. %s", error)
            self._last_warning_by_url[section.url] = str(error)
            return
        name = self._free_name(section.name or _name_from_card(profile.card_name), section.url)
        self._registry.put(Listing(name, None, section.url, profile, section.concurrency))

    def _free_name(self, wanted: str, url: str) -> str:
        """`wanted`, with a number added if an agent at another URL has that name."""
        name = wanted
        number = 1
        while True:
            namesake = self._registry.get(name)
            if namesake is None or namesake.listing.url == url:
                return name
            number += 1
            name = f"{wanted}-{number}"

    async def _refresh(self, agent: Agent, section: schema.Agent | None) -> None:
        listing = agent.listing
        card_url = listing.profile.card_url
        async with self._refresh_limit:
            if not card_url:
                if await self._client.is_reachable(listing):
                    agent.resume()
                return
            with suppress(BadCall):  # A card that is broken for a moment leaves the agent as it was.
                profile = await self._client.read_card(listing.url, configured=listing.is_configured, card_url=card_url)
                # The agent may have renewed while its card was read, so we start from its latest listing.
                concurrency = section.concurrency if section and listing.is_configured else agent.listing.concurrency
                self._registry.amend(agent, replace(agent.listing, profile=profile, concurrency=concurrency))


def _name_from_card(card_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", card_name).strip("-._")[:90] or "agent"


async def _log_error(agent_name: str, work: Awaitable[None]) -> None:
    """An unexpected error about one agent must not keep the other agents from being refreshed."""
    try:
        await work
    except Exception:
        log.exception("Refreshing %s failed.", agent_name)
