"""Finds the agents whose skills fit an intent. The work runs on the embedder's thread, off the event loop."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.mesh.listings import Profile
from swarmgate.mesh.matching.feedback import VECTORS_PER_SKILL_MAX, FeedbackBook, OwnedSkill, SkillFeedback
from swarmgate.mesh.matching.matches import Match
from swarmgate.semantic.embedder import CHARACTERS_MAX, Embedder, EmbedderUnavailable

if TYPE_CHECKING:  # The index imports numpy, which a gateway that never matches an intent need not load.
    from swarmgate.mesh.matching.contrast import Contrasts
    from swarmgate.mesh.matching.index import SkillIndex
    from swarmgate.mesh.matching.rows import Row, Vectors

BACKLOG_MAX = 1_000


class _OwnedProfile(NamedTuple):
    """What an agent can do, with the name of the key that registered it."""

    profile: Profile
    owner: str | None


class _EmbeddedProfile(NamedTuple):
    """The rows of the index that were made from a profile, in a model's space or without a model."""

    source: _OwnedProfile
    space: str | None
    rows: "list[Row]"


class Matcher:
    """Keeps the search index in step with the agents' profiles and with feedback.

    A change only notes that the index is out of date. The next match brings the index up to date, so that many
    agents which register at once cost one rebuild.
    """

    def __init__(self, embedder: Embedder) -> None:
        # After new feedback, each of these is called with a name and a value, which `restore` takes back.
        self.on_feedback: list[Callable[[str, bytes], None]] = []
        self._embedder = embedder
        self._profiles: dict[str, _OwnedProfile] = {}
        self._profiles_version = 0
        self._feedback = FeedbackBook()
        # Only the embedder's thread changes the attributes below.
        self._embedded: dict[str, _EmbeddedProfile] = {}
        self._index: SkillIndex | None = None
        self._contrasts: dict[str | None, Contrasts] = {}  # By the model's space.
        self._indexed: dict[str, _EmbeddedProfile] = {}
        self._indexed_state: tuple[int, str | None] | None = None  # The profiles' version, and the model's space.
        self._agents_by_skill: dict[OwnedSkill, list[str]] = {}

    def set_profile(self, agent: str, profile: Profile | None, owner: str | None = None) -> None:
        """Add or change what an agent can do. None removes the agent. `owner` names the key that registered it."""
        known = self._profiles.get(agent)
        if profile is None:
            self._profiles.pop(agent, None)
        elif known and known.owner == owner and _say_the_same(known.profile, profile):
            return  # Its rows stay valid for as long as `known` is the same object.
        else:
            self._profiles[agent] = _OwnedProfile(profile, owner)
        self._profiles_version += 1

    async def prepare(self, agent: str) -> None:
        """Embed a new agent's profile ahead of the next match, if the embedding model is already loaded."""
        source = self._profiles.get(agent)
        if source and self._embedder.loaded and not self._is_embedded(agent, source):
            await self._embedder.submit(lambda: self._prepare(agent, source))

    async def match(self, intent: str) -> dict[str, Match]:
        """The names of the agents that fit, with how well each does, best first. Raises Refusal."""
        if not self._profiles:
            return {}
        if self._embedder.backlog >= BACKLOG_MAX:
            cause = "Too many tasks are waiting to be routed."
            raise Refusal(Reason.QUEUE_FULL, f"{cause} Retry in 2 s, or name a capability.", 2)
        return await self._embedder.submit(lambda: self._match(intent[:CHARACTERS_MAX]))

    async def learn(self, intent: str, agent: str, only_for: Sequence[str] | None = None) -> None:
        """Take the feedback that `agent` was right for `intent`. It goes to the nearest of the agent's skills.

        `only_for` has patterns of agents' names. Others that have the skill do not share this feedback.
        """
        source = self._profiles.get(agent)
        if source is None:
            return
        patterns = None if only_for is None else tuple(only_for)
        try:
            entry = await self._embedder.submit(lambda: self._entry_for(intent, agent, source, patterns))
        except EmbedderUnavailable as error:
            raise BadCall(f"Feedback needs the embedder: {error}", 503) from None
        if entry:
            name, value = self._feedback.add(entry)
            for observer in self.on_feedback:
                observer(name, value)

    def restore(self, name: str, value: bytes) -> None:
        """Take up feedback as the ledger or another node has it."""
        self._feedback.restore(name, value)

    def _entry_for(
        self, intent: str, agent: str, source: _OwnedProfile, only_for: tuple[str, ...] | None
    ) -> SkillFeedback | None:
        from swarmgate.mesh.matching.rows import nearest, packed

        vector = self._embedder.embed([intent])[0]
        _, space, rows = self._embed_profile(agent, source)
        if not rows or space is None:
            return None
        row = rows[nearest(rows, vector)]
        return SkillFeedback(
            space, OwnedSkill(source.owner, row.skill_id), row.purpose, only_for, agent, (packed(vector),)
        )

    def _match(self, intent: str) -> dict[str, Match]:
        try:
            vector = self._embedder.embed([intent])[0]
        except EmbedderUnavailable:
            vector = _without_model([intent])[0]
        # The event loop may change the profiles while we build. Reading the version first makes such a change
        # cause another rebuild.
        state = (self._profiles_version, self._embedder.space)
        changes = self._feedback.take_changes()
        if self._index is None or state != self._indexed_state:
            self._index = self._new_index()
            self._indexed_state = state
            changes = None
        for agent in self._indexed if changes is None else self._agents_with(changes):
            self._apply_feedback(self._index, agent)
        return self._index.match(intent, vector)

    def _new_index(self) -> "SkillIndex":
        from swarmgate.mesh.matching.contrast import Contrasts
        from swarmgate.mesh.matching.index import SkillIndex

        self._indexed = {name: self._embed_profile(name, source) for name, source in self._profiles.copy().items()}
        self._embedded = self._indexed.copy()
        self._agents_by_skill = defaultdict(list)
        for name, (source, _, rows) in self._indexed.items():
            for row in rows:
                self._agents_by_skill[OwnedSkill(source.owner, row.skill_id)].append(name)
        space = self._embedder.space
        if space not in self._contrasts:
            self._contrasts[space] = Contrasts(self._embedder.embed if space else _without_model)
        return SkillIndex({name: embedded.rows for name, embedded in self._indexed.items()}, self._contrasts[space])

    def _agents_with(self, changes: Iterable[OwnedSkill | str]) -> set[str]:
        agents: set[str] = set()
        for change in changes:
            agents.update([change] if isinstance(change, str) else self._agents_by_skill.get(change, ()))
        return agents & self._indexed.keys() if agents else agents

    def _apply_feedback(self, index: "SkillIndex", agent: str) -> None:
        from swarmgate.mesh.matching.rows import nearest, unpacked

        source, space, rows = self._indexed[agent]
        if not rows or space is None:
            return
        by_row: list[list[Vectors]] = [[] for _ in rows]
        for vector in map(unpacked, self._feedback.of_name(space, agent)):
            by_row[nearest(rows, vector)].append(vector)
        for row, vectors in zip(rows, by_row, strict=True):
            skill = OwnedSkill(source.owner, row.skill_id)
            stored = self._feedback.of_skill(space, agent, skill, row.purpose)
            vectors += [unpacked(each) for each in stored if len(each) == 2 * len(row.vector_sum)]
        index.apply_feedback(agent, [vectors[-VECTORS_PER_SKILL_MAX:] for vectors in by_row])

    def _prepare(self, agent: str, source: _OwnedProfile) -> None:
        self._embed_profile(agent, source)
        if len(self._embedded) > 2 * len(self._profiles):  # Agents come and go even while no task is matched.
            self._embedded = {name: each for name, each in self._embedded.items() if name in self._profiles}

    def _is_embedded(self, agent: str, source: _OwnedProfile) -> bool:
        embedded = self._embedded.get(agent)
        return embedded is not None and embedded.source is source and embedded.space == self._embedder.space

    def _embed_profile(self, agent: str, source: _OwnedProfile) -> _EmbeddedProfile:
        """It never loads the model, so that all the rows of one index are in one space."""
        from swarmgate.mesh.matching.rows import rows_of

        if not self._is_embedded(agent, source):
            rows = rows_of(source.profile, self._embedder.embed if self._embedder.loaded else _without_model)
            self._embedded[agent] = _EmbeddedProfile(source, self._embedder.space, rows)
        return self._embedded[agent]


def _say_the_same(one: Profile, other: Profile) -> bool:
    return one.description == other.description and one.skills == other.skills


def _without_model(texts: Sequence[str]) -> "Vectors":
    """Every vector is zero, and the index matches by words alone."""
    import numpy as np

    return np.zeros((len(texts), 1), np.float32)
