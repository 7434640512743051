"""Matches an intent to agents by meaning and by words. All of this blocks, so it runs on the embedder's thread.

Each skill is one row of the index. Its vector is the mean of the vectors of its description, its examples and its
feedback, which was 6 to 12 points more accurate than taking the nearest example. A BM25 search over the same
texts catches the names and rare words that the vectors miss.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from swarmgate.core import tuning
from swarmgate.mesh.matching.contrast import Contrasts, is_reversed
from swarmgate.mesh.matching.matches import Match
from swarmgate.mesh.matching.rows import Row, Vectors, unit, without_copies
from swarmgate.mesh.matching.similarity import SkillSimilarity
from swarmgate.semantic.words import words_of

MATCHES_MAX = 64
_STAND_INS_KEPT = 16  # So many of the matches are kept for stand-ins, however many copies the best agent has.
_CONTRASTS_MAX = 64  # For one task, so many other descriptions are compared with the best's. The rest do not fit.
_BM25_K1 = 1.2
_BM25_B = 0.75
# `Match(...)` runs Python code, which for all the matches of a task takes longer than the search for them.
_new_match: Callable[[tuple[float, bool, bool]], Match] = partial(tuple.__new__, Match)


class SkillIndex:
    """The rows of all agents, searchable by vector and by word. A change of agents needs a new index."""

    def __init__(self, rows_by_agent: Mapping[str, list[Row]], contrasts: Contrasts) -> None:
        self._contrasts = contrasts
        self._rows = [row for rows in rows_by_agent.values() for row in rows]
        self._agents = [name for name, rows in rows_by_agent.items() for _ in rows]
        self._first_row = {name: number for number, name in reversed(list(enumerate(self._agents)))}
        self._taught: set[int] = set()  # The rows that feedback has moved.
        if self._rows:
            distinct, self._places = without_copies(self._rows)
            self._rows_at: list[int] = np.bincount(self._places).tolist()  # How many share each place in `_directions`.
            self._directions = np.empty((len(self._rows), len(distinct[0].vector_sum)), np.float32)
            self._directions[: len(distinct)] = unit(np.array([row.vector_sum for row in distinct]))
            self._thresholds = np.array([row.threshold for row in self._rows], np.float32)
            self._postings = _postings([row.words for row in self._rows])
            self._similarity = SkillSimilarity(self._rows, distinct, self._places.copy())

    def apply_feedback(self, agent: str, feedback: Sequence[Sequence[Vectors]]) -> None:
        """`feedback` has all the vectors of each of the agent's rows. Each draws its row towards itself."""
        for number, vectors in enumerate(feedback, self._first_row[agent]):
            if not vectors and number not in self._taught:
                continue
            self._taught.add(number)
            place = self._places[number]
            if self._rows_at[place] > 1:  # Its copies may have other feedback, so it needs a place of its own.
                self._rows_at[place] -= 1
                self._places[number] = len(self._rows_at)
                self._rows_at.append(1)
            total = np.sum([self._rows[number].vector_sum, *vectors], axis=0)
            self._directions[self._places[number]] = unit(total[None])[0]

    def match(self, intent: str, vector: Vectors) -> dict[str, Match]:
        """The best agents with their scores, best first. It is empty if even the best does not fit."""
        if not self._rows:
            return {}
        wording = words_of(intent)
        words = set(wording)
        by_words = self._by_words(words)
        by_meaning = (self._directions[: len(self._rows_at)] @ vector)[self._places]
        scores = (1 - tuning.WORDS_WEIGHT) * by_meaning + tuning.WORDS_WEIGHT * by_words / (
            by_words + tuning.WORDS_HALF_SCORE
        )
        top = (-scores).argpartition(min(MATCHES_MAX, len(scores)) - 1)[:MATCHES_MAX]
        top = top[(-scores[top]).argsort(kind="stable")]
        if len(top) > 1:
            self._settle_direction(wording, top, scores)
        # Without the model the vector is zero, and words alone decide.
        passes_bar = by_meaning >= self._thresholds if vector.any() else by_words > 0
        if not passes_bar[top[0]]:
            return {}
        ranked = dict(zip(top.tolist(), scores[top].tolist(), strict=True))
        fitting = self._without_other_work(self._alike(ranked, passes_bar), int(top[0]), scores, words, vector)
        is_crowded = int(top[-1]) in fitting
        if any(row not in ranked and (is_twin or is_crowded) for row, is_twin in fitting.items()):
            ranked = _with_stand_ins(ranked, fitting, scores)
        return self._matches(ranked, fitting)

    def _by_words(self, words: set[str]) -> Vectors:
        """Each row's BM25 score."""
        postings = [self._postings[word] for word in words if word in self._postings]
        if not postings:
            return np.zeros(len(self._rows), np.float32)
        rows, weights = map(np.concatenate, zip(*postings, strict=True))
        return np.bincount(rows, weights, len(self._rows)).astype(np.float32)

    def _settle_direction(self, wording: list[str], top: NDArray[np.intp], scores: Vectors) -> None:
        """Neither score tells "CSV to JSON" from "JSON to CSV". If the best has the task backwards, the two swap."""
        best = self._rows[top[0]].wording
        if scores[top[1]] < scores[top[0]] - tuning.AS_GOOD_MARGIN or not is_reversed(best, wording):
            return
        rivals = top[scores[top] >= scores[top[0]] - tuning.AS_GOOD_MARGIN]
        is_right = np.array([is_reversed(best, self._rows[row].wording) for row in rivals])
        in_order = np.concatenate([rivals[is_right], rivals[~is_right]])
        scores[in_order] = scores[rivals]
        top[: len(rivals)] = in_order

    def _alike(self, ranked: dict[int, float], passes_bar: NDArray[np.bool_]) -> dict[int, bool]:
        """The rows that are near enough to take the task, each with whether it is a twin of the best."""
        best = next(iter(ranked))
        similar = self._similarity.similar_to(best)
        fitting = {row: row in similar.twins for row in similar.alike[passes_bar[similar.alike]].tolist()}
        # A row that scores as well as the best needs no likeness to it: either may be the right one.
        as_good = ranked[best] - tuning.AS_GOOD_MARGIN
        for row in takewhile(lambda row: ranked[row] >= as_good, ranked):
            if passes_bar[row]:
                fitting.setdefault(row, False)
        # What the best's examples show of a description holds for every skill with that description.
        fitting |= dict.fromkeys((best, *similar.same_wording), True)
        return fitting

    def _without_other_work(
        self, fitting: dict[int, bool], best: int, scores: Vectors, words: set[str], vector: Vectors
    ) -> dict[int, bool]:
        """Leaves out the rows whose descriptions do not show that they do the best's work."""
        rows_by_pair: dict[tuple[str, str], list[int]] = defaultdict(list)
        for row in fitting:
            if pair := _texts_to_contrast(self._rows[best], self._rows[row]):
                rows_by_pair[pair].append(row)
        if not rows_by_pair:
            return fitting
        as_good = scores[best] - tuning.AS_GOOD_MARGIN
        nearest_first = sorted(rows_by_pair, key=lambda pair: -scores[rows_by_pair[pair][0]])
        refused = {row for pair in nearest_first[_CONTRASTS_MAX:] for row in rows_by_pair[pair]}
        for pair in nearest_first[:_CONTRASTS_MAX]:
            for row in rows_by_pair[pair]:
                if not self._contrasts.allows(*pair, words, vector, is_as_good=scores[row] >= as_good):
                    refused.add(row)
        return {row: is_twin for row, is_twin in fitting.items() if row not in refused}

    def _matches(self, ranked: dict[int, float], fitting: dict[int, bool]) -> dict[str, Match]:
        """An agent has the score of its best row, and fits if any of its rows does."""
        agents = self._agents
        fit = {agents[row] for row in fitting}
        twins = {agents[row] for row, is_twin in fitting.items() if is_twin}
        matches: dict[str, Match] = {}
        for row, score in ranked.items():
            if (agent := agents[row]) not in matches:
                matches[agent] = _new_match((score if score > 0 else 0.0, agent in fit, agent in twins))
        return matches


def _texts_to_contrast(best: Row, other: Row) -> tuple[str, str] | None:
    """None if the two say the same, or if only one has a description. Skills without one are known by their ids."""
    if best.description and other.description:
        return None if best.wording == other.wording else (best.description, other.description)
    if best.description or other.description or best.skill_id == other.skill_id:
        return None
    return best.skill_id, other.skill_id


def _with_stand_ins(ranked: dict[int, float], fitting: dict[int, bool], scores: Vectors) -> dict[int, float]:
    """The last of the ranked rows make room for the best stand-ins, twins first."""
    best = next(iter(ranked))
    score_of = dict(zip(fitting, scores[list(fitting)].tolist(), strict=True)) | ranked
    as_good = ranked[best] - tuning.AS_GOOD_MARGIN
    lesser = sorted((row for row in fitting if score_of[row] < as_good), key=score_of.__getitem__, reverse=True)
    lesser.sort(key=fitting.__getitem__, reverse=True)
    kept = list(dict.fromkeys([best, *lesser[:_STAND_INS_KEPT], *ranked]))[:MATCHES_MAX]
    return {row: score_of[row] for row in sorted(kept, key=score_of.__getitem__, reverse=True)}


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
