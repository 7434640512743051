"""Whether two descriptions of one subject also describe the same work. This blocks, as it embeds parts of them.

A sentence's vector shows mostly its subject: "Locks the doors" is nearer to "Unlocks the doors" than to most of its own
rewordings. So the words that the two share are set aside, and what is left decides. A wrong action costs far more than
a wait, so two descriptions are taken to be of other work unless they show that they are not.
"""

from collections.abc import Sequence, Set
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.mesh.matching.rows import Embed, Vectors
from swarmgate.semantic.words import joined, pieces_of, words_of

_PAIRS_REMEMBERED = 16_384
_TEXTS_REMEMBERED = 4_096
_WORDS_COMPARED_MAX = 64
_EXCHANGED_WORDS_MAX = 2
_ROOT_LETTERS_MIN = 4


class _Verdict(Enum):
    OTHER_WORK = auto()
    REWORDING = auto()
    SAYS_MORE_OR_LESS = auto()  # It is a specialist, or a generalist.


class _Variant(NamedTuple):
    """The same action with another particular, as "into German" is beside "into French"."""

    own: str  # What the best skill says in that place.
    others: str
    lacking: Set[str]  # The words of `own`, as a search has them.


class _Description(NamedTuple):
    """`words` are as they were written, and `keys` are the same words as they are compared."""

    text: str
    words: list[str]
    keys: list[str]

    def without(self, other: "_Description") -> list[str]:
        return [word for word, key in zip(self.words, self.keys, strict=True) if key not in other.keys]


class Contrasts:
    """Compares descriptions in one model's space. It remembers each pair, and so should outlive an index."""

    def __init__(self, embed: Embed) -> None:
        self._vector = lru_cache(_TEXTS_REMEMBERED)(lambda text: embed([text])[0])
        self._remembered = lru_cache(_PAIRS_REMEMBERED)(self._compare)

    def allows(self, best: str, other: str, words: Set[str], vector: Vectors, *, is_as_good: bool) -> bool:
        """Whether a skill that is described as `other` may take a task, of these words and this vector, for `best`."""
        found = self._remembered(best, other)
        if found is _Verdict.REWORDING:
            return self._lean(vector, best, other) < tuning.REWORDING_LEAN_MAX
        if isinstance(found, _Variant):
            if not (is_as_good and vector.any() and words.isdisjoint(found.lacking)):
                return False
            # A task can ask for a particular without naming it, as "for my client in Paris" does.
            return self._lean(vector, found.own, found.others) < tuning.VARIANT_LEAN_MAX
        return found is _Verdict.SAYS_MORE_OR_LESS

    def _lean(self, vector: Vectors, towards: str, away_from: str) -> float:
        return float(vector @ (self._vector(towards) - self._vector(away_from)))

    def _compare(self, best_text: str, other_text: str) -> _Verdict | _Variant:
        best, other = _description(best_text), _description(other_text)
        if is_reversed(best.keys, other.keys) or is_reversed(other.keys, best.keys):
            return _Verdict.OTHER_WORK
        own, others = best.without(other), other.without(best)
        begin_alike = best.keys[:1] == other.keys[:1]
        if not own or not others:
            # What one adds must not be a new action, as in "Cancels pizza orders" beside "Orders pizza".
            return _Verdict.SAYS_MORE_OR_LESS if begin_alike else _Verdict.OTHER_WORK
        if len(own) == len(others) <= _EXCHANGED_WORDS_MAX:
            # The model finds opposites as alike as synonyms, so it cannot vouch for a word put in another's place.
            return _variant(own, others) if begin_alike else _Verdict.OTHER_WORK
        if _differ_by_prefix(own[0], others[0]) or not self._mean_the_same(best, other):
            return _Verdict.OTHER_WORK
        return self._rival_names(best, other) or _Verdict.REWORDING

    def _mean_the_same(self, best: _Description, other: _Description) -> bool:
        """What is left of one must be near the other, and the nearer the more their actions set the two apart."""
        own, others = best.without(other), other.without(best)
        best_vector, other_vector = self._vector(best.text), self._vector(other.text)
        if not best_vector.any():  # There is no model.
            return False
        agreement = max(self._vector(joined(own)) @ other_vector, self._vector(joined(others)) @ best_vector)
        # A description says what it does before it says to what, so its first word of its own is taken as its action.
        apart = self._lean(best_vector - other_vector, own[0], others[0])
        return bool(agreement - tuning.ACTION_WEIGHT * apart >= tuning.SAME_WORK_MIN)

    def _rival_names(self, best: _Description, other: _Description) -> _Variant | None:
        """A name has no synonyms. Two that are alike, such as those of two languages, are of two things."""
        own, others = ([word for word in a.without(b) if word[0].isupper()] for a, b in ((best, other), (other, best)))
        for name in own:
            for rival in others:
                only_begin_sentences = (name, rival) == (best.words[0], other.words[0])
                if not only_begin_sentences and self._vector(name) @ self._vector(rival) >= tuning.RIVAL_NAME_LIKENESS:
                    return _variant([name], [rival])
        return None


def _description(text: str) -> _Description:
    words = pieces_of(text)[:_WORDS_COMPARED_MAX]
    return _Description(text, words, [_key(word) for word in words])


def _key(word: str) -> str:
    return word.casefold().removesuffix("s")


def _variant(own: Sequence[str], others: Sequence[str]) -> _Variant:
    return _Variant(joined(own), joined(others), frozenset(words_of(joined(own))))


def is_reversed(keys: Sequence[str], others: Sequence[str]) -> bool:
    """Whether three words in a row, such as "CSV to JSON", are only the other way round in `others`."""
    keys, others = keys[:_WORDS_COMPARED_MAX], others[:_WORDS_COMPARED_MAX]
    shared = {key for key in set(keys).intersection(others) if keys.count(key) == others.count(key) == 1}
    for triple in zip(keys, keys[1:], keys[2:], strict=False):
        if shared.issuperset(triple):
            first, second, third = map(others.index, triple)
            if first > second > third:
                return True
    return False


def _differ_by_prefix(word: str, other: str) -> bool:
    """As "lock" and "unlock" do, or "import" and "export"."""
    return _key(word)[-_ROOT_LETTERS_MIN:] == _key(other)[-_ROOT_LETTERS_MIN:]
