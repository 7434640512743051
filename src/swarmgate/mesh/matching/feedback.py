"""What the mesh has been told of the right agent for a task. Only a task's vector is kept, and not its text.

Feedback belongs to a skill, so that it outlives an agent's name and is shared by replicas. It is kept as entries,
which the ledger and the store hold by name. An entry of a skill has a name that no agent can have. An entry of
format 1 has an agent's name, and holds only the default model's vectors. So a node of format 1 that shares the store
takes our entries for those of agents that never come, and applies none.
"""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from swarmgate.semantic.model_files import DEFAULT_SPACE
from swarmgate.store.ledger.tables import FEEDBACK

VECTORS_PER_SKILL_MAX = 32
_SKILL_PREFIX = "skill/"
_FORMAT_1_VECTOR_BYTES = 2 * 384

log = logging.getLogger(__name__)


class OwnedSkill(NamedTuple):
    """A skill's id, with the key that registered its agent. No key's feedback reaches another key's agents."""

    owner: str | None
    id: str


class SkillFeedback(Struct, frozen=True):
    """The feedback on one skill, in one model's space. Its fields are a stored format."""

    space: str
    skill: OwnedSkill
    purpose: str  # A digest of the skill's description, which tells apart different skills that have one id.
    only_for: tuple[str, ...] | None  # Patterns of the agents' names for which its giver may act. None is all.
    agent: str  # The last that it was given for. That agent keeps it when the description is reworded.
    vectors: tuple[bytes, ...] = ()  # In half precision, the oldest first.

    @property
    def name(self) -> str:
        identity = (self.space, self.skill, self.purpose, self.only_for)
        return _SKILL_PREFIX + xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(identity))

    def applies_to(self, agent: str, purpose: str) -> bool:
        is_allowed = self.only_for is None or any(fnmatchcase(agent, pattern) for pattern in self.only_for)
        return is_allowed and (purpose == self.purpose or agent == self.agent)


class FeedbackBook:
    """The latest entries, of all models. The event loop writes it, and the embedder's thread reads it."""

    def __init__(self) -> None:
        self._entries: dict[str, SkillFeedback | bytes] = {}  # By name, the oldest first.
        self._by_skill: dict[OwnedSkill, dict[str, SkillFeedback]] = {}  # An inner map is replaced, and never changed.
        # The skills, and the names of format 1, whose feedback has changed. Beyond the bound, all are taken to have.
        self._changed: deque[OwnedSkill | str] = deque(maxlen=FEEDBACK.rows_max)

    def add(self, entry: SkillFeedback) -> tuple[str, bytes]:
        """Add an entry's vectors to those that are there. Returns the name and the value to store."""
        known = self._entries.get(entry.name)
        if isinstance(known, SkillFeedback):
            entry = replace(entry, vectors=(*known.vectors, *entry.vectors)[-VECTORS_PER_SKILL_MAX:])
        self._put(entry.name, entry)
        return entry.name, msgspec.msgpack.encode(entry)

    def restore(self, name: str, value: bytes) -> None:
        """Replace an entry, as the ledger or another node has it."""
        try:
            self._put(
                name, msgspec.msgpack.decode(value, type=SkillFeedback) if name.startswith(_SKILL_PREFIX) else value
            )
        except ValueError as error:
            log.warning("The feedback stored as %.100r is malformed, and is skipped: %s", name, error)

    def take_changes(self) -> set[OwnedSkill | str] | None:
        """What has changed since this was last called. None if that is too much to tell."""
        changes = [self._changed.popleft() for _ in range(len(self._changed))]
        return None if len(changes) == self._changed.maxlen else set(changes)

    def of_skill(self, space: str, agent: str, skill: OwnedSkill, purpose: str) -> Iterator[bytes]:
        for entry in self._by_skill.get(skill, {}).values():
            if entry.space == space and entry.applies_to(agent, purpose):
                yield from entry.vectors

    def of_name(self, space: str, agent: str) -> Sequence[bytes]:
        """What format 1 stored. It does not say which of the agent's skills a vector is for."""
        value = self._entries.get(agent)
        if space != DEFAULT_SPACE or not isinstance(value, bytes):
            return ()
        size = _FORMAT_1_VECTOR_BYTES
        return [value[at : at + size] for at in range(0, len(value) - size + 1, size)]

    def _put(self, name: str, entry: SkillFeedback | bytes) -> None:
        self._entries.pop(name, None)
        self._entries[name] = entry
        self._relist(name, entry)
        if len(self._entries) > FEEDBACK.rows_max:
            oldest = next(iter(self._entries))
            self._relist(oldest, self._entries.pop(oldest))

    def _relist(self, name: str, entry: SkillFeedback | bytes) -> None:
        """Note that an entry has come, changed or gone."""
        if isinstance(entry, bytes):
            self._changed.append(name)
            return
        entries = {key: each for key, each in self._by_skill.get(entry.skill, {}).items() if key != name}
        if name in self._entries:
            entries[name] = entry
        if entries:
            self._by_skill[entry.skill] = entries
        else:
            self._by_skill.pop(entry.skill, None)
        self._changed.append(entry.skill)
