"""`ListTasks`. The key's index decides which tasks are on a page, and their agents are asked for the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from swarmgate.dialects.a2a_tasks import ListQuery, list_result
from swarmgate.dialects.bodies import Json, as_object, encode
from swarmgate.mesh.agents.agent_client import REPLY_BYTES_MAX
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_reader import TaskReader
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords, TaskSummary
from swarmgate.mesh.tasks.task_replies import bare_task, task_of

# A list may ask agents in two rounds, and a2a-sdk's client waits 5 s for it.
LOOK_SECONDS = 1.5
ROUND_SECONDS = 2.0
_LOOKS_AT_ONCE_MAX = 8  # At one agent, for one list.
_UNHELD_CHECKED_MAX = 100  # For one list. Those that have ended are then recorded so, and the next list goes on.
_NOT_READ = "This list could not include the task's content. GetTask has it."


class TaskList:
    """Lists one key's tasks, within a limit of time and of size."""

    def __init__(self, records: TaskRecords, reader: TaskReader) -> None:
        self._records = records
        self._reader = reader

    async def page(self, request: MeshRequest) -> Json:
        """The reply. Raises RpcError."""
        query = ListQuery.of(request.params)
        result = list_result(map(bare_task, await self._summaries(request)), query)
        stubs = {stub["id"]: stub for stub in result["tasks"]}
        records = await self._read(list(stubs))
        asks_agents = query.include_artifacts or query.history_length != 0
        contents = await self._contents(records, request, query) if asks_agents else {}
        page = dict(stubs)
        for record in records:
            task = contents.get(record.id) or query.shown(task_of(record, "1.0", _NOT_READ if asks_agents else ""))
            # The page is in the order of the recorded times, so those are the times that it shows.
            timestamp = stubs[record.id]["status"]["timestamp"]
            page[record.id] = task | {"status": as_object(task.get("status")) | {"timestamp": timestamp}}
        # An agent may have moved on from the state that was asked for.
        return {"result": result | {"tasks": list(filter(query.matches, page.values()))}}

    async def _summaries(self, request: MeshRequest) -> list[TaskSummary]:
        """Nobody keeps the state of an active task up to date unless a node holds it, so its agent is asked first."""
        summaries = {summary.id: summary for summary in await self._records.summaries(request.caller.key)}
        unheld = [summary.id for summary in summaries.values() if summary.is_active and not summary.holder]

        async def refresh(record: TaskRecord) -> None:
            if record.is_finished:
                self._records.save(record)  # The index is behind the record, because two nodes wrote at once.
            else:
                await self._reader.refresh(record, "1.0", request.headers, LOOK_SECONDS)
            summaries[record.id] = record

        await _for_each(await self._read(unheld[:_UNHELD_CHECKED_MAX]), refresh)
        return list(summaries.values())

    async def _contents(self, records: list[TaskRecord], request: MeshRequest, query: ListQuery) -> dict[str, Json]:
        """By id, the tasks that could be read in time, and that fit in one reply."""
        contents = {}
        bytes_left = REPLY_BYTES_MAX

        async def fetch(record: TaskRecord) -> None:
            nonlocal bytes_left
            polled = await self._reader.refresh(record, "1.0", request.headers, LOOK_SECONDS)
            task = query.shown(await self._reader.shown(record, polled, "1.0"))
            size_bytes = len(encode(task))
            if size_bytes <= bytes_left:
                bytes_left -= size_bytes
                contents[record.id] = task

        await _for_each(records, fetch)
        return contents

    async def _read(self, task_ids: list[str]) -> list[TaskRecord]:
        return [record for record in await self._records.read(task_ids) if record]


async def _for_each(records: list[TaskRecord], ask: Callable[[TaskRecord], Awaitable[None]]) -> None:
    """For as many as a round has time for. Each agent has its own turns, so a dead one holds up no other's tasks."""
    turns: dict[str | None, asyncio.Semaphore] = {}

    async def in_turn(record: TaskRecord) -> None:
        url = record.listing.url if record.listing else None
        async with turns.setdefault(url, asyncio.Semaphore(_LOOKS_AT_ONCE_MAX)):
            await ask(record)

    with suppress(TimeoutError):
        async with asyncio.timeout(ROUND_SECONDS):
            await asyncio.gather(*map(in_turn, records))
