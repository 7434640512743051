"""`/api/agents` and `/api/route`."""

from typing import TYPE_CHECKING, TypedDict

from aiohttp import web

from swarmgate.config.checks import NAME
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.listings import Listing, Profile, Registration
from swarmgate.mesh.router import Candidate, Feedback, Query
from swarmgate.server.api.status import AgentStatus, agent_status, agents_status
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.trust import has_scope, require_name

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway


class Agents(TypedDict):
    agents: list[AgentStatus]


class Ranking(TypedDict):
    candidates: list[Candidate]


def _check_claim(inbound: Inbound, name: str) -> None:
    if not NAME.fullmatch(name):
        raise BadCall("An agent's name is up to 100 letters, digits, '.', '_' and '-'.")
    require_name(inbound.key, name)
    inbound.node.mesh.registry.check_owner(name, inbound.key.name, is_admin=has_scope(inbound.key, "admin"))


async def register(gateway: "Gateway", inbound: Inbound, name: str) -> web.Response:
    """Register an agent, or renew it."""
    _check_claim(inbound, name)
    mesh, said = inbound.node.mesh, await inbound.json(Registration)
    await gateway.agent_links.check_url(said.url)
    known = agent.listing if (agent := mesh.registry.get(name)) and agent.listing.url == said.url else None
    if said.description or said.skills:
        learned = known.profile if known else Profile("")
        profile = Profile(said.url, said.description, said.skills, learned.version, learned.streams)
    elif known and not known.profile.card_url:
        profile = known.profile  # a renewal need not repeat the skills
    else:
        profile = await gateway.agent_links.read_card(said.url, configured=False)
    _check_claim(inbound, name)  # again, since another key may have taken the name while the card was read
    concurrency = said.concurrency or (known.concurrency if known else None)
    owner = known.owner if known else inbound.key.name
    listing = Listing(name, owner, said.url, profile, concurrency, said.context, said.draining, said.ttl_seconds)
    agent = mesh.registry.put(listing)
    await mesh.matcher.prepare(name)
    return json_response(agent_status(agent, inbound.node.clock.now()))


async def leave(gateway: "Gateway", inbound: Inbound, name: str) -> web.Response:
    """Take an agent off the mesh."""
    if inbound.node.mesh.registry.get(name) is None:
        raise BadCall(f"No agent is named {name[:100]!r}.", 404)
    _check_claim(inbound, name)
    inbound.node.mesh.registry.remove(name)
    return json_response({})


async def list_all(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """The agents on the mesh."""
    return json_response(Agents(agents=agents_status(inbound.node)))


async def route(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """Rank the agents for a task, best first. Nothing is sent to them."""
    return json_response(Ranking(candidates=await inbound.node.mesh.candidates(await inbound.json(Query))))


async def feedback(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """Say which agent was right for a task."""
    mesh, said = inbound.node.mesh, await inbound.json(Feedback)
    if mesh.registry.get(said.agent) is None:
        raise BadCall(f"No agent is named {said.agent!r}.", 404)
    require_name(inbound.key, said.agent)
    await mesh.matcher.learn(said.intent, said.agent)
    return json_response({})
