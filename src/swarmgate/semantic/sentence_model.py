"""Runs an ONNX sentence model, and brings its similarities to the scale on which the matcher's bars were set."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnxruntime
import xxhash
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from swarmgate.core import tuning
from swarmgate.semantic.model_files import DEFAULT_SPACE, ModelFiles

Vector = NDArray[np.float32]

_DEFAULT_ONNX_DIGEST = "8e4a37a2f1948698"
_DEFAULT_TOKENS_MAX = 256
# Each input that a model may take, from the ids of a text's tokens.
_INPUTS: dict[str, Callable[[list[int]], Sequence[int]]] = {
    "input_ids": lambda ids: ids,
    "attention_mask": lambda ids: [1] * len(ids),
    "token_type_ids": lambda ids: [0] * len(ids),
    "position_ids": lambda ids: range(len(ids)),
}
_NEGLIGIBLE = 1e-3
_POOL: dict[str, Callable[[Vector], Vector]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "last": lambda tokens: tokens[-1],
}


class SentenceModel:
    """A loaded model. Two models have the same `space` only if their vectors can be compared.

    Many models give all their vectors one large part in common: e5 finds any two sentences 0.75 alike. So for any
    model but the default we embed some unrelated sentences, and take the direction of their mean out of every vector.
    """

    def __init__(self, model: ModelFiles, prefix: str, *, is_default: bool) -> None:
        """A copy of the default model is known by its content. Raises whatever onnxruntime and tokenizers raise."""
        self._prefix = prefix
        self._pool = _POOL[model.pooling]
        self._session = _session(model.onnx)
        self._input_types = _input_types(self._session)
        outputs = [output.name for output in self._session.get_outputs()]
        # A model with this output pools for itself, and may have further layers after that.
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        onnx_digest = _digest(model.onnx, model.onnx.with_name(f"{model.onnx.name}_data"))
        is_default = is_default or (onnx_digest, model.pooling, prefix) == (_DEFAULT_ONNX_DIGEST, "mean", "")
        tokenizer = Tokenizer.from_file(str(model.tokenizer))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=_DEFAULT_TOKENS_MAX if is_default else model.tokens_max)
        self._tokenizer = tokenizer.compile()
        self._common: Vector | None = None
        self.space = DEFAULT_SPACE
        self.dimensions = self._checked_dimensions()
        if not is_default:
            sentences = _unrelated_sentences()
            self._common = _unit(np.mean([self.vector_of(sentence) for sentence in sentences], axis=0))
            recipe = (onnx_digest, _digest(model.tokenizer), model.pooling, prefix, *sentences)
            self.space = xxhash.xxh3_64_hexdigest("\n".join(recipe).encode())

    def vector_of(self, text: str) -> Vector:
        """A unit vector, or zeros if the model makes nothing of the text."""
        ids = self._ids(text)
        if not ids:
            return np.zeros(self.dimensions, np.float32)
        vector = _unit(self._pooled(ids))
        if self._common is None:
            return vector
        own_part = vector - (vector @ self._common) * self._common
        if np.linalg.norm(own_part) < _NEGLIGIBLE:
            return np.zeros_like(vector)
        share = tuning.UNRELATED_SIMILARITY
        return _unit((1 - share) ** 0.5 * _unit(own_part) + share**0.5 * self._common)

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(self._prefix + text).ids

    def _checked_dimensions(self) -> int:
        vector = self._pooled(self._ids("a text"))
        if vector.ndim != 1 or len(vector) < 2 or not np.isfinite(vector).all():
            raise ValueError(f"its output {self._output} is not a vector for the text, nor one for each token")
        return len(vector)

    def _pooled(self, ids: list[int]) -> Vector:
        inputs: dict[str, NDArray[np.integer]] = {
            name: np.array([_INPUTS[name](ids)], kind) for name, kind in self._input_types.items()
        }
        output: Vector = self._session.run([self._output], inputs)[0][0].astype(np.float32, copy=False)
        return self._pool(output) if output.ndim == 2 else output


def _session(onnx: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # One thread is enough, and leaves the other cores to the event loop.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(onnx), options, providers=["CPUExecutionProvider"])


def _input_types(session: onnxruntime.InferenceSession) -> dict[str, type]:
    inputs = session.get_inputs()
    if unknown := [each.name for each in inputs if each.name not in _INPUTS]:
        raise ValueError(f"it is not a sentence model: it needs the input {unknown[0]}")
    return {each.name: np.int32 if each.type == "tensor(int32)" else np.int64 for each in inputs}


def _digest(*paths: Path) -> str:
    """Of those of the files that exist."""
    digest = xxhash.xxh3_64()
    for path in filter(Path.exists, paths):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _unrelated_sentences() -> list[str]:
    lines = files(__package__).joinpath("unrelated.txt").read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def _unit(vector: Vector) -> Vector:
    length = np.linalg.norm(vector)
    return vector / length if 0 < length < np.inf else np.zeros_like(vector)
