"""Matches an intent to agents by meaning and by words. All of it blocks, and runs on the embedder's thread.

Each skill is one row: the mean of its description's, its examples' and its feedback's vectors, which did
6 to 12 points better than the nearest example. BM25 over the same texts adds names and rare words.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from swarmgate.mesh.listings import Profile
from swarmgate.semantic.embedder import DIMENSIONS

Vectors = NDArray[np.float32]

TEXTS_PER_AGENT_MAX = 400
MATCHES_MAX = 64
_WORDS_WEIGHT = 0.22
_WORDS_HALF_SCORE = 12.0  # the BM25 score at which words count half of their weight
_K1, _B = 1.2, 0.75
_BAR_WITHOUT_EXAMPLES = 0.15
_BAR_SHARE = 0.62  # of how alike a skill's own examples are
_EXAMPLES_FOR_A_FULL_BAR = 10
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+")


def words_of(text: str) -> list[str]:
    return [word.lower().removesuffix("s") for word in _WORD.findall(text) if len(word) > 1]


@dataclass
class Row:
    total: Vectors  # of its texts' vectors
    words: Counter[str]
    bar: float


def rows_of(profile: Profile, embed: Callable[[Sequence[str]], Vectors]) -> list[Row]:
    examples_max = TEXTS_PER_AGENT_MAX // max(1, len(profile.skills)) - 1
    about = [profile.description] if profile.description else []
    groups = []
    for skill in profile.skills:
        title = " ".join(_WORD.findall(skill.name or skill.id))
        own = f"{title}: {skill.description}" if skill.description else f"{title}: {profile.description}"
        # One skill is the whole agent. Among several, the agent's description would only blur them.
        shared = about if len(profile.skills) == 1 and skill.description not in (None, "", profile.description) else []
        groups.append(([" ".join([own, *(skill.tags or ())]), *shared], (skill.examples or [])[:examples_max]))
    if about and len(profile.skills) != 1:
        groups.append((about, []))
    rows = []
    for descriptions, examples in groups:
        vectors = embed([*examples, *descriptions])
        words = Counter(words_of(" ".join([*descriptions, *examples])))
        rows.append(Row(vectors.sum(axis=0), words, _bar(vectors[: len(examples)])))
    return rows


def _bar(examples: Vectors) -> float:
    """Below this, a task is less like the skill than its own examples make plausible. Few examples say little."""
    if len(examples) < 3 or not examples.any():
        return _BAR_WITHOUT_EXAMPLES
    others = examples.sum(axis=0) - examples
    alike = float(np.mean((examples * others).sum(axis=1) / np.linalg.norm(others, axis=1)))
    trust = min(1.0, len(examples) / _EXAMPLES_FOR_A_FULL_BAR)
    return _BAR_WITHOUT_EXAMPLES + trust * max(0.0, _BAR_SHARE * alike - _BAR_WITHOUT_EXAMPLES)


class Index:
    def __init__(self, rows_by_agent: Mapping[str, list[Row]]) -> None:
        self._rows = [row for rows in rows_by_agent.values() for row in rows]
        self._agents = [name for name, rows in rows_by_agent.items() for _ in rows]
        self._first_row = {name: number for number, name in reversed(list(enumerate(self._agents)))}
        self._rows_by_agent = rows_by_agent
        self._directions = _unit(np.array([row.total for row in self._rows], np.float32).reshape(-1, DIMENSIONS))
        self._postings = _postings([row.words for row in self._rows])

    def teach(self, agent: str, feedback: Sequence[bytes]) -> None:
        """All of an agent's feedback. Each vector draws the nearest of its skills towards itself."""
        if rows := self._rows_by_agent.get(agent):
            totals = np.array([row.total for row in rows])
            directions = _unit(totals)
            for vector in (np.frombuffer(each, np.float16) for each in feedback):
                totals[(directions @ vector).argmax()] += vector
            self._directions[self._first_row[agent] :][: len(rows)] = _unit(totals)

    def match(self, intent: str, vector: Vectors) -> dict[str, float]:
        """The best agents with their match, best first. Empty if even the best does not fit."""
        if not self._rows:
            return {}
        by_words = np.zeros(len(self._rows), np.float32)
        for word in set(words_of(intent)):
            if posting := self._postings.get(word):
                by_words[posting[0]] += posting[1]
        by_meaning = self._directions @ vector
        scores = (1 - _WORDS_WEIGHT) * by_meaning + _WORDS_WEIGHT * by_words / (by_words + _WORDS_HALF_SCORE)
        top = np.argpartition(-scores, min(MATCHES_MAX, len(scores)) - 1)[:MATCHES_MAX]
        top = top[np.argsort(-scores[top], kind="stable")]
        # Without the model the vector is zero, and words alone decide.
        if not (by_meaning[top[0]] >= self._rows[top[0]].bar if vector.any() else by_words[top[0]] > 0):
            return {}
        matches: dict[str, float] = {}
        for row, score in zip(top.tolist(), scores[top].tolist(), strict=True):
            matches.setdefault(self._agents[row], max(0.0, score))
        return matches


def _unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-9))  # type: ignore[no-any-return]


def _postings(documents: list[Counter[str]]) -> dict[str, tuple[NDArray[np.intp], Vectors]]:
    """For each word: the rows that have it, and its BM25 weight in each."""
    found: dict[str, list[tuple[int, float]]] = defaultdict(list)
    mean_length = max(1.0, sum(words.total() for words in documents) / max(1, len(documents)))
    for row, words in enumerate(documents):
        damping = _K1 * (1 - _B + _B * words.total() / mean_length)
        for word, count in words.items():
            found[word].append((row, count * (_K1 + 1) / (count + damping)))
    postings = {}
    for word, entries in found.items():
        rarity = math.log(1 + (len(documents) - len(entries) + 0.5) / (len(entries) + 0.5))
        rows, weights = zip(*entries, strict=True)
        postings[word] = np.array(rows), np.array(weights, np.float32) * np.float32(rarity)
    return postings
