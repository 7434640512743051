"""Gives a priority to a prompt that declares none, from its likeness to labelled examples.

A ridge regression over the examples' vectors gives each priority a score. A prompt is `standard` unless another
priority has a clear lead. `trivial` needs the larger lead, since holding back urgent work is the worse mistake.
"""

import asyncio
from contextlib import suppress
from importlib.resources import files
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple

from swarmgate.config import schema
from swarmgate.core import tuning
from swarmgate.core.priority import BY_LABEL, PRIORITIES, Priority
from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable

if TYPE_CHECKING:
    from swarmgate.semantic.embedder import Vectors

WAIT_SECONDS_MAX = 2.0
LOAD_WAIT_SECONDS_MAX = 15.0  # for this long after the start, calls wait for the model to load
BACKLOG_MAX = 500
_WAIT_SECONDS_MIN = 0.05
_NEAREST_EXAMPLES = 5
_MEAN_SCORE = 1 / 3  # the three scores add up to 1, and the regression predicts how far each is from this


class Example(Struct, frozen=True):
    """A prompt with the priority that it should get."""

    text: str
    priority: Priority
    own: bool = False  # it comes from the user's config, and was not shipped with Swarmgate


class Judgement(Struct, frozen=True):
    """A prompt's priority, with the evidence for it."""

    priority: Priority
    scores: list[float]  # by priority
    nearest: list[tuple[Example, float]]  # each with its cosine similarity, the nearest first


def shipped_examples() -> list[Example]:
    lines = files(__package__).joinpath("examples.tsv").read_text("utf-8").splitlines()
    rows = (line.split("\t") for line in lines if line and not line.startswith("#"))
    return [Example(text, BY_LABEL[label]) for label, text in rows]


class Classifier:
    """The examples, and the regression that is fitted to them. All its heavy work runs on the embedder's thread."""

    def __init__(self, embedder: Embedder, settings: schema.Classifier) -> None:
        self.settings = settings
        self._embedder = embedder
        self._examples = shipped_examples() + [
            Example(text, priority, own=True)
            for priority, texts in zip(PRIORITIES, astuple(settings.examples), strict=True)
            for text in texts
        ]
        self._fitted: tuple[Vectors, Vectors] | None = None  # the examples' vectors, and the weights
        self._load_wait_ends_at = 0.0

    @property
    def state(self) -> str:
        """`ready`, `loading` or `unavailable`, as the status page shows it."""
        if self._fitted:
            return "ready"
        return "unavailable" if self._embedder.error else "loading"

    def warm_up(self) -> None:
        """Begin to load the model and fit the regression, without waiting for either."""
        self._load_wait_ends_at = asyncio.get_running_loop().time() + LOAD_WAIT_SECONDS_MAX
        self._embedder.submit(self._fit_if_possible)

    async def priority(self, text: str) -> Priority | None:
        """The text's priority, or None if it cannot be had in time. No call fails or waits long for the classifier."""
        if self._embedder.backlog >= BACKLOG_MAX:
            return None
        seconds = WAIT_SECONDS_MAX if self._fitted else self._load_wait_ends_at - asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(max(_WAIT_SECONDS_MIN, seconds)):
                judgement = await self._embedder.submit(lambda: self.judge(text))
        except (EmbedderUnavailable, TimeoutError):
            return None
        return judgement.priority

    def judge(self, text: str) -> Judgement:
        """Classify a text on the calling thread, which this blocks. Raises EmbedderUnavailable."""
        example_vectors, weights = self._fitted or self._fit()
        vector = self._embedder.embed([text])[0]
        scores = (vector @ weights + _MEAN_SCORE).tolist()
        likeness = example_vectors @ vector
        nearest_indexes = likeness.argsort()[::-1][:_NEAREST_EXAMPLES]
        nearest = [(self._examples[index], float(likeness[index])) for index in nearest_indexes]
        close_own = [example for example, alike in nearest if example.own and alike >= tuning.OWN_EXAMPLE_LIKENESS]
        priority = close_own[0].priority if close_own else _priority_from_scores(*scores)
        # A larger number is a lower priority, so `max` holds the result to the configured ceiling.
        return Judgement(max(priority, BY_LABEL[self.settings.max_priority]), scores, nearest)

    def _fit_if_possible(self) -> None:
        with suppress(EmbedderUnavailable):
            self._fit()

    def _fit(self) -> "tuple[Vectors, Vectors]":
        import numpy as np

        vectors = self._embedder.embed([example.text for example in self._examples])
        targets = np.eye(3)[[example.priority for example in self._examples]] - _MEAN_SCORE
        weighted = vectors.T * [tuning.OWN_EXAMPLE_WEIGHT if example.own else 1.0 for example in self._examples]
        weights = np.linalg.solve(
            weighted @ vectors + tuning.CLASSIFIER_RIDGE * np.eye(vectors.shape[1]), weighted @ targets
        )
        self._fitted = vectors, weights.astype(np.float32)
        return self._fitted


def _priority_from_scores(critical: float, standard: float, trivial: float) -> Priority:
    if critical > max(standard, trivial) + tuning.CRITICAL_LEAD:
        return Priority.CRITICAL
    if trivial > standard + tuning.TRIVIAL_LEAD and critical < tuning.TRIVIAL_CRITICAL_SCORE_MAX:
        return Priority.TRIVIAL
    return Priority.STANDARD
