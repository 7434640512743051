"""Turns texts into vectors, such that texts with similar meanings have vectors that point the same way.

The model is all-MiniLM-L6-v2, as int8 ONNX. It is downloaded and loaded when it is first needed, so a gateway that
neither classifies nor routes by meaning never pays for it or for its libraries.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

T = TypeVar("T")

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
DIMENSIONS = 384
TOKENS_MAX = 256
CHARACTERS_MAX = 2_000
RELOAD_SECONDS = 60.0  # after a failed load, before the next attempt

log = logging.getLogger(__name__)


class EmbedderUnavailable(Exception):
    """The model could not be downloaded or loaded."""


class Embedder:
    """The model, and the one thread that runs it so that the event loop is not blocked.

    The model's files are read from `folder`, or from the Hugging Face cache if there is none. `error` says why the
    last attempt to load them failed.
    """

    def __init__(self, folder: str | None = None) -> None:
        self.error: str | None = None
        self._folder = folder
        self._model: tuple[Any, Any] | None = None  # the ONNX session and the tokenizer
        self._failed_at = 0.0
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    @property
    def loaded(self) -> bool:
        return self._model is not None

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

        session, tokenizer = self._model or self._load()
        vectors = np.zeros((len(texts), DIMENSIONS), np.float32)
        # Texts go one at a time. The int8 model scales a batch as a whole, so a vector would depend on its neighbours.
        for row, text in enumerate(texts):
            # JSON can carry a lone surrogate, which the tokenizer would refuse.
            valid_text = text[:CHARACTERS_MAX].encode(errors="replace").decode()
            ids = np.array([tokenizer.encode(valid_text).ids], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            token_vectors = session.run(None, inputs)[0][0]
            mean = token_vectors.mean(axis=0)
            vectors[row] = mean / np.linalg.norm(mean)
        return vectors

    def _serve(self) -> None:
        while job := self._work.get():
            work, future = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    def _load(self) -> tuple[Any, Any]:
        if self.error and time.monotonic() - self._failed_at < RELOAD_SECONDS:
            raise EmbedderUnavailable(self.error)
        try:
            self._model = _open_model(*map(self._local_path, FILES))
        except Exception as error:  # The hub, onnxruntime and tokenizers each raise errors of their own.
            self._failed_at = time.monotonic()
            first_line = str(error).partition("\n")[0]
            self.error = f"{self._folder or REPOSITORY} could not be loaded: {first_line}"
            log.warning("%s", self.error)
            raise EmbedderUnavailable(self.error) from error
        self.error = None
        return self._model

    def _local_path(self, file: str) -> str:
        """Where one of the model's files is on disk. It is downloaded if it is not in the cache."""
        if self._folder:
            return str(Path(self._folder).expanduser() / file)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(REPOSITORY, file)
        return cached if isinstance(cached, str) else hf_hub_download(REPOSITORY, file)


def _open_model(model_path: str, tokenizer_path: str) -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # One thread is enough, and leaves the other cores to the event loop.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.padding = None
    tokenizer.truncation = Truncation(max_length=TOKENS_MAX)
    return session, tokenizer.compile()
