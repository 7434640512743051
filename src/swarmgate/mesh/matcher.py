"""Finds the agents whose skills fit an intent. The work runs on the embedder's thread, off the event loop."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.mesh.listings import Profile
from swarmgate.mesh.matches import Match
from swarmgate.semantic.embedder import CHARACTERS_MAX, DIMENSIONS, Embedder, EmbedderUnavailable
from swarmgate.store.ledger.tables import FEEDBACK

if TYPE_CHECKING:  # The index imports numpy, which a gateway that never matches an intent need not load.
    from swarmgate.mesh.index import Index
    from swarmgate.mesh.rows import Row, Vectors

FEEDBACK_PER_AGENT_MAX = 32
BACKLOG_MAX = 1_000
_VECTOR_BYTES = 2 * DIMENSIONS  # Feedback is kept in half precision.


class _EmbeddedProfile(NamedTuple):
    """A profile, with the rows of the index that were made from it."""

    profile: Profile
    rows: "list[Row]"


class Matcher:
    """Keeps the search index in step with the agents' profiles and with feedback.

    A change only notes that the index is out of date. The next match brings the index up to date, so that many
    agents which register at once cost one rebuild.
    """

    def __init__(self, embedder: Embedder) -> None:
        # After new feedback, each of these is called with the agent's name and all of its feedback vectors.
        self.on_feedback: list[Callable[[str, bytes], None]] = []
        self._embedder = embedder
        self._profiles: dict[str, Profile] = {}
        self._profiles_version = 0
        self._feedback: dict[str, deque[bytes]] = {}
        self._agents_with_new_feedback: deque[str] = deque()
        # Only the embedder's thread changes the attributes below.
        self._embedded: dict[str, _EmbeddedProfile] = {}
        self._index: Index | None = None
        self._indexed_version = -1
        self._indexed_with_model = False

    def set_profile(self, agent: str, profile: Profile | None) -> None:
        """Add or change what an agent can do. None removes the agent."""
        known = self._profiles.pop(agent, None)
        if known and profile and known.description == profile.description and known.skills == profile.skills:
            self._profiles[agent] = known  # Its rows stay valid for as long as the profile is the same object.
            return
        self._profiles_version += 1
        if profile:
            self._profiles[agent] = profile

    async def prepare(self, agent: str) -> None:
        """Embed a new agent's profile ahead of the next match, if the embedding model is already loaded."""
        profile = self._profiles.get(agent)
        if profile and self._embedder.loaded and not self._is_embedded(agent, profile):
            await self._embedder.submit(lambda: self._rows_for(agent, profile))

    async def match(self, intent: str) -> dict[str, Match]:
        """The names of the agents that fit, with how well each does, best first. Raises Refusal."""
        if not self._profiles:
            return {}
        if self._embedder.backlog >= BACKLOG_MAX:
            cause = "Too many tasks are waiting to be routed."
            raise Refusal(Reason.QUEUE_FULL, f"{cause} Retry in 2 s, or name a capability.", 2)
        return await self._embedder.submit(lambda: self._match(intent[:CHARACTERS_MAX]))

    async def learn(self, intent: str, agent: str) -> None:
        """Take the feedback that `agent` was right for `intent`. Only the intent's vector is kept, not its text."""
        try:
            vector = await self._embedder.submit(lambda: self._embedder.embed([intent])[0].astype("<f2").tobytes())
        except EmbedderUnavailable as error:
            raise BadCall(f"Feedback needs the embedder: {error}", 503) from None
        self.restore(agent, b"".join([*self._feedback.get(agent, ()), vector]))
        for observer in self.on_feedback:
            observer(agent, b"".join(self._feedback[agent]))

    def restore(self, agent: str, vectors: bytes) -> None:
        """Replace all of an agent's feedback, as the ledger or another node has it."""
        self._feedback.pop(agent, None)  # It is put back last, so the agent with the oldest feedback comes first.
        starts = range(0, len(vectors) - _VECTOR_BYTES + 1, _VECTOR_BYTES)
        self._feedback[agent] = deque((vectors[at : at + _VECTOR_BYTES] for at in starts), FEEDBACK_PER_AGENT_MAX)
        if len(self._feedback) > FEEDBACK.rows_max:
            del self._feedback[next(iter(self._feedback))]
        if agent not in self._agents_with_new_feedback:
            self._agents_with_new_feedback.append(agent)

    def _match(self, intent: str) -> dict[str, Match]:
        vector = self._embed([intent])[0]
        is_stale = self._indexed_version != self._profiles_version or self._indexed_with_model != self._embedder.loaded
        if self._index is None or is_stale:
            self._index = self._new_index()
        while self._agents_with_new_feedback:
            agent = self._agents_with_new_feedback.popleft()
            self._index.apply_feedback(agent, self._feedback.get(agent, ()))
        return self._index.match(intent, vector)

    def _new_index(self) -> "Index":
        from swarmgate.mesh.index import Index

        # The event loop may change the profiles while we build. Reading the version first makes such a change
        # cause another rebuild.
        version = self._profiles_version
        has_model = self._embedder.loaded
        if has_model != self._indexed_with_model:
            # Rows that were made without the model have zero vectors, and must be made again.
            self._embedded = {
                name: embedded
                for name, embedded in self._embedded.items()
                if all(row.vector_sum.any() for row in embedded.rows)
            }
        profiles = self._profiles.copy()
        index = Index({name: self._rows_for(name, profile) for name, profile in profiles.items()})
        self._embedded = {name: self._embedded[name] for name in profiles}
        self._indexed_version = version
        self._indexed_with_model = has_model
        self._agents_with_new_feedback.extend(self._feedback.copy())
        return index

    def _is_embedded(self, agent: str, profile: Profile) -> bool:
        embedded = self._embedded.get(agent)
        return embedded is not None and embedded.profile is profile

    def _rows_for(self, agent: str, profile: Profile) -> "list[Row]":
        from swarmgate.mesh.rows import rows_of

        if not self._is_embedded(agent, profile):
            self._embedded[agent] = _EmbeddedProfile(profile, rows_of(profile, self._embed))
        return self._embedded[agent].rows

    def _embed(self, texts: Sequence[str]) -> "Vectors":
        """Without the model every vector is zero, and the index matches by words alone."""
        import numpy as np

        try:
            return self._embedder.embed(texts)
        except EmbedderUnavailable:
            return np.zeros((len(texts), DIMENSIONS), np.float32)
