"""The way into the mesh for an A2A request: through an agent's queue, straight to the agent, or to the records."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from swarmgate.core.record import CallRecord
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import AgentCaller
from swarmgate.mesh.agents.stream_trust import StreamTrust
from swarmgate.mesh.routing.agent_call import AgentCall
from swarmgate.mesh.routing.router import Mesh
from swarmgate.mesh.tasks.cancellations import AgentKnows, Cancellations
from swarmgate.mesh.tasks.delegation import CANCEL_GRACE_SECONDS, Delegation, Services
from swarmgate.mesh.tasks.follow_ups import FollowUps, Target
from swarmgate.mesh.tasks.forwarder import Forwarder
from swarmgate.mesh.tasks.late_answers import LateAnswers
from swarmgate.mesh.tasks.ownership import Ownership
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.reused_ids import ReusedIds
from swarmgate.mesh.tasks.subscriptions import Subscriptions
from swarmgate.mesh.tasks.task_list import TaskList
from swarmgate.mesh.tasks.task_poller import TaskPoller
from swarmgate.mesh.tasks.task_reader import TaskReader, silence_of
from swarmgate.mesh.tasks.task_records import TaskRecords
from swarmgate.mesh.tasks.task_sender import TaskSender
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import NETWORK_ERRORS

# A caller that does not block is given its task's id after this long in the queue. a2a-sdk's client waits 5 s.
ANNOUNCE_SECONDS = 1.0


class Dispatcher:
    """Takes A2A requests and yields the agents' replies. It owns the coroutines of all running delegations."""

    def __init__(self, mesh: Mesh, client: AgentCaller, tracing: Tracing | None) -> None:
        store = mesh.scheduler.store
        self._mesh = mesh
        self._tracing = tracing
        self._clock = mesh.scheduler.clock
        self._records = TaskRecords(store, self._clock)
        ownership = Ownership(store)
        answers = LateAnswers(self._clock)
        poller = TaskPoller(client, mesh.registry, self._records, ownership)
        self._follow_ups = FollowUps(self._records, ownership, poller, mesh.registry, self._clock)
        self._forwarder = Forwarder(client, self._records, ownership)
        self._reader = TaskReader(self._records, poller, self._forwarder, answers)
        self._list = TaskList(self._records, self._reader)
        self._cancellations = Cancellations(store, self._records, poller, self._reader)
        self._subscriptions = Subscriptions(self._records, poller, self._forwarder, self._reader, self._cancellations)
        reused_ids = ReusedIds(store, self._clock, self._records, ownership, poller)
        sender = TaskSender(self._forwarder, poller, self._records, StreamTrust(self._clock), reused_ids)
        self._services = Services(self._records, answers, self._follow_ups, sender, poller, self._cancellations)
        self._delegations: dict[asyncio.Task[None], Delegation] = {}

    async def close(self) -> None:
        if cancelled := [coroutine for coroutine, each in self._delegations.items() if each.is_cancelled]:
            await asyncio.wait(cancelled, timeout=2 * CANCEL_GRACE_SECONDS)
        for coroutine in self._delegations:
            coroutine.cancel()
        await asyncio.gather(*self._delegations, return_exceptions=True)
        await self._cancellations.close()
        self._records.close()

    async def dispatch(self, request: MeshRequest) -> AsyncGenerator[Json]:
        """The replies for the caller. Raises Refusal, BadCall or RpcError."""
        if request.sends_message:
            target = await self._follow_ups.target_of(request)
            request.task_id = target.record.id
            # A message to an active task skips the queue, because that task may hold the agent's only slot.
            if target.agent and target.is_active:
                replies = self._forward_at_once(request, target, target.agent)
            else:
                replies = self._delegate(request, target)
        else:
            replies = self._about_tasks(request)
        async with aclosing(replies):
            async for reply in replies:
                yield reply

    async def _about_tasks(self, request: MeshRequest) -> AsyncGenerator[Json]:
        if request.method == a2a.LIST:
            yield await self._list.page(request)
            return
        record = await self._follow_ups.task(request.caller.key, str(request.params.get("id") or ""))
        if request.method == a2a.GET:
            yield await self._reader.get(record, request)
        elif request.method == a2a.CANCEL:
            yield await self._cancellations.cancel(record, request)
        else:
            async with aclosing(self._subscriptions.events(record, request)) as events:
                async for event in events:
                    yield event

    async def _forward_at_once(self, request: MeshRequest, target: Target, agent: Agent) -> AsyncGenerator[Json]:
        replies = self._forwarder.forward(agent, request, target, request.method, request.headers)
        try:
            async with aclosing(replies):
                async for reply in replies:
                    if not target.record.is_active:
                        self._services.poller.poll_now(target.record.id)
                    yield reply
        except NETWORK_ERRORS:
            raise silence_of(target.record) from None

    async def _delegate(self, request: MeshRequest, target: Target) -> AsyncGenerator[Json]:
        delegation = Delegation(request, self._new_call(request), target, self._services)
        coroutine = asyncio.create_task(delegation.run())
        self._delegations[coroutine] = delegation
        coroutine.add_done_callback(self._delegations.pop)
        has_all = False
        try:
            # A caller that cancels by hanging up needs no early id, and would lose the headers that name its agent.
            may_announce = not (request.blocks or target.is_follow_up or request.cancels_on_hang_up)
            reply = await (
                self._first_reply_or_announcement(delegation) if may_announce else delegation.replies.receive()
            )
            while reply is not None:
                has_all = request.method == a2a.SEND
                yield reply
                if has_all and delegation.task.is_announced:
                    break
                reply = await delegation.replies.receive()
            has_all = True
        finally:
            delegation.replies.stop_receiving()
            if request.cancels_on_hang_up and not has_all and target.record.is_active:
                delegation.cancel(AgentKnows.NOTHING)
            # An agent goes on with a task whose caller has left, so such a task must keep its slot.
            elif not (delegation.holds_slot or delegation.task.is_announced):
                delegation.task.note_end("canceled", "Its caller left while it waited.")
                coroutine.cancel()
            elif not (has_all or request.returns_at_once):
                delegation.note_caller_left()

    async def _first_reply_or_announcement(self, delegation: Delegation) -> Json | None:
        """A task that is already with its agent is not announced, since the agent's own reply says more."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(ANNOUNCE_SECONDS):
                    return await delegation.replies.receive()
            if delegation.is_waiting:
                return delegation.task.announce()

    def _new_call(self, request: MeshRequest) -> AgentCall:
        caller = request.caller
        if not caller.task:  # The agent's own calls need a parent task from which to inherit.
            caller.task = f"mesh-{secrets.token_hex(6)}"
        record = CallRecord("agent", caller, request.query.capability or "mesh", self._clock.wall())
        request.record = record
        if self._tracing:
            self._tracing.begin(record, request.headers)
        return AgentCall(self._mesh, record, request.query, request.size_bytes)
