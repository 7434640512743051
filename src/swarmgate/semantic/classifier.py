"""A priority for a prompt that declares none, from its likeness to examples.

A ridge regression over the examples' vectors scores each priority. It takes a clear lead to leave
`standard`, and a clearer one to call a prompt trivial, since that is the mistake that hurts.
"""

import asyncio
from contextlib import suppress
from importlib.resources import files
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple

from swarmgate.config import schema
from swarmgate.core.priority import BY_LABEL, PRIORITIES, Priority
from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable

if TYPE_CHECKING:
    from swarmgate.semantic.embedder import Vectors

WAIT_SECONDS_MAX = 2.0
LOAD_WAIT_SECONDS_MAX = 15.0  # after the start, for which calls wait while the model loads
BACKLOG_MAX = 500
_RIDGE = 1.0
_OWN_EXAMPLE_WEIGHT = 5.0
_OWN_EXAMPLE_LIKENESS = 0.75  # this close to one of the user's own examples, that example decides
_CRITICAL_LEAD = 0.05
_TRIVIAL_LEAD = 0.12
_TRIVIAL_CRITICAL_SCORE_MAX = 0.3


class Example(Struct, frozen=True):
    text: str
    priority: Priority
    own: bool = False


class Judgement(Struct, frozen=True):
    priority: Priority
    scores: list[float]
    nearest: list[tuple[Example, float]]


def shipped_examples() -> list[Example]:
    lines = files(__package__).joinpath("examples.tsv").read_text("utf-8").splitlines()
    rows = (line.split("\t") for line in lines if line and not line.startswith("#"))
    return [Example(text, BY_LABEL[label]) for label, text in rows]


class Classifier:
    def __init__(self, embedder: Embedder, settings: schema.Classifier) -> None:
        self.settings = settings
        self._embedder = embedder
        self._examples = shipped_examples() + [
            Example(text, priority, own=True)
            for priority, texts in zip(PRIORITIES, astuple(settings.examples), strict=True)
            for text in texts
        ]
        self._fitted: tuple[Vectors, Vectors] | None = None
        self._load_wait_ends_at = 0.0

    @property
    def state(self) -> str:
        return "ready" if self._fitted else "unavailable" if self._embedder.error else "loading"

    def warm_up(self) -> None:
        self._load_wait_ends_at = asyncio.get_running_loop().time() + LOAD_WAIT_SECONDS_MAX
        self._embedder.submit(self._fit_if_possible)

    async def priority(self, text: str) -> Priority | None:
        """None when no verdict can be had in time: a call never fails, or waits long, for the classifier."""
        seconds = WAIT_SECONDS_MAX if self._fitted else self._load_wait_ends_at - asyncio.get_running_loop().time()
        if self._embedder.backlog < BACKLOG_MAX:
            with suppress(EmbedderUnavailable, TimeoutError):
                async with asyncio.timeout(max(0.05, seconds)):
                    return (await self._embedder.submit(lambda: self.judge(text))).priority
        return None

    def judge(self, text: str) -> Judgement:
        """It blocks, and raises EmbedderUnavailable."""
        vectors, weights = self._fitted or self._fit()
        vector = self._embedder.embed([text])[0]
        scores, likeness = (vector @ weights + 1 / 3).tolist(), vectors @ vector
        nearest = [(self._examples[index], float(likeness[index])) for index in likeness.argsort()[:-6:-1]]
        own = (example.priority for example, alike in nearest if example.own and alike >= _OWN_EXAMPLE_LIKENESS)
        priority = next(own, _verdict(*scores))
        return Judgement(max(priority, BY_LABEL[self.settings.max_priority]), scores, nearest)

    def _fit_if_possible(self) -> None:
        with suppress(EmbedderUnavailable):
            self._fit()

    def _fit(self) -> "tuple[Vectors, Vectors]":
        import numpy as np

        vectors = self._embedder.embed([example.text for example in self._examples])
        targets = np.eye(3)[[example.priority for example in self._examples]] - 1 / 3
        weighted = vectors.T * [_OWN_EXAMPLE_WEIGHT if example.own else 1.0 for example in self._examples]
        weights = np.linalg.solve(weighted @ vectors + _RIDGE * np.eye(vectors.shape[1]), weighted @ targets)
        self._fitted = vectors, weights.astype(np.float32)
        return self._fitted


def _verdict(critical: float, standard: float, trivial: float) -> Priority:
    if critical > max(standard, trivial) + _CRITICAL_LEAD:
        return Priority.CRITICAL
    if trivial > standard + _TRIVIAL_LEAD and critical < _TRIVIAL_CRITICAL_SCORE_MAX:
        return Priority.TRIVIAL
    return Priority.STANDARD
