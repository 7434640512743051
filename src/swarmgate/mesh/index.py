"""Matches an intent to agents by meaning and by words. All of this blocks, so it runs on the embedder's thread.

Each skill is one row of the index. Its vector is the mean of the vectors of its description, its examples and its
feedback, which was 6 to 12 points more accurate than taking the nearest example. A BM25 search over the same
texts catches the names and rare words that the vectors miss.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from swarmgate.core import tuning
from swarmgate.mesh.listings import Profile
from swarmgate.mesh.matches import Match
from swarmgate.semantic.embedder import DIMENSIONS

Vectors = NDArray[np.float32]

TEXTS_PER_AGENT_MAX = 400
MATCHES_MAX = 64
_BM25_K1 = 1.2
_BM25_B = 0.75
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+")


def words_of(text: str) -> list[str]:
    return [word.lower().removesuffix("s") for word in _WORD.findall(text) if len(word) > 1]


@dataclass
class Row:
    """One skill, or an agent's description, ready to be searched."""

    vector_sum: Vectors
    words: Counter[str]
    threshold: float  # An intent that is less similar to the row than this does not fit it.


def rows_of(profile: Profile, embed: Callable[[Sequence[str]], Vectors]) -> list[Row]:
    examples_max = TEXTS_PER_AGENT_MAX // max(1, len(profile.skills)) - 1
    rows = []
    for skill in profile.skills:
        title = " ".join(_WORD.findall(skill.name or skill.id))
        summary = f"{title}: {skill.description or profile.description}"
        descriptions = [" ".join([summary, *(skill.tags or ())])]
        # An agent's description also describes its only skill. Added to several skills, it would make them alike.
        has_own_description = skill.description not in (None, "", profile.description)
        if profile.description and len(profile.skills) == 1 and has_own_description:
            descriptions.append(profile.description)
        rows.append(_row(descriptions, (skill.examples or [])[:examples_max], embed))
    if profile.description and len(profile.skills) != 1:
        rows.append(_row([profile.description], [], embed))
    return rows


def _row(descriptions: list[str], examples: list[str], embed: Callable[[Sequence[str]], Vectors]) -> Row:
    vectors = embed([*examples, *descriptions])
    words = Counter(words_of(" ".join([*descriptions, *examples])))
    return Row(vectors.sum(axis=0), words, _threshold(vectors[: len(examples)]))


def _threshold(examples: Vectors) -> float:
    """The more alike a skill's examples are, and the more there are, the closer an intent must be to fit."""
    if len(examples) < 3 or not examples.any():
        return tuning.FIT_SIMILARITY_MIN
    others = examples.sum(axis=0) - examples
    similarity = float(np.mean((examples * others).sum(axis=1) / np.linalg.norm(others, axis=1)))
    trust = min(1.0, len(examples) / tuning.EXAMPLES_FOR_FULL_TRUST)
    return tuning.FIT_SIMILARITY_MIN + trust * max(
        0.0, tuning.FIT_SIMILARITY_SHARE * similarity - tuning.FIT_SIMILARITY_MIN
    )


class Index:
    """The rows of all agents, searchable by vector and by word. A change of agents needs a new index."""

    def __init__(self, rows_by_agent: Mapping[str, list[Row]]) -> None:
        self._rows = [row for rows in rows_by_agent.values() for row in rows]
        self._agents = [name for name, rows in rows_by_agent.items() for _ in rows]
        self._first_row = {name: number for number, name in reversed(list(enumerate(self._agents)))}
        self._rows_by_agent = rows_by_agent
        vector_sums = np.array([row.vector_sum for row in self._rows], np.float32).reshape(-1, DIMENSIONS)
        self._directions = _unit(vector_sums)
        self._thresholds = np.array([row.threshold for row in self._rows], np.float32)
        self._postings = _postings([row.words for row in self._rows])

    def apply_feedback(self, agent: str, feedback: Sequence[bytes]) -> None:
        """`feedback` is all that the agent has. Each vector in it draws the agent's nearest row towards itself."""
        if rows := self._rows_by_agent.get(agent):
            totals = np.array([row.vector_sum for row in rows])
            directions = _unit(totals)
            for vector in (np.frombuffer(each, np.float16) for each in feedback):
                totals[(directions @ vector).argmax()] += vector
            first = self._first_row[agent]
            self._directions[first : first + len(rows)] = _unit(totals)

    def match(self, intent: str, vector: Vectors) -> dict[str, Match]:
        """The best agents with their scores, best first. It is empty if even the best does not fit."""
        if not self._rows:
            return {}
        by_words = np.zeros(len(self._rows), np.float32)
        for word in set(words_of(intent)):
            if posting := self._postings.get(word):
                rows, weights = posting
                by_words[rows] += weights
        by_meaning = self._directions @ vector
        scores = (1 - tuning.WORDS_WEIGHT) * by_meaning + tuning.WORDS_WEIGHT * by_words / (
            by_words + tuning.WORDS_HALF_SCORE
        )
        top = np.argpartition(-scores, min(MATCHES_MAX, len(scores)) - 1)[:MATCHES_MAX]
        top = top[np.argsort(-scores[top], kind="stable")]
        # Without the model the vector is zero, and words alone decide.
        fitting = by_meaning[top] >= self._thresholds[top] if vector.any() else by_words[top] > 0
        if not fitting[0]:
            return {}
        matches: dict[str, Match] = {}
        for row, score, fits in zip(top.tolist(), scores[top].tolist(), fitting.tolist(), strict=True):
            matches.setdefault(self._agents[row], Match(max(0.0, score), fits))
        return matches


def _unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-9))  # type: ignore[no-any-return]


def _postings(documents: list[Counter[str]]) -> dict[str, tuple[NDArray[np.intp], Vectors]]:
    """For each word: the rows that have it, and its BM25 weight in each."""
    found: dict[str, list[tuple[int, float]]] = defaultdict(list)
    mean_length = max(1.0, sum(words.total() for words in documents) / max(1, len(documents)))
    for row, words in enumerate(documents):
        damping = _BM25_K1 * (1 - _BM25_B + _BM25_B * words.total() / mean_length)
        for word, count in words.items():
            found[word].append((row, count * (_BM25_K1 + 1) / (count + damping)))
    postings = {}
    for word, entries in found.items():
        rarity = math.log(1 + (len(documents) - len(entries) + 0.5) / (len(entries) + 0.5))
        rows, weights = zip(*entries, strict=True)
        postings[word] = np.array(rows), np.array(weights, np.float32) * np.float32(rarity)
    return postings
