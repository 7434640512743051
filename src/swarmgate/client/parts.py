"""Text, files and data, and the parts in which A2A 1.0 carries them."""

import base64
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from swarmgate.client.errors import SwarmgateError
from swarmgate.dialects.a2a_files import DATA_TYPE, UNKNOWN_TYPE, decode_raw, guess_type
from swarmgate.dialects.bodies import Json

TEXT_TYPE = "text/plain"
REPLY_METADATA = {"swarmgate": "reply"}  # It marks the artifact that holds a worker's `Reply`.


@dataclass(frozen=True, repr=False)
class File:
    """A file that goes to an agent or comes from one: either its `content`, or a `url` at which it can be had.

    Swarmgate never fetches the URL, and never writes a file by the name. Both are whatever the sender chose.
    Without a `media_type`, it is guessed from the name, or else from the URL.
    """

    content: bytes | None = None
    name: str = ""
    media_type: str = ""
    url: str | None = None

    def __post_init__(self) -> None:
        if (self.content is None) == (self.url is None):
            raise SwarmgateError("A File has either `content` or a `url`: give one of them.")
        if not isinstance(self.content, bytes | bytearray | memoryview | None):
            raise SwarmgateError(
                f"A File's content is bytes, not {type(self.content).__name__}. "
                "Use File.read(path) for a file on disk, text.encode() for text, or File(url=...) for a link."
            )
        for member, value in (("name", self.name), ("media_type", self.media_type), ("url", self.url or "")):
            if not isinstance(value, str):
                raise SwarmgateError(f"A File's {member} is a string, not {type(value).__name__}.")
        if self.content is not None:
            object.__setattr__(self, "content", bytes(self.content))
        if not self.media_type:
            link = (self.url or "").partition("#")[0].partition("?")[0]
            object.__setattr__(self, "media_type", guess_type(self.name) or guess_type(link) or UNKNOWN_TYPE)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, media_type: str = "") -> Self:
        """The file at this path, under its own name without the directory. Raises OSError."""
        source = Path(path).expanduser()
        return cls(source.read_bytes(), source.name, media_type)

    def __repr__(self) -> str:
        # A URL's query often holds a signature, which a log should not get.
        source = f"url={self.url.partition('?')[0]!r}" if self.url else f"{len(self.content or b''):,} bytes"
        return f"File({self.name!r}, {self.media_type!r}, {source})"


@dataclass(frozen=True)
class Reply:
    """What a worker's function returns when it has more than one thing to give: text, files, and data that is JSON."""

    text: str = ""
    files: Sequence[File] = ()
    data: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise SwarmgateError(f"The text is a string, not {type(self.text).__name__}. Give JSON as `data`.")
        object.__setattr__(self, "files", _as_files(self.files))


def to_parts(text: str = "", files: Iterable[File] | File = (), data: Any = None) -> list[Json]:
    """The parts for these contents. There is always one, since A2A has no empty message. Raises SwarmgateError."""
    others = [_file_part(file) for file in _as_files(files)]
    if data is not None:
        others.append({"data": as_json(data), "mediaType": DATA_TYPE})
    return [{"text": _encodable(text)}, *others] if text or not others else others


def from_parts(parts: Iterable[Json], separator: str = "") -> Reply:
    """The contents of these parts. Raises SwarmgateError if a file is malformed.

    Texts are joined with `separator`. The `data` is that of the one data part, or a list if there are several.
    """
    texts: list[str] = []
    files: list[File] = []
    values: list[Any] = []
    for part in parts:
        if isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif _is_file(part):
            files.append(_file_in(part))
        elif "data" in part:
            values.append(part["data"])
    return Reply(separator.join(texts), files, values[0] if len(values) == 1 else values or None)


def _is_file(part: Json) -> bool:
    return part.get("raw") is not None or part.get("url") is not None


def _as_files(files: object) -> tuple[File, ...]:
    if files is None:
        return ()
    given = tuple(files) if isinstance(files, Iterable) and not isinstance(files, str | bytes) else (files,)
    for file in given:
        if not isinstance(file, File):
            raise SwarmgateError(
                f"Each of `files` is a swarmgate.File, not {type(file).__name__}. File.read(path) makes one."
            )
    return given


def _encodable(text: str) -> str:
    """A lone surrogate, as in a file name that was not UTF-8, cannot be sent. It becomes a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def as_json(data: Any) -> Any:
    """A copy, as the receiver will see it. So both modes agree, and the sender may go on changing the original."""
    try:
        return json.loads(json.dumps(data, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise SwarmgateError(f"The data is not JSON: {error}") from None


def _file_part(file: File) -> Json:
    part: Json = {"url": file.url} if file.content is None else {"raw": base64.b64encode(file.content).decode()}
    if file.name:
        part["filename"] = _encodable(file.name)
    return part | {"mediaType": file.media_type}


def _file_in(part: Json) -> File:
    name = part.get("filename") or ""
    media_type = part.get("mediaType") or ""
    raw = part.get("raw")
    if raw is None:
        return File(None, name, media_type, part["url"])
    try:
        content = decode_raw(raw)
    except (ValueError, AttributeError):
        raise SwarmgateError("A file's `raw` is not base64.") from None
    return File(content, name, media_type)
