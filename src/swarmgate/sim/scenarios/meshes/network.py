"""The simulated agents as the mesh meets them: in A2A 1.0, and with the errors of a network."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

import aiohttp
from multidict import CIMultiDict

from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_endings import NotA2a
from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.sim.scenarios.meshes.agent import SimulatedAgent, Work
from swarmgate.sim.scenarios.meshes.world import Fault

SKILL = "work"
DELAY_SECONDS = 0.01
_LOOK_AGAIN_SECONDS = 0.5


class Network:
    """Takes the place of the mesh's HTTP client."""

    def __init__(self, agents: Sequence[SimulatedAgent]) -> None:
        self._agents = agents

    async def read_card(self, url: str, *, configured: bool, card_url: str = "") -> Profile:
        await asyncio.sleep(DELAY_SECONDS)
        agent = self._listening_at(url)
        if agent is None or agent.fault in (Fault.FROZEN, Fault.BAD_GATEWAY):
            raise BadCall("The agent's card could not be fetched.")
        return profile_of(agent, has_card=True)

    async def is_reachable(self, listing: Listing) -> bool:
        await asyncio.sleep(DELAY_SECONDS)
        return self._listening_at(listing.url) is not None

    async def call(
        self, agent: Agent, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        await asyncio.sleep(DELAY_SECONDS)
        simulated = self._listening_at(agent.listing.url)
        if simulated is None:
            raise aiohttp.ConnectionTimeoutError
        process_ended = simulated.process_ended
        if method in (a2a.SEND, a2a.STREAM):
            work: Work | None = simulated.begin(a2a.text_of(params["message"]))
        else:
            work = simulated.works.get(params.get("id", ""))
        replies = _replies(simulated, method, params, work)
        while True:
            while simulated.fault is Fault.FROZEN:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            reply = await anext(replies, None)
            if process_ended.is_set():
                raise aiohttp.ServerDisconnectedError
            if reply is None:
                return
            yield reply

    def _listening_at(self, url: str) -> SimulatedAgent | None:
        return next((agent for agent in self._agents if agent.url == url and agent.fault is not Fault.DEAD), None)


def profile_of(agent: SimulatedAgent, *, has_card: bool) -> Profile:
    return Profile(agent.url, skills=[Skill(SKILL)], card_url=agent.url if has_card else "")


async def _replies(agent: SimulatedAgent, method: str, params: Json, work: Work | None) -> AsyncGenerator[Json]:
    if agent.fault is Fault.BAD_GATEWAY:
        raise NotA2a(502)
    if work is None:
        yield {"error": {"code": a2a.TASK_NOT_FOUND, "message": "There is no such task."}}
    elif method in (a2a.GET, a2a.CANCEL):
        if method == a2a.CANCEL:
            work.stop("canceled")
        yield {"result": _task(work)}
    elif agent.fault is Fault.ERRING:
        yield {"error": {"code": jsonrpc.INTERNAL_ERROR, "message": "The agent is broken."}}
    elif method == a2a.SEND:
        if not as_object(params.get("configuration")).get("returnImmediately"):
            await work.stopped.wait()
        yield {"result": {"task": _task(work)}}
    else:
        yield {"result": {"task": _task(work)}}
        await work.stopped.wait()
        yield {"result": {"statusUpdate": {"taskId": work.id, "contextId": work.id, "status": _task(work)["status"]}}}


def _task(work: Work) -> Json:
    return {"id": work.id, "contextId": work.id, "status": {"state": f"TASK_STATE_{work.state.upper()}"}}
