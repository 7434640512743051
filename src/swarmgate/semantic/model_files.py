"""Finds a sentence model's files, in a folder or on the model hub, and reads what they say of how to run it."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from swarmgate.config import schema

DEFAULT_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DEFAULT_SPACE = "default"  # What the default model's vectors are marked with.
ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
TOKENS_MAX = 512
_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"
_LENGTHS = {
    "sentence_bert_config.json": "max_seq_length",
    "tokenizer_config.json": "model_max_length",
    "config.json": "max_position_embeddings",
}
_POOLINGS: dict[str, schema.Pooling] = {"cls": "cls", "mean": "mean", "max": "max", "lasttoken": "last"}

_Find = Callable[[str], Path | None]  # Where a file is on disk, if the model has it.


class ModelFiles(NamedTuple):
    """A model that is on disk."""

    onnx: Path
    tokenizer: Path
    pooling: schema.Pooling = "mean"
    tokens_max: int = TOKENS_MAX


def name_of(settings: schema.Embedder) -> str:
    return settings.folder or settings.model or DEFAULT_REPOSITORY


def model_files(settings: schema.Embedder) -> ModelFiles:
    """Downloads what is not on disk yet. Raises ValueError, OSError or an error of the hub."""
    onnx_files = (settings.file,) if settings.file else ONNX_FILES
    if settings.folder:
        folder = Path(settings.folder).expanduser()
        if not folder.is_dir():
            raise ValueError("there is no such folder")
        find: _Find = lambda file: path if (path := folder / file).is_file() else None  # noqa: E731
    else:
        find = partial(_cached, name_of(settings))
        if not (find(_TOKENIZER) and any(map(find, onnx_files))):
            _download(name_of(settings), onnx_files)
    onnx = next(filter(None, map(find, onnx_files)), None)
    if onnx is None:
        hint = "Export the model to ONNX, or name its ONNX file in embedder.file"
        raise ValueError(f"it has no {' or '.join(onnx_files)}. {hint}")
    tokenizer = find(_TOKENIZER)
    if tokenizer is None:
        raise ValueError(f"it has no {_TOKENIZER}")
    return ModelFiles(onnx, tokenizer, settings.pooling or _pooling(find), _tokens_max(find))


def _cached(repository: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, file)
    return Path(path) if isinstance(path, str) else None


def _download(repository: str, onnx_files: tuple[str, ...]) -> None:
    """The ONNX file comes last. So a model that has it in the cache is whole, and needs the hub no more."""
    from huggingface_hub import hf_hub_download, list_repo_files
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    if repository == DEFAULT_REPOSITORY and onnx_files == ONNX_FILES:
        wanted = [_TOKENIZER, ONNX_FILES[0]]
    else:
        try:
            listed = list_repo_files(repository)
        except HfHubHTTPError as error:
            status = error.response.status_code
            if isinstance(error, GatedRepoError) or status not in (401, 403, 404):
                raise
            hint = "Check the name, and set HF_TOKEN if it is private"
            raise ValueError(f"the model hub has no such model, or refuses it ({status}). {hint}") from None
        onnx = next((file for file in onnx_files if file in listed), None)
        if onnx is None:
            return
        wanted = [file for file in (_TOKENIZER, _POOLING, *_LENGTHS, f"{onnx}_data", onnx) if file in listed]
    for file in wanted:
        hf_hub_download(repository, file)


def _pooling(find: _Find) -> schema.Pooling:
    """sentence-transformers states it as `pooling_mode: cls`, or as `pooling_mode_cls_token: true`."""
    stated = _read(find, _POOLING)
    flagged = (key.split("_")[2] for key, is_on in stated.items() if key.startswith("pooling_mode_") and is_on)
    mode = str(stated.get("pooling_mode") or next(flagged, "mean"))
    if mode not in _POOLINGS:
        raise ValueError(f"its pooling, {mode}, is not supported. Choose one in embedder.pooling")
    return _POOLINGS[mode]


def _tokens_max(find: _Find) -> int:
    lengths = (_read(find, file).get(key) for file, key in _LENGTHS.items())
    return min([TOKENS_MAX, *(length for length in lengths if isinstance(length, int) and length > 0)])


def _read(find: _Find, file: str) -> dict[str, Any]:
    path = find(file)
    if path is None:
        return {}
    with suppress(ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    raise ValueError(f"its {file} is not a JSON object")
