"""Turns texts into vectors, such that texts with similar meanings have vectors that point the same way.

The default model is all-MiniLM-L6-v2, as int8 ONNX. A model is downloaded and loaded when it is first needed, so a
gateway that neither classifies nor routes by meaning never pays for it or for its libraries.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from swarmgate.config import schema
from swarmgate.semantic.model_files import DEFAULT_REPOSITORY, model_files, name_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from swarmgate.semantic.sentence_model import SentenceModel

    Vectors = NDArray[np.float32]

T = TypeVar("T")

CHARACTERS_MAX = 2_000
RELOAD_SECONDS = 60.0  # after a failed load, before the next attempt

log = logging.getLogger(__name__)


class EmbedderUnavailable(Exception):
    """The model could not be downloaded or loaded."""


class Embedder:
    """The model, and the one thread that runs it so that the event loop is not blocked.

    `error` says why the last attempt to load the model failed.
    """

    def __init__(self, settings: schema.Embedder | None = None, *, logs_failures: bool = True) -> None:
        self.error: str | None = None
        self._logs_failures = logs_failures
        self._settings = settings or schema.Embedder()
        self._model: SentenceModel | None = None
        self._failed_at = 0.0
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    @property
    def loaded(self) -> bool:
        return self._model is not None

    @property
    def space(self) -> str | None:
        """A name that only models with comparable vectors share. None until the model is loaded."""
        return self._model.space if self._model else None

    @property
    def backlog(self) -> int:
        """How many pieces of work are waiting for the thread."""
        return self._work.qsize()

    def submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Run `work` on the embedder's thread, in order. Work that is cancelled before it starts is skipped."""
        if self._thread is None:
            # We use a daemon thread and not an executor, so that a download that hangs cannot keep the process alive.
            self._thread = threading.Thread(target=self._serve, name="embedder", daemon=True)
            self._thread.start()
        future: Future[T] = Future()
        self._work.put((work, future))
        return asyncio.wrap_future(future)

    def close(self) -> None:
        if self._thread:
            self._work.put(None)
            self._thread.join(timeout=1)

    def embed(self, texts: Sequence[str]) -> "Vectors":
        """A unit vector for each text. This blocks the calling thread. Raises EmbedderUnavailable."""
        import numpy as np

        model = self._model or self._load()
        vectors = np.zeros((len(texts), model.dimensions), np.float32)
        # Texts go one at a time. The int8 model scales a batch as a whole, so a vector would depend on its neighbours.
        for row, text in enumerate(texts):
            # JSON can carry a lone surrogate, which the tokenizer would refuse.
            vectors[row] = model.vector_of(text[:CHARACTERS_MAX].encode(errors="replace").decode())
        return vectors

    def _serve(self) -> None:
        while job := self._work.get():
            work, future = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    def _load(self) -> "SentenceModel":
        if self.error and time.monotonic() - self._failed_at < RELOAD_SECONDS:
            raise EmbedderUnavailable(self.error)
        try:
            from swarmgate.semantic.sentence_model import SentenceModel

            is_default = self._settings in (schema.Embedder(), schema.Embedder(model=DEFAULT_REPOSITORY))
            self._model = SentenceModel(model_files(self._settings), self._settings.prefix, is_default=is_default)
        except Exception as error:  # The hub, onnxruntime and tokenizers each raise errors of their own.
            self._failed_at = time.monotonic()
            first_line = str(error).partition("\n")[0]
            self.error = f"{name_of(self._settings)} could not be loaded: {first_line}"
            if self._logs_failures:
                log.warning("%s", self.error)
            raise EmbedderUnavailable(self.error) from error
        self.error = None
        return self._model
