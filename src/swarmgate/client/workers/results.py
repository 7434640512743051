"""Turns what a worker's function gives into parts, and keeps a job's result within what a gateway can read."""

import logging
from contextlib import suppress

from swarmgate.client.answers import Answer, reply_of
from swarmgate.client.errors import SwarmgateError
from swarmgate.client.parts import File, Reply, as_json, to_parts
from swarmgate.dialects.bodies import Json, encode

# Sizes are those of the JSON, in which a file is a third larger than it is. A gateway reads a reply of 32 MB,
# an event of 16 MB and a million values. These limits leave room for the rest of the task.
RESULT_BYTES_MAX = 30_000_000
CHUNK_BYTES_MAX = 15_000_000
RESULT_VALUES_MAX = 850_000
_ESCAPED_CHARACTER_BYTES = 6  # as in \u0000
_ADVICE = "Store it somewhere, and return File(url=...)."

log = logging.getLogger("swarmgate")


class ResultMeter:
    """Counts the pieces of one job's result, and refuses the one that would take it past a limit."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._values = 0

    def chunks_of(self, piece: object) -> list[list[Json]]:
        """The piece's parts, in chunks that each fit in one event. Raises SwarmgateError."""
        reply = _as_reply(piece)
        # This first check spares the encoding of a piece that cannot fit.
        self._check_room(len(reply.text) + sum(len(file.content or b"") for file in reply.files))
        parts = to_parts(reply.text, reply.files, reply.data)
        encoded = encode(parts)
        self._check_room(len(encoded))
        self._values += sum(encoded.count(mark) for mark in (b",", b"{", b"["))
        if self._values > RESULT_VALUES_MAX:
            raise SwarmgateError(
                f"The result has more than {RESULT_VALUES_MAX:,} commas and opening brackets. Return it as a File."
            )
        chunks = [parts] if len(encoded) <= CHUNK_BYTES_MAX else [[small] for part in parts for small in _split(part)]
        self.size_bytes += len(encoded)
        return chunks

    def _check_room(self, size_bytes: int) -> None:
        if self.size_bytes + size_bytes > RESULT_BYTES_MAX:
            raise SwarmgateError(f"The result is larger than {RESULT_BYTES_MAX:,} bytes as JSON. {_ADVICE}")


def _as_reply(piece: object) -> Reply:
    if isinstance(piece, Reply):
        return piece
    if isinstance(piece, Answer):
        return reply_of(piece)
    if isinstance(piece, File):
        return Reply(files=[piece])
    if isinstance(piece, list | tuple) and piece and all(isinstance(item, File) for item in piece):
        return Reply(files=piece)
    if isinstance(piece, dict | list):
        with suppress(SwarmgateError):  # One that is not JSON is text, as anything else is.
            return Reply(data=as_json(piece))
    if _holds_a_file(piece):
        raise SwarmgateError(
            f"A File cannot be sent inside a {type(piece).__name__} like this one. "
            "Return Reply(text, files=[...], data=...), with each File in `files`."
        )
    if isinstance(piece, bytes | bytearray | memoryview):
        log.warning("A worker gave bytes, which are sent as their str(). Give File(content, name), or decode them.")
    return Reply(str(piece))


def _holds_a_file(piece: object) -> bool:
    unseen = [piece]
    seen: set[int] = set()  # A container may hold itself.
    while unseen:
        value = unseen.pop()
        if isinstance(value, File) or (isinstance(value, Reply | Answer) and value.files):
            return True
        if isinstance(value, dict | list | tuple | set | frozenset) and id(value) not in seen:
            seen.add(id(value))
            unseen += [*value, *value.values()] if isinstance(value, dict) else value
    return False


def _split(part: Json) -> list[Json]:
    """Only text can be cut, since a caller joins text parts and no others."""
    if "text" in part:
        text = part["text"]
        length = CHUNK_BYTES_MAX // _ESCAPED_CHARACTER_BYTES
        return [{"text": text[start : start + length]} for start in range(0, len(text), length)]
    if len(encode(part)) > CHUNK_BYTES_MAX:
        what = "The data" if "data" in part else f"The file {part.get('filename', '')!r}"
        raise SwarmgateError(f"{what} is larger than {CHUNK_BYTES_MAX:,} bytes as JSON. {_ADVICE}")
    return [part]
