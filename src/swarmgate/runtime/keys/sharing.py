"""Finds out whether all the nodes have one ledger, without which a new key would work on only some of them.

Equal addresses prove nothing, since two machines may each have a `data_dir` of that name. Nor would an id that is kept
in the ledger, since a copy has the same one. So a node writes a new random word, the probe, in its ledger, and asks the
others over the store whether they find it in theirs. Every node that the store counts has to answer.
"""

import asyncio
import secrets
import socket
from contextlib import suppress
from typing import Literal

import msgspec

from swarmgate.core.clock import Clock
from swarmgate.store.base import Store
from swarmgate.store.ledger import keys as ledger_keys
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.session import LedgerSession

ANSWER_SECONDS = 8.0  # A node that has died is counted for up to 7 s, and should not cause a refusal.
RECOUNT_SECONDS = 1.25  # By then the store's count includes a node that has just started.
_ASK_AGAIN_SECONDS = 1.0
_WATCH_SECONDS = 0.25
_STARTED, _QUESTION, _ANSWER = "keys-started", "keys-question", "keys-answer"
_REMEDY = "Give every node the same `ledger.url`, or on one machine the same `data_dir`."
_NEVER_ASKED = "The store is away, so this node cannot ask the others whether they share its ledger. Try again later."


class _Answer(msgspec.Struct):
    """What one node found. `place` names its machine and its ledger."""

    node: str
    finding: Literal["found", "missing", "unreadable", "takes no keys"]
    place: str = ""


def answer_as_taking_no_keys(store: Store) -> None:
    """For a node without a server, which the store counts like any other. Its silence would stop keys being made."""
    answer = msgspec.json.encode(_Answer(secrets.token_hex(6), "takes no keys"))
    store.subscribe(_QUESTION, lambda probe, *_: store.publish(_ANSWER, probe, answer))


class SharingCheck:
    """Asks the other nodes whether they have this node's ledger, and answers when they ask."""

    def __init__(self, store: Store, clock: Clock, reader: LedgerSession, writer: LedgerSession) -> None:
        self._store = store
        self._clock = clock
        self._reader = reader
        self._writer = writer
        self._node = secrets.token_hex(6)
        self._last_obstacle: str | None = _NEVER_ASKED
        self._last_start_at = -RECOUNT_SECONDS  # of another node
        self._answers: dict[str, asyncio.Queue[_Answer]] = {}  # by the probes that are being asked about
        self._questions: asyncio.Queue[str] = asyncio.Queue(maxsize=1_000)
        store.subscribe(_STARTED, self._on_start)
        store.subscribe(_QUESTION, self._on_question)
        store.subscribe(_ANSWER, self._on_answer)

    async def obstacle(self) -> str | None:
        """Why no key may be made, or None. While the store is away, what was last found holds. Raises LedgerError."""
        await asyncio.sleep(max(0, self._last_start_at + RECOUNT_SECONDS - self._clock.now()))
        if self._store.healthy:
            obstacle = await self._ask() if self._store.nodes > 1 else None
            if self._store.healthy:
                self._last_obstacle = obstacle
                return obstacle
        return self._last_obstacle

    async def watch(self) -> None:
        """Asks whenever the nodes change, so that there is a finding to go by if the store goes away."""
        asked_about = None
        while True:
            nodes = (self._store.nodes, self._last_start_at, self._store.healthy)
            if nodes != asked_about:
                with suppress(LedgerError):  # The next round tries again.
                    await self.obstacle()
                    asked_about = nodes
            await asyncio.sleep(_WATCH_SECONDS)

    async def keep_answering(self) -> None:
        self._store.publish(_STARTED, self._node, b"")
        while True:
            probe = await self._questions.get()
            answer = _Answer(self._node, "unreadable", f"{socket.gethostname()}, with {self._reader.address}")
            with suppress(LedgerError):
                answer.finding = "found" if await self._reader.run(ledger_keys.has_probe, probe) else "missing"
            self._store.publish(_ANSWER, probe, msgspec.json.encode(answer))

    async def _ask(self) -> str | None:
        probe = secrets.token_hex(16)
        await self._writer.run(ledger_keys.add_probe, probe, self._clock.wall())
        self._answers[probe] = asyncio.Queue()
        try:
            return await self._collect_answers(probe)
        finally:
            del self._answers[probe]

    async def _collect_answers(self, probe: str) -> str | None:
        answered: set[str] = set()
        gives_up_at = self._clock.now() + ANSWER_SECONDS
        self._store.publish(_QUESTION, probe, b"")
        while (silent := self._store.nodes - 1 - len(answered)) > 0:
            if self._clock.now() > gives_up_at or not self._store.healthy:
                return (
                    f"{silent} of the {self._store.nodes} nodes did not say whether they share this node's ledger. "
                    f"A node of an earlier release cannot, and would not take the key: upgrade or stop it. {_REMEDY}"
                )
            try:
                async with asyncio.timeout(_ASK_AGAIN_SECONDS):
                    answer = await self._answers[probe].get()
            except TimeoutError:
                self._store.publish(_QUESTION, probe, b"")  # A node that was still starting did not hear it.
                continue
            if answer.finding == "missing":
                return (
                    f"The nodes share no ledger, so a key would work on only some of them. This one has "
                    f"{self._writer.address}, and what it writes there is not seen on {answer.place}. {_REMEDY}"
                )
            if answer.finding == "unreadable":
                return f"The node on {answer.place}, cannot read its ledger, and so would not take the key."
            answered.add(answer.node)
        return None

    def _on_start(self, node: str, value: bytes, seconds: float) -> None:
        self._last_start_at = self._clock.now()

    def _on_question(self, probe: str, value: bytes, seconds: float) -> None:
        with suppress(asyncio.QueueFull):  # It will be asked again.
            self._questions.put_nowait(probe)

    def _on_answer(self, probe: str, value: bytes, seconds: float) -> None:
        if probe in self._answers:
            self._answers[probe].put_nowait(msgspec.json.decode(value, type=_Answer))
