"""A worker's jobs as A2A tasks: the state of each, the events that tell of it, and the finished ones that are kept."""

import asyncio
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from itertools import groupby

from swarmgate.client.errors import Cancelled
from swarmgate.client.parts import REPLY_METADATA, to_parts
from swarmgate.client.workers.results import ResultMeter
from swarmgate.dialects import a2a
from swarmgate.dialects.a2a_tasks import timestamp, with_history_length
from swarmgate.dialects.bodies import Json, encode

WORKING = "TASK_STATE_WORKING"
COMPLETED = "TASK_STATE_COMPLETED"
FAILED = "TASK_STATE_FAILED"
CANCELED = "TASK_STATE_CANCELED"

RUNS_KEPT = 1_000
RUNS_KEPT_BYTES = 128_000_000
RUN_KEPT_SECONDS = 86_400
HISTORY_BYTES_MAX = 100_000  # A larger message is left out of the history, or every reply would carry its files back.
STATUS_LENGTH_MAX = 8_000
BACKLOG_EVENTS_MAX = 1_000  # A subscriber that is this far behind misses reports of progress, but no chunk.
_ARTIFACT = {"artifactId": "answer", "metadata": REPLY_METADATA}
_EMPTY_CHUNK = [{"text": ""}]


@dataclass(eq=False)
class _Subscriber:
    """The events that one stream has yet to send."""

    events: list[Json] = field(default_factory=list)
    has_events: asyncio.Event = field(default_factory=asyncio.Event)


class JobRun:
    """One job, running or finished. A2A calls it a task, and its caller may ask about it by its id.

    A plain function reports and adds to its run from its own thread, so a lock guards the state.
    """

    def __init__(self, message: Json) -> None:
        self.id = uuid.uuid4().hex
        self.context_id = str(message.get("contextId") or uuid.uuid4().hex)
        self._ids = {"taskId": self.id, "contextId": self.context_id}
        message_bytes = len(encode(message))
        self._history = [message | self._ids] if message_bytes <= HISTORY_BYTES_MAX else []
        self._request_bytes = message_bytes if self._history else len(self.context_id)
        self._status = self._new_status(WORKING, "")
        self._parts: list[Json] = []
        self._meter = ResultMeter()
        self._subscribers: set[_Subscriber] = set()
        self._finished = asyncio.Event()
        self._lock = threading.RLock()
        self._loop = asyncio.get_running_loop()

    @property
    def is_finished(self) -> bool:
        return self._finished.is_set()

    @property
    def size_bytes(self) -> int:
        return self._request_bytes + self._meter.size_bytes + len(encode(self._status))

    def report_progress(self, text: str) -> None:
        """From any thread. Raises Cancelled."""
        with self._lock:
            self._raise_if_cancelled()
            if not self.is_finished:
                self._status = self._new_status(WORKING, text)
                self._publish({"statusUpdate": self._ids | {"status": self._status}}, may_be_missed=True)

    def add(self, piece: object, *, is_last: bool = False) -> None:
        """Add a piece of the result, from any thread. Raises Cancelled, or SwarmgateError if it cannot be sent."""
        self._raise_if_cancelled()
        chunks = self._meter.chunks_of(piece)
        if chunks == [_EMPTY_CHUNK] and not is_last:
            return
        with self._lock:
            self._raise_if_cancelled()  # The job may have been cancelled while its piece was encoded.
            for parts in chunks:
                update: Json = self._ids | {"artifact": _ARTIFACT | {"parts": parts}}
                if self._parts:
                    update["append"] = True
                if is_last and parts is chunks[-1]:
                    update["lastChunk"] = True
                if parts != _EMPTY_CHUNK or not self._parts:
                    self._parts += parts
                self._publish({"artifactUpdate": update})

    def finish(self, state: str, explanation: str = "") -> None:
        """On the run's loop. The first ending is the one that counts."""
        with self._lock:
            if not self.is_finished:
                self._status = self._new_status(state, explanation)
                self._parts = _with_texts_joined(self._parts)
                self._finished.set()
                self._publish({"statusUpdate": self._ids | {"status": self._status}})

    async def wait_until_finished(self) -> None:
        await self._finished.wait()

    def as_task(self) -> Json:
        with self._lock:
            task: Json = {"id": self.id, "contextId": self.context_id, "status": self._status}
            if self._parts:
                task["artifacts"] = [_ARTIFACT | {"parts": _with_texts_joined(self._parts)}]
        if self._history:
            task["history"] = self._history
        return task

    async def events(self, history_length: int | None = None) -> AsyncGenerator[Json]:
        """The task as it stands, and then each change until it has finished."""
        subscriber = _Subscriber()
        with self._lock:
            task = with_history_length(self.as_task(), history_length)
            was_finished = self.is_finished
            self._subscribers.add(subscriber)
        try:
            yield {"task": task}
            while not was_finished:
                await subscriber.has_events.wait()
                subscriber.has_events.clear()
                with self._lock:
                    events = subscriber.events
                    subscriber.events = []
                    was_finished = self.is_finished
                for event in events:
                    yield event
        finally:
            with self._lock:
                self._subscribers.remove(subscriber)

    def _publish(self, event: Json, *, may_be_missed: bool = False) -> None:
        for subscriber in self._subscribers:
            if not subscriber.events:
                self._loop.call_soon_threadsafe(subscriber.has_events.set)
            if not may_be_missed or len(subscriber.events) < BACKLOG_EVENTS_MAX:
                subscriber.events.append(event)

    def _raise_if_cancelled(self) -> None:
        if self._status["state"] == CANCELED:
            raise Cancelled("The job was cancelled.")

    def _new_status(self, state: str, text: str) -> Json:
        status: Json = {"state": state, "timestamp": timestamp(time.time())}
        if text:
            parts = to_parts(text[:STATUS_LENGTH_MAX])
            status["message"] = a2a.new_message("", "ROLE_AGENT") | self._ids | {"parts": parts}
        return status


