"""Reads the message that a worker is sent, and refuses one with a part that the worker does not accept."""

import re
from collections.abc import Sequence
from dataclasses import replace

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.parts import File, Reply, from_parts
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.a2a_files import DATA_TYPE, UNKNOWN_TYPE, bare_type, is_covered
from swarmgate.dialects.bodies import Json, objects_in
from swarmgate.dialects.jsonrpc import RpcError

_MEDIA_RANGE = re.compile(r"\*/\*|[\w.+-]+/(\*|[\w.+-]+)", re.ASCII)
_CONTENT_MEMBERS = ("text", "raw", "url", "data")
_PART_MEMBERS = (*_CONTENT_MEMBERS, "filename", "mediaType", "metadata")
_MESSAGE_MEMBERS = ("messageId", "contextId", "metadata", "extensions", "referenceTaskIds")


def media_ranges(accepts: Sequence[str]) -> list[str]:
    """A worker's `accepts`, in lower case and without parameters. Raises ValueError."""
    given = accepts.split(",") if isinstance(accepts, str) else accepts
    for each in given:
        if not isinstance(each, str) or not _MEDIA_RANGE.fullmatch(bare_type(each)):
            raise ValueError(f'`accepts` lists media types, such as "application/pdf" or "image/*", not {each!r}.')
    return [bare_type(each) for each in given]


def contents_of(message: Json, accepts: Sequence[str]) -> Reply:
    """Text is always accepted, and so is everything else if `accepts` is empty. Raises RpcError."""
    parts = objects_in(message.get("parts"))
    if any(part and part.keys().isdisjoint(_CONTENT_MEMBERS) for part in parts):
        raise RpcError(jsonrpc.INVALID_PARAMS, f"Each part needs one of {', '.join(_CONTENT_MEMBERS)}.")
    try:
        contents = from_parts(parts, "\n")
    except SwarmgateError as error:
        raise RpcError(jsonrpc.INVALID_PARAMS, str(error)) from None
    contents = replace(contents, files=[_with_a_known_type(file) for file in contents.files])
    media_types = [file.media_type for file in contents.files] + ([] if contents.data is None else [DATA_TYPE])
    for media_type in media_types:
        if accepts and not is_covered(media_type, accepts):
            explanation = f"This worker accepts text and {', '.join(accepts)}, and not {media_type[:100]}."
            raise RpcError(a2a.WRONG_CONTENT_TYPE, explanation)
    return contents


def for_the_history(message: Json) -> Json:
    """The message with the members that A2A requires and no others, since a strict client may read it back."""
    parts = [_only(_PART_MEMBERS, part) for part in objects_in(message.get("parts")) if part]
    return a2a.new_message("") | _only(_MESSAGE_MEMBERS, message) | {"parts": parts}


def _with_a_known_type(file: File) -> File:
    """Many clients give every file the type that means "unknown". The mesh then goes by its name, and so does this."""
    return replace(file, media_type="") if bare_type(file.media_type) == UNKNOWN_TYPE else file


def _only(names: Sequence[str], members: Json) -> Json:
    return {name: members[name] for name in names if members.get(name) is not None}
