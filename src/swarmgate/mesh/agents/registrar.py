"""Turns an agent's registration into its listing."""

from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import AgentClient
from swarmgate.mesh.agents.registry import Registry
from swarmgate.mesh.listings import Listing, Profile, Registration
from swarmgate.mesh.matching.matcher import Matcher


class Registrar:
    """Registers and renews the agents that announce themselves, as opposed to those that the config lists."""

    def __init__(self, registry: Registry, matcher: Matcher, client: AgentClient) -> None:
        self._registry = registry
        self._matcher = matcher
        self._client = client

    async def register(self, name: str, registration: Registration, key: str, *, is_admin: bool) -> Agent:
        """`key` names the gateway key that sent the registration. Raises BadCall."""
        await self._client.check_url(registration.url)
        known = self._listing_at(name, registration.url)
        profile = await self._profile(registration, known)
        # This check follows the last await, because another key may take the name while the card is read.
        self._registry.check_owner(name, key, is_admin=is_admin)
        known_concurrency = known.concurrency if known else None
        listing = Listing(
            name=name,
            owner=known.owner if known else key,
            url=registration.url,
            profile=profile,
            concurrency=registration.concurrency or known_concurrency,
            context=registration.context,
            draining=registration.draining,
            ttl_seconds=registration.ttl_seconds,
        )
        agent = self._registry.put(listing)
        await self._matcher.prepare(name)
        return agent

    def _listing_at(self, name: str, url: str) -> Listing | None:
        """The listing that is being renewed. The same name at another URL counts as a new agent."""
        agent = self._registry.get(name)
        return agent.listing if agent and agent.listing.url == url else None

    async def _profile(self, registration: Registration, known: Listing | None) -> Profile:
        if registration.description or registration.skills:
            # A registration does not give the A2A version or say whether the agent streams. Earlier calls may have.
            learned = known.profile if known else Profile("")
            return Profile(
                registration.url, registration.description, registration.skills, learned.version, learned.streams
            )
        if known and not known.profile.card_url:
            return known.profile  # A renewal need not repeat the skills.
        return await self._client.read_card(registration.url, configured=False)