class Runs:
    """The runs that callers may ask about: all that are unfinished, and as many finished ones as the limits allow."""

    def __init__(self) -> None:
        self._unfinished: dict[str, JobRun] = {}
        self._finished: OrderedDict[str, _KeptRun] = OrderedDict()  # the oldest first
        self._finished_bytes = 0

    def add(self, run: JobRun) -> None:
        self._unfinished[run.id] = run

    def keep(self, run: JobRun) -> None:
        """The run has finished, and from now on may have to make room for others."""
        kept = _KeptRun(self._unfinished.pop(run.id), run.size_bytes, time.monotonic() + RUN_KEPT_SECONDS)
        self._finished[run.id] = kept
        self._finished_bytes += kept.size_bytes
        self._forget_the_oldest()

    def get(self, run_id: str) -> JobRun | None:
        self._forget_the_oldest()
        kept = self._finished.get(run_id)
        return kept.run if kept else self._unfinished.get(run_id)

    def all(self) -> list[JobRun]:
        self._forget_the_oldest()
        return [*self._unfinished.values(), *(kept.run for kept in self._finished.values())]

    def _forget_the_oldest(self) -> None:
        while self._finished:
            oldest = next(iter(self._finished.values()))
            has_room = len(self._finished) <= RUNS_KEPT and self._finished_bytes <= RUNS_KEPT_BYTES
            if has_room and oldest.expires_at > time.monotonic():
                return
            del self._finished[oldest.run.id]
            self._finished_bytes -= oldest.size_bytes


@dataclass(frozen=True)
class _KeptRun:
    run: JobRun
    size_bytes: int
    expires_at: float


def _with_texts_joined(parts: list[Json]) -> list[Json]:
    """A generator may yield a word at a time. Whoever asks for the task gets them as one part."""
    joined: list[Json] = []
    for is_text, group in groupby(parts, key=lambda part: "text" in part):
        neighbours = list(group)
        joined += [{"text": "".join(part["text"] for part in neighbours)}] if is_text else neighbours
    return joined
