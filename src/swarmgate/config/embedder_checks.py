"""Mistakes in the section `embedder` that show without looking for the model."""

import re
from collections.abc import Iterator

from swarmgate.config.schema import Embedder

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def mistakes_about_embedder(embedder: Embedder) -> Iterator[str]:
    if embedder.model and embedder.folder:
        yield "embedder: give either `model` or `folder`, and not both"
    if embedder.model and not _HUB_NAME.fullmatch(embedder.model):
        hint = "for a model on disk, use `folder`"
        yield f"embedder.model: expected a name on the model hub, such as Xenova/all-MiniLM-L6-v2, and no URL; {hint}"
