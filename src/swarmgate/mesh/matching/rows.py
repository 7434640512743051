"""Turns an agent's profile into rows of the index: one for each skill. This blocks, as it embeds every text."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from swarmgate.core import tuning
from swarmgate.mesh.listings import Profile, Skill
from swarmgate.semantic.embedder import CHARACTERS_MAX
from swarmgate.semantic.words import parts_of, words_of

Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Vectors]

TEXTS_PER_AGENT_MAX = 400


@dataclass
class Row:
    """One skill, or an agent's description, ready to be searched."""

    skill_id: str  # It is empty for an agent's description.
    purpose: str  # A digest of what it says that it does. Replicas have the same, whatever their examples.
    vector_sum: Vectors  # Of its descriptions and its examples.
    description_sum: Vectors
    words: Counter[str]
    # The words of its own description, without its name. It is empty if several skills share the agent's.
    wording: tuple[str, ...]
    description: str  # The text of `wording`.
    threshold: float  # An intent that is less similar to the row than this does not fit it.


def rows_of(profile: Profile, embed: Embed) -> list[Row]:
    rows = [_row_of_skill(skill, profile, embed) for skill in profile.skills]
    if profile.description and len(profile.skills) != 1:
        rows.append(_row(Skill("", description=profile.description), [profile.description], embed))
    return rows


def without_copies(rows: Sequence[Row]) -> tuple[list[Row], NDArray[np.intp]]:
    """Replicas have the same rows, which need be compared only once. Also gives each row's place among the distinct."""
    places: dict[tuple[str, str, bytes], int] = {}
    found = [places.setdefault((row.skill_id, row.purpose, row.vector_sum.tobytes()), len(places)) for row in rows]
    return list(dict(zip(found, rows, strict=True)).values()), np.array(found)


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-9))  # type: ignore[no-any-return]


def nearest(rows: Sequence[Row], vector: Vectors) -> int:
    """The number of the row that is most similar to the vector."""
    return int((unit(np.array([row.vector_sum for row in rows])) @ vector).argmax())


def packed(vector: Vectors) -> bytes:
    return vector.astype("<f2").tobytes()


def unpacked(value: bytes) -> Vectors:
    return np.frombuffer(value, "<f2").astype(np.float32)


def _row_of_skill(skill: Skill, profile: Profile, embed: Embed) -> Row:
    title = " ".join(parts_of(skill.name or skill.id))
    summary = f"{title}: {skill.description or profile.description}"
    descriptions = [" ".join([summary, *(skill.tags or ())])]
    # An agent's description also describes its only skill. Added to several skills, it would make them alike.
    is_only_skill = len(profile.skills) == 1
    if is_only_skill and skill.description and profile.description not in ("", skill.description):
        descriptions.append(profile.description)
    own_description = skill.description or (profile.description if is_only_skill else "")
    examples = (skill.examples or [])[: TEXTS_PER_AGENT_MAX // len(profile.skills) - 1]
    # A skill with no description of its own is known by all else that is said of it.
    purpose = [own_description, *descriptions[1:]] if own_description else [*descriptions, *examples]
    return _row(Skill(skill.id, description=own_description, examples=examples), descriptions, embed, purpose)


def _row(skill: Skill, descriptions: list[str], embed: Embed, purpose: list[str] | None = None) -> Row:
    examples = skill.examples or []
    vectors = embed([*examples, *descriptions])
    return Row(
        skill_id=skill.id,
        purpose=xxhash.xxh3_64_hexdigest(json.dumps(purpose or descriptions).encode()),
        vector_sum=vectors.sum(axis=0),
        description_sum=vectors[len(examples) :].sum(axis=0),
        words=Counter(words_of(" ".join([*descriptions, *examples]))),
        wording=tuple(words_of(skill.description or "")),
        description=(skill.description or "")[:CHARACTERS_MAX],
        threshold=_threshold(vectors[: len(examples)]),
    )


def _threshold(examples: Vectors) -> float:
    """The more alike a skill's examples are, and the more there are, the closer an intent must be to fit."""
    if len(examples) < 3 or not examples.any():
        return tuning.FIT_SIMILARITY_MIN
    others = examples.sum(axis=0) - examples
    similarity = float(np.mean((examples * unit(others)).sum(axis=1)))
    trust = min(1.0, len(examples) / tuning.EXAMPLES_FOR_FULL_TRUST)
    return tuning.FIT_SIMILARITY_MIN + trust * max(
        0.0, tuning.FIT_SIMILARITY_SHARE * similarity - tuning.FIT_SIMILARITY_MIN
    )
