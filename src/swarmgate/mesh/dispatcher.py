"""The way into the mesh for an A2A request: either through an agent's queue, or straight to the agent."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing

from swarmgate.core.record import CallRecord
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agent_call import AgentCall
from swarmgate.mesh.agent_client import AgentCaller
from swarmgate.mesh.delegation import Delegation
from swarmgate.mesh.follow_ups import FollowUp, FollowUps
from swarmgate.mesh.forwarder import Forwarder
from swarmgate.mesh.ownership import Ownership
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.reply_channel import ReplyChannel
from swarmgate.mesh.request import MeshRequest
from swarmgate.mesh.router import Mesh
from swarmgate.mesh.task_poller import TaskPoller
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import NETWORK_ERRORS


class Dispatcher:
    """Takes A2A requests and yields the agents' replies. It owns the coroutines of all running delegations."""

    def __init__(self, mesh: Mesh, client: AgentCaller, tracing: Tracing | None) -> None:
        scheduler = mesh.scheduler
        ownership = Ownership(scheduler.store, mesh.registry)
        self._mesh = mesh
        self._tracing = tracing
        self._clock = scheduler.clock
        self._task_tracker = scheduler.task_tracker
        self._follow_ups = FollowUps(ownership, scheduler.clock)
        self._poller = TaskPoller(client)
        self._forwarder = Forwarder(client, ownership, self._poller)
        self._coroutines: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        for coroutine in self._coroutines:
            coroutine.cancel()
        await asyncio.gather(*self._coroutines, return_exceptions=True)

    async def dispatch(self, request: MeshRequest) -> AsyncGenerator[Json]:
        """The agent's replies. Raises Refusal, BadCall or RpcError."""
        follow_up = await self._follow_ups.find(request)
        if follow_up is None:
            replies = self._delegate(request, None)
        elif await self._skips_queue(request, follow_up):
            replies = self._forward_at_once(request, follow_up.agent)
        else:
            replies = self._delegate(request, follow_up.agent)
        async with aclosing(replies):
            async for reply in replies:
                yield reply

    async def _skips_queue(self, request: MeshRequest, follow_up: FollowUp) -> bool:
        """Get, cancel, subscribe and a message to an active task skip the queue: that task may hold the only slot."""
        if not follow_up.task_id:
            return False
        if not request.sends_message:
            return True
        return await self._poller.is_active(follow_up.agent, follow_up.task_id, request.headers)

    async def _forward_at_once(self, request: MeshRequest, agent: Agent) -> AsyncGenerator[Json]:
        try:
            async with aclosing(self._forwarder.forward(agent, request, request.headers)) as replies:
                async for reply in replies:
                    yield reply
        except NETWORK_ERRORS:
            raise RpcError(a2a.BAD_AGENT_REPLY, f"{agent.name}, which has this task, does not answer.") from None

    async def _delegate(self, request: MeshRequest, required_agent: Agent | None) -> AsyncGenerator[Json]:
        call = self._new_call(request)
        replies = ReplyChannel()
        delegation = Delegation(
            request, call, required_agent, replies, self._forwarder, self._poller, self._task_tracker
        )
        coroutine = asyncio.create_task(delegation.run())
        self._coroutines.add(coroutine)
        coroutine.add_done_callback(self._coroutines.discard)
        try:
            while (reply := await replies.receive()) is not None:
                yield reply
        finally:
            replies.stop_receiving()
            # An agent goes on with a task whose caller has left, so such a task must keep its slot.
            if not delegation.holds_slot:
                coroutine.cancel()

    def _new_call(self, request: MeshRequest) -> AgentCall:
        caller = request.caller
        if not caller.task:  # The agent's own calls need a parent task from which to inherit.
            caller.task = f"mesh-{secrets.token_hex(6)}"
        record = CallRecord("agent", caller, request.query.capability or "mesh", self._clock.wall())
        request.record = record
        if self._tracing:
            self._tracing.begin(record, request.headers)
        return AgentCall(self._mesh, record, request.query, request.size_bytes)
