"""Sends a message in the form that suits its agent, and gives the replies in the form that its caller asked for."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from multidict import CIMultiDict

from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.a2a_tasks import with_history_length
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.dialects.framing import EVENT_BYTES_MAX
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import SILENCE_SECONDS, UNREACHED, declines_to_stream
from swarmgate.mesh.agents.agent_endings import NotA2a
from swarmgate.mesh.agents.stream_trust import StreamTrust
from swarmgate.mesh.tasks.blocking_answer import STATUSES_OF_NO_STREAM, BlockingAnswer
from swarmgate.mesh.tasks.follow_ups import Target
from swarmgate.mesh.tasks.forwarder import Forwarder
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.reused_ids import ReusedIds
from swarmgate.mesh.tasks.task_poller import REQUEST_SECONDS, PollOutcome, TaskPoller
from swarmgate.mesh.tasks.task_reader import silence_of
from swarmgate.mesh.tasks.task_records import TaskRecords
from swarmgate.mesh.tasks.task_replies import reply_with
from swarmgate.transport.connections import NETWORK_ERRORS

_ERROR_SECONDS = 0.25  # An agent may say that a task has failed, and only then give the error.
_LAST_LOOK_SECONDS = 2.0
# An agent's first event repeats the caller's message, so a large one could take that event past its limit.
_STREAMED_REQUEST_BYTES_MAX = EVENT_BYTES_MAX // 2


class TaskSender:
    """Turns a blocking send into a stream where that is safe, so that the agent's id for the task comes early."""

    def __init__(
        self, forwarder: Forwarder, poller: TaskPoller, records: TaskRecords, trust: StreamTrust, ids: ReusedIds
    ) -> None:
        self._forwarder = forwarder
        self._poller = poller
        self._records = records
        self._trust = trust
        self._ids = ids

    async def send(
        self, agent: Agent, request: MeshRequest, target: Target, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """The replies for the caller. Raises RpcError, or one of NETWORK_ERRORS."""

        def replies_to(method: str) -> aclosing[AsyncGenerator[Json]]:
            target.is_named_early = method == a2a.STREAM or not request.blocks
            replies = self._forwarder.forward(agent, request, target, method, headers)
            return aclosing(self._ids.guarded(replies, agent, target, request.headers))

        is_small = request.size_bytes <= _STREAMED_REQUEST_BYTES_MAX
        try:
            if request.blocks and is_small and not target.is_follow_up and self._trust.may_stream(agent):
                async with replies_to(a2a.STREAM) as events:
                    first = await self._first_event(events, agent)
                    answer = await self._gather(first, events, agent, request, target) if first is not None else None
                if answer:
                    yield answer
                    return
            async with replies_to(request.method) as replies:
                async for reply in replies:
                    if request.method == a2a.STREAM and target.record.state == "completed":
                        self._trust.note_worked(agent)
                    yield reply
        except UNREACHED:
            self._trust.forget(agent)  # It may come back as another program.
            raise

    async def _first_event(self, events: AsyncGenerator[Json], agent: Agent) -> Json | None:
        """None if the agent has turned the stream away, and begun no work."""
        try:
            with self._trust.awaiting_first_event(agent):
                event: Json = await anext(events, {})
        except NETWORK_ERRORS as error:
            self._trust.note_failed(agent)
            if isinstance(error, NotA2a) and error.status in STATUSES_OF_NO_STREAM:
                return None
            raise
        if "error" not in event:
            return event
        self._trust.note_failed(agent)
        # Any other error may come from the agent's own work, even one that blames the request.
        is_unread = event["error"].get("code") == jsonrpc.INVALID_REQUEST and not self._trust.is_proven(agent)
        return None if is_unread or declines_to_stream(event) else event

    async def _gather(
        self, event: Json, events: AsyncGenerator[Json], agent: Agent, request: MeshRequest, target: Target
    ) -> Json:
        """The one reply that stands for `event` and those after it."""
        record = target.record
        answer = BlockingAnswer(request.version)
        breakage: Exception | None = None
        while "result" in event:
            answer.add(event["result"])
            is_bare_message = a2a.kind_and_payload(event["result"])[0] == "message" and not answer.has_task
            if is_bare_message or not record.is_active:
                self._trust.note_worked(agent)
                error = await _error_in(events) if record.state == "failed" else None
                return error or await self._reply_from(answer, request, target)
            try:
                event = await anext(events, {})
            except NETWORK_ERRORS as broken:
                event, breakage = {}, broken
        self._trust.note_failed(agent)
        if "error" in event:
            return event
        if finished := await self._polled_to_its_end(request, target):
            return finished
        if breakage:
            raise breakage
        return await self._reply_from(answer, request, target)

    async def _reply_from(self, answer: BlockingAnswer, request: MeshRequest, target: Target) -> Json:
        kind, payload = answer.kind_and_payload()
        if kind == "task":
            if answer.may_be_incomplete:
                payload = await self._whole_task(request, target) or payload
            payload = with_history_length(payload, request.history_length)
        return reply_with(kind, payload, request.version)

    async def _polled_to_its_end(self, request: MeshRequest, target: Target) -> Json | None:
        """For a stream that ended before its task. None if the agent does not show the task. Raises RpcError."""
        record = target.record
        if record.agents_id:
            await self._poller.wait_until_stopped(record, request.headers, SILENCE_SECONDS)
        if record.is_active:
            return None
        task = await self._whole_task(request, target, REQUEST_SECONDS)
        if task is None:
            raise silence_of(record)
        return reply_with("task", with_history_length(task, request.history_length), request.version)

    async def _whole_task(
        self, request: MeshRequest, target: Target, seconds: float = _LAST_LOOK_SECONDS
    ) -> Json | None:
        record = target.record
        polled = await self._poller.look(record, request.version, request.headers, seconds)
        if polled.outcome is not PollOutcome.FOUND:
            return None
        if record.is_active:
            self._records.note_status(record, polled.status, as_holder=True)
        if a2a.progress_of(polled.task).state != record.state:
            return None  # The agent's store is behind its stream.
        return as_object((await self._forwarder.for_caller(record, {"result": polled.task}))["result"])


async def _error_in(events: AsyncGenerator[Json]) -> Json:
    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(_ERROR_SECONDS):
            async for event in events:
                if "error" in event:
                    return event
    return {}
