"""Sends a message in the form that suits its agent, and gives the replies in the form that its caller asked for."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from multidict import CIMultiDict

from swarmgate.dialects import a2a
from swarmgate.dialects.a2a_tasks import with_history_length
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.mesh.agent import Agent
from swarmgate.mesh.agent_client import declines_to_stream
from swarmgate.mesh.agent_endings import NotA2a
from swarmgate.mesh.blocking_answer import STATUSES_OF_NO_STREAM, BlockingAnswer
from swarmgate.mesh.follow_ups import Target
from swarmgate.mesh.forwarder import Forwarder
from swarmgate.mesh.request import MeshRequest
from swarmgate.mesh.task_poller import Sight, TaskPoller
from swarmgate.mesh.task_records import TaskRecords
from swarmgate.mesh.task_replies import reply_with
from swarmgate.transport.connections import NETWORK_ERRORS

_ERROR_SECONDS = 0.25  # An agent may say that a task has failed, and only then give the error.
_LAST_LOOK_SECONDS = 2.0


class TaskSender:
    """Turns a blocking send into a stream where that is safe, so that the agent's id for the task comes early."""

    def __init__(self, forwarder: Forwarder, poller: TaskPoller, records: TaskRecords) -> None:
        self._forwarder = forwarder
        self._poller = poller
        self._records = records

    async def send(
        self, agent: Agent, request: MeshRequest, target: Target, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """The replies for the caller. Raises one of NETWORK_ERRORS."""
        if streams_instead(agent, request, target):
            events = self._forwarder.forward(agent, request, target, a2a.STREAM, headers)
            async with aclosing(events):
                answer = await self._gather(events, request, target)
            if answer is not None:
                yield answer
                return
        async with aclosing(self._forwarder.forward(agent, request, target, request.method, headers)) as replies:
            async for reply in replies:
                yield reply

    async def _gather(self, events: AsyncGenerator[Json], request: MeshRequest, target: Target) -> Json | None:
        """The one reply that stands for the events. None if the agent has begun no work, because it does not stream."""
        try:
            event: Json = await anext(events, {})
        except NotA2a as error:
            if error.status in STATUSES_OF_NO_STREAM:
                return None
            raise
        if declines_to_stream(event):
            return None
        record = target.record
        answer = BlockingAnswer(request.version)
        while "result" in event:
            answer.add(event["result"])
            if record.state == "failed":
                event = await _error_in(events)
                break
            is_bare_message = a2a.kind_and_payload(event["result"])[0] == "message" and not answer.has_task
            if is_bare_message or not record.is_active:
                break
            event = await anext(events, {})
        if "error" in event:
            return event
        kind, payload = answer.kind_and_payload()
        if kind == "task":
            if answer.may_be_incomplete:
                payload = await self._whole_task(request, target) or payload
            payload = with_history_length(payload, request.history_length)
        return reply_with(kind, payload, request.version)

    async def _whole_task(self, request: MeshRequest, target: Target) -> Json | None:
        record = target.record
        sighting = await self._poller.look(record, request.version, request.headers, _LAST_LOOK_SECONDS)
        if sighting.sight is not Sight.FOUND:
            return None
        if record.is_active:
            self._records.note_status(record, sighting.status, as_holder=True)
        if a2a.progress_of(sighting.task).state != record.state:
            return None  # The agent's store is behind its stream.
        return as_object((await self._forwarder.for_caller(record, {"result": sighting.task}))["result"])


def streams_instead(agent: Agent, request: MeshRequest, target: Target) -> bool:
    """Only a card's word counts: an agent without one may know no other request than a plain send."""
    return request.blocks and not target.is_follow_up and bool(agent.profile.card_url) and agent.profile.streams


async def _error_in(events: AsyncGenerator[Json]) -> Json:
    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(_ERROR_SECONDS):
            async for event in events:
                if "error" in event:
                    return event
    return {}
