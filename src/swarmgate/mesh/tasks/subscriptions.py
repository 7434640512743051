"""`SubscribeToTask`: the agent's own stream where there is one, and otherwise events made from polls."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, objects_in
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.tasks.cancellations import Cancellations
from swarmgate.mesh.tasks.forwarder import Forwarder
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_poller import PollOutcome, PollResult, TaskPoller, is_another_task
from swarmgate.mesh.tasks.task_reader import TaskReader, silence_of
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords
from swarmgate.mesh.tasks.task_replies import as_updates, reply_with
from swarmgate.transport.connections import NETWORK_ERRORS

POLL_SECONDS = 0.25
_LAST_EVENT_SECONDS = 0.5  # After a cancellation, the agent has this long to end its stream itself.


class Subscriptions:
    """Streams a task to a caller other than the one that is sending it."""

    def __init__(
        self,
        records: TaskRecords,
        poller: TaskPoller,
        forwarder: Forwarder,
        reader: TaskReader,
        cancellations: Cancellations,
    ) -> None:
        self._records = records
        self._poller = poller
        self._forwarder = forwarder
        self._reader = reader
        self._cancellations = cancellations

    async def events(self, record: TaskRecord, request: MeshRequest) -> AsyncGenerator[Json]:
        """The task, and then its updates until it stops. Raises RpcError."""
        version = request.version
        polled = PollResult(PollOutcome.UNKNOWN)
        if not record.is_settled:
            polled = await self._reader.refresh(record, version, request.headers)
        if record.is_finished:
            raise RpcError(a2a.UNSUPPORTED, f"The task is {record.state}, so there is nothing to subscribe to.")
        if polled.outcome is PollOutcome.SILENT and not record.is_active:
            raise silence_of(record)
        told = await self._reader.shown(record, polled, version)
        yield reply_with("task", told, version)
        has_tried_stream = False
        while True:
            if polled.outcome is PollOutcome.FOUND and not record.is_finished and not has_tried_stream:
                has_tried_stream = True
                has_stopped = False
                async with aclosing(self._agents_events(record, request, told)) as events:
                    async for event in events:
                        has_stopped = a2a.progress_of(event["result"]).state not in (None, *a2a.ACTIVE_STATES)
                        yield event
                if has_stopped:
                    return
            elif record.is_active:
                await asyncio.sleep(POLL_SECONDS)
            else:
                return
            record = (await self._records.read([record.id]))[0] or record
            polled = await self._reader.refresh(record, version, request.headers)
            task = await self._reader.shown(record, polled, version)
            for event in _news(told, task, version):
                yield event
            told = task

    async def _agents_events(self, record: TaskRecord, request: MeshRequest, told: Json) -> AsyncGenerator[Json]:
        """It ends early if the agent does not stream, if its stream breaks, or if it hangs on a cancelled task."""
        params = request.params | {"id": record.agents_id}
        replies = self._poller.call(record, request.version, a2a.SUBSCRIBE, params, request.headers)
        async with aclosing(replies):
            with suppress(*NETWORK_ERRORS):
                while not record.is_finished and "result" in (reply := await self._next(record, replies)):
                    kind, payload = a2a.kind_and_payload(reply["result"])
                    if kind == "task" and is_another_task(record, payload):
                        return
                    self._records.note_status(record, as_object(payload.get("status")), as_holder=False)
                    if not record.is_active:
                        self._poller.poll_now(record.id)
                    event = await self._forwarder.for_caller(record, reply)
                    task = a2a.kind_and_payload(event["result"])[1]
                    for each in _news(told, task, request.version) if kind == "task" else [event]:
                        yield each

    async def _next(self, record: TaskRecord, replies: AsyncGenerator[Json]) -> Json:
        """Raises one of NETWORK_ERRORS."""
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(None) as limit:

            def end_soon(_: object) -> None:
                if limit.when() is None:
                    limit.reschedule(loop.time() + _LAST_EVENT_SECONDS)

            with self._cancellations.watching(record.id, end_soon):
                return await anext(replies, {})


def _news(told: Json, task: Json, version: a2a.Version) -> list[Json]:
    """The events by which a caller that knows `told` comes to know `task`."""
    known = objects_in(told.get("artifacts"))
    artifacts = [artifact for artifact in objects_in(task.get("artifacts")) if artifact not in known]
    if not artifacts and task.get("status") == told.get("status"):
        return []
    return as_updates({"contextId": ""} | task | {"artifacts": artifacts}, version)
