"""Keeps the index in step with the registry and with feedback, off the event loop."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.mesh.listings import Profile
from swarmgate.semantic.embedder import CHARACTERS_MAX, DIMENSIONS, Embedder, EmbedderUnavailable
from swarmgate.store.ledger import FEEDBACK_AGENTS_MAX

if TYPE_CHECKING:
    from swarmgate.mesh.index import Index, Row, Vectors

FEEDBACK_PER_AGENT_MAX = 32
BACKLOG_MAX = 1_000
_VECTOR_BYTES = 2 * DIMENSIONS  # half precision


class Matcher:
    def __init__(self, embedder: Embedder) -> None:
        self.on_feedback: list[Callable[[str, bytes], None]] = []  # each hears an agent's vectors, whole
        self._embedder = embedder
        self._profiles: dict[str, Profile] = {}
        self._feedback: dict[str, deque[bytes]] = {}
        self._changes = 0
        self._taught: deque[str] = deque()
        # These belong to the embedder's thread.
        self._rows: dict[str, tuple[Profile, list[Row]]] = {}
        self._index: Index | None = None
        self._indexed = (-1, False)

    def describe(self, agent: str, profile: Profile | None) -> None:
        known = self._profiles.pop(agent, None)
        if known and profile and (known.description, known.skills) == (profile.description, profile.skills):
            self._profiles[agent] = known
            return
        self._changes += 1
        if profile:
            self._profiles[agent] = profile

    async def prepare(self, agent: str) -> None:
        """Embed a new agent now, so that the next route need not. It does not load the model by itself."""
        profile = self._profiles.get(agent)
        if profile and self._embedder.loaded and self._rows.get(agent, (None,))[0] is not profile:
            await self._embedder.submit(lambda: self._rows_for(agent, profile))

    async def match(self, intent: str) -> dict[str, float]:
        if not self._profiles:
            return {}
        if self._embedder.backlog >= BACKLOG_MAX:
            cause = "Too many tasks are waiting to be routed."
            raise Refusal(Reason.QUEUE_FULL, f"{cause} Retry in 2 s, or name a capability.", 2)
        return await self._embedder.submit(lambda: self._match(intent[:CHARACTERS_MAX]))

    async def learn(self, intent: str, agent: str) -> None:
        try:
            vector = await self._embedder.submit(lambda: self._embedder.embed([intent])[0].astype("<f2").tobytes())
        except EmbedderUnavailable as error:
            raise BadCall(f"Feedback needs the embedder: {error}", 503) from None
        self.restore(agent, b"".join([*self._feedback.get(agent, ()), vector]))
        for observer in self.on_feedback:
            observer(agent, b"".join(self._feedback[agent]))

    def restore(self, agent: str, vectors: bytes) -> None:
        self._feedback.pop(agent, None)
        starts = range(0, len(vectors) - _VECTOR_BYTES + 1, _VECTOR_BYTES)
        self._feedback[agent] = deque((vectors[at : at + _VECTOR_BYTES] for at in starts), FEEDBACK_PER_AGENT_MAX)
        if len(self._feedback) > FEEDBACK_AGENTS_MAX:
            del self._feedback[next(iter(self._feedback))]
        if agent not in self._taught:
            self._taught.append(agent)

    def _match(self, intent: str) -> dict[str, float]:
        vector = self._embed([intent])[0]
        if self._index is None or self._indexed != (self._changes, self._embedder.loaded):
            self._index = self._new_index()
        while self._taught:
            agent = self._taught.popleft()
            self._index.teach(agent, self._feedback.get(agent, ()))
        return self._index.match(intent, vector)

    def _new_index(self) -> "Index":
        from swarmgate.mesh.index import Index

        changes, loaded = self._changes, self._embedder.loaded  # read first: the loop may change them meanwhile
        if loaded != self._indexed[1]:  # rows that were made without the model have no vectors
            self._rows = {name: kept for name, kept in self._rows.items() if all(row.total.any() for row in kept[1])}
        profiles = self._profiles.copy()
        index = Index({name: self._rows_for(name, profile) for name, profile in profiles.items()})
        self._rows, self._indexed = {name: self._rows[name] for name in profiles}, (changes, loaded)
        self._taught.extend(self._feedback.copy())
        return index

    def _rows_for(self, agent: str, profile: Profile) -> "list[Row]":
        from swarmgate.mesh.index import rows_of

        if self._rows.get(agent, (None,))[0] is not profile:
            self._rows[agent] = profile, rows_of(profile, self._embed)
        return self._rows[agent][1]

    def _embed(self, texts: Sequence[str]) -> "Vectors":
        import numpy as np

        try:
            return self._embedder.embed(texts)
        except EmbedderUnavailable:
            return np.zeros((len(texts), DIMENSIONS), np.float32)
