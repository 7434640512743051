"""Answers that came after their caller had been told to ask again later."""

from collections import OrderedDict
from typing import NamedTuple

import msgspec

from swarmgate.core.clock import Clock
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, encode

KEPT_SECONDS = 600.0
BYTES_MAX = 64_000_000


class _Answer(NamedTuple):
    version: a2a.Version
    task: bytes
    expires_at: float


class LateAnswers:
    """An agent that keeps no tasks, or answers with a bare message, cannot be asked again. So its answer waits here.

    This is the node's own memory, since no answer is ever written to the store.
    """

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._answers: OrderedDict[str, _Answer] = OrderedDict()  # By task id, the oldest first.
        self._bytes = 0

    def keep(self, task: Json, version: a2a.Version) -> None:
        self._drop(task["id"])
        answer = _Answer(version, encode(task), self._now() + KEPT_SECONDS)
        self._answers[task["id"]] = answer
        self._bytes += len(answer.task)
        self._drop_oldest()

    def get(self, task_id: str, version: a2a.Version) -> Json | None:
        self._drop_oldest()
        answer = self._answers.get(task_id)
        if answer is None:
            return None
        task: Json = msgspec.json.decode(answer.task)
        return task if version == answer.version else a2a.translate_result(version, a2a.GET, task)

    def _drop_oldest(self) -> None:
        while self._answers:
            task_id, oldest = next(iter(self._answers.items()))
            if self._bytes <= BYTES_MAX and oldest.expires_at > self._now():
                return
            self._drop(task_id)

    def _drop(self, task_id: str) -> None:
        if answer := self._answers.pop(task_id, None):
            self._bytes -= len(answer.task)
