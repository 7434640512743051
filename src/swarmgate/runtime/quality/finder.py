"""Finds the calls that a score is for: among this node's latest, in its ledger, and on the other nodes.

Most calls are never scored, so nothing about them goes to the shared store. The nodes are asked when a score comes.
"""

import asyncio
import logging
import math
import secrets
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec import Struct

from swarmgate.core.clock import Clock
from swarmgate.core.quality.outcomes import FoundCalls, ScoreRequest, work_of
from swarmgate.core.record import CallRecord
from swarmgate.store.base import Store
from swarmgate.store.ledger.connection import LedgerError

ENDED_CALLS_MAX = 5_000  # The ledger is half a second behind. These cover that time, and spare it most questions.
ANSWER_SECONDS = 3.0
LEDGER_SECONDS = 15.0  # While the ledger is away, each search takes seconds to fail, and the others queue behind it.
SEARCHES_FOR_OTHERS_MAX = 1_000
RESTART_SECONDS = 120.0  # For this long, a node that has stopped or fallen silent may yet come back with its ledger.
_NEWCOMER_SECONDS = 0.25
_LEDGER_THREADS = 2
_QUESTIONS = "score-question"
_ANSWERS = "score-answer"
_LEAVING = "score-leaving"

# From a key's name and its request to what the ledger holds. It blocks, and raises LedgerError.
LedgerSearch = Callable[[str, ScoreRequest], FoundCalls]

log = logging.getLogger(__name__)


class Search(NamedTuple):
    """What was found, and whether every ledger and node could be asked."""

    found: FoundCalls
    is_complete: bool


class _Question(Struct, array_like=True):
    key: str
    request: ScoreRequest


@dataclass
class _OpenQuestion:
    """What this node and the others have found so far."""

    searches: list[Search]
    answers_left: int
    answered: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def any_call(self) -> bool:
        return any(search.found.any_call for search in self.searches)

    def add(self, answer: Search) -> None:
        self.searches.append(answer)
        self.answers_left -= 1
        self.answered.set()

    async def wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self.answered.clear()
                    await self.answered.wait()


class CallFinder:
    """It knows a call from its start, because a caller may score a stream before we have seen it end."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.search_ledger: LedgerSearch | None = None
        self._store = store
        self._now = clock.now
        self._node_is_away_until = -math.inf
        self._open: dict[str, CallRecord] = {}  # By id.
        self._ended: OrderedDict[str, CallRecord] = OrderedDict()
        self._questions: dict[str, _OpenQuestion] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._is_closed = False
        self._ledger_is_failing = False
        # Not the loop's own threads, where a backlog of scores would hold up the lookup of providers' addresses.
        self._threads = ThreadPoolExecutor(_LEDGER_THREADS, "ledger-search")
        store.subscribe(_QUESTIONS, self._on_question)
        store.subscribe(_ANSWERS, self._on_answer)
        store.subscribe(_LEAVING, self._on_node_left)

    def note_began(self, record: CallRecord) -> None:
        self._open[record.id] = record

    def note_ended(self, record: CallRecord) -> None:
        self._open.pop(record.id, None)
        self._ended[record.id] = record
        if len(self._ended) > ENDED_CALLS_MAX:
            self._ended.popitem(last=False)

    async def find(self, key: str, request: ScoreRequest) -> Search:
        """A call is on one node, and a task may be on them all."""
        here = await self._search_here(key, request)
        if not self._store.shared or (request.call and here.found.any_call):
            return here
        if not self._store.healthy:
            return here._replace(is_complete=False)
        return await self._ask_others(key, request, here)

    async def close(self) -> None:
        self._is_closed = True
        self._store.publish(_LEAVING, "", b"", RESTART_SECONDS)
        for task in self._answering:
            task.cancel()
        await asyncio.gather(*self._answering, return_exceptions=True)
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _search_here(self, key: str, request: ScoreRequest) -> Search:
        records = self._records_in_memory(key, request)
        latest = Search(FoundCalls.of(map(work_of, records)), is_complete=True)
        if self.search_ledger is None or (request.call and records):
            return latest
        try:
            async with asyncio.timeout(LEDGER_SECONDS):
                older = await asyncio.wrap_future(self._threads.submit(self.search_ledger, key, request))
        except (LedgerError, TimeoutError) as error:
            if not self._ledger_is_failing:
                log.warning("A score's calls cannot be looked up: %s", str(error) or "the ledger is too slow")
            self._ledger_is_failing = True
            return latest._replace(is_complete=False)
        self._ledger_is_failing = False
        return _together([latest, Search(older, is_complete=True)])

    def _records_in_memory(self, key: str, request: ScoreRequest) -> list[CallRecord]:
        if request.call:
            record = self._open.get(request.call) or self._ended.get(request.call)
            return [record] if record and record.caller.key == key else []
        beneath = f"{request.task}/"
        return [
            record
            for record in (*self._open.values(), *self._ended.values())
            if (record.caller.task == request.task or record.caller.task.startswith(beneath))
            and record.caller.key == key
        ]

    async def _ask_others(self, key: str, request: ScoreRequest, here: Search) -> Search:
        name = secrets.token_hex(8)
        # A node that started during an outage has counted no other, and no other has counted it.
        all_are_counted = not self._store.is_recounting
        question = self._questions[name] = _OpenQuestion([here], self._store.nodes - 1)
        self._store.publish(_QUESTIONS, name, msgspec.msgpack.encode(_Question(key, request)))

        def is_settled() -> bool:
            return question.answers_left <= 0 or (bool(request.call) and question.any_call)

        try:
            await question.wait_until(is_settled, ANSWER_SECONDS)
            # A node that has only just started may have the call, and is not counted before our next heartbeat.
            await question.wait_until(lambda: question.any_call, _NEWCOMER_SECONDS)
        finally:
            del self._questions[name]
        search = _together(question.searches)
        node_is_away_until = max(self._node_is_away_until, self._store.node_lost_at + RESTART_SECONDS)
        all_have_answered = all_are_counted and question.answers_left <= 0 and self._now() > node_is_away_until
        return search._replace(is_complete=search.is_complete and all_have_answered)

    def _on_node_left(self, name: str, value: bytes, seconds_left: float) -> None:
        self._node_is_away_until = self._now() + seconds_left

    def _on_question(self, name: str, value: bytes, seconds_left: float) -> None:
        if len(self._answering) < SEARCHES_FOR_OTHERS_MAX and not self._is_closed:
            task = asyncio.create_task(self._answer(name, msgspec.msgpack.decode(value, type=_Question)))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _answer(self, name: str, question: _Question) -> None:
        search = await self._search_here(question.key, question.request)
        self._store.publish(_ANSWERS, name, msgspec.msgpack.encode(search))

    def _on_answer(self, name: str, value: bytes, seconds_left: float) -> None:
        if question := self._questions.get(name):
            question.add(msgspec.msgpack.decode(value, type=Search))


def _together(searches: list[Search]) -> Search:
    any_call = any(search.found.any_call for search in searches)
    works = [work for search in searches for work in search.found.works]
    return Search(FoundCalls(any_call, FoundCalls.of(works).works), all(search.is_complete for search in searches))
