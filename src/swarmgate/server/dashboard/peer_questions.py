"""Puts a question to the other nodes, and waits a moment for their answers."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

from swarmgate.store.base import Store

ANSWER_SECONDS = 1.0
_ANSWER_TTL_SECONDS = 5


class PeerQuestions:
    """One kind of question, which this node both asks and answers.

    The store's stream keeps its last ten thousand messages, and an answer can be large. So an answer is put in a
    note that soon expires, and the message only names that note.
    """

    def __init__(self, store: Store, topic: str, answer: Callable[[bytes], bytes]) -> None:
        self._store = store
        self._topic = topic
        self._answer_topic = f"{topic}-answer"
        self._answer = answer
        self._open_questions: dict[str, asyncio.Queue[str]] = {}  # By id: the notes that hold its answers.
        store.subscribe(topic, self._on_question)
        store.subscribe(self._answer_topic, self._on_answer)

    async def ask(self, question: bytes, answers_expected: int) -> list[bytes]:
        """The answers that came in time."""
        if answers_expected <= 0 or not self._store.healthy:
            return []
        question_id = secrets.token_hex(8)
        arrivals = self._open_questions[question_id] = asyncio.Queue()
        notes: list[str] = []
        try:
            self._store.publish(self._topic, question_id, question)
            with suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    while len(notes) < answers_expected:
                        notes.append(await arrivals.get())
        finally:
            del self._open_questions[question_id]
        return list(filter(None, await self._store.get(notes))) if notes else []

    def _on_question(self, question_id: str, question: bytes, seconds_left: float) -> None:
        note = f"{self._answer_topic}:{secrets.token_hex(8)}"
        self._store.put_for_others(note, self._answer(question), _ANSWER_TTL_SECONDS)
        self._store.publish(self._answer_topic, question_id, note.encode())

    def _on_answer(self, question_id: str, note: bytes, seconds_left: float) -> None:
        if question_id in self._open_questions:
            self._open_questions[question_id].put_nowait(note.decode())
