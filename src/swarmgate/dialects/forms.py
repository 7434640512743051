"""Reads and changes one field of a `multipart/form-data` body, and leaves its files untouched.

The standard library's parser goes through an upload line by line, which would hold up the event loop for seconds.
"""

import re
from collections.abc import Iterator
from email.message import Message
from typing import NamedTuple

from swarmgate.core.refusal import BadCall

FIELDS_MAX = 1_000
_HEAD_BYTES_MAX = 4_096
_NAME = re.compile(rb'(?im)^content-disposition:\s*form-data\s*;(?:[^\r\n"]*"[^\r\n"]*"\s*;)*?\s*name="?([^";\r\n]*)')


class Field(NamedTuple):
    """One part of a form, and where its value lies in the body."""

    name: str
    start: int
    end: int
    is_file: bool


def is_form(body: bytes) -> bool:
    """For a body that has passed `check_boundary`."""
    return body.startswith(b"--")


def check_boundary(body: bytes, content_type: str) -> None:
    """The other functions take the boundary from the first line, so that must be the provider's too. Raises BadCall."""
    header = Message()
    header["content-type"] = content_type
    boundary = header.get_boundary()
    if (boundary or is_form(body)) and not body.startswith(f"--{boundary}\r\n".encode(errors="replace")):
        raise BadCall("The form does not begin with the boundary that its Content-Type names.")


def fields_in(body: bytes) -> Iterator[Field]:
    """Raises BadCall."""
    at = body.index(b"\r\n")
    separator = b"\r\n" + body[:at]
    for _ in range(FIELDS_MAX):
        end = body.find(separator, at)
        if end < 0:
            return
        head_end = body.find(b"\r\n\r\n", at, min(end + 2, at + _HEAD_BYTES_MAX))
        head = body[at:head_end] if head_end >= 0 else b""
        if not (name := _NAME.search(head)):
            raise BadCall("The form has a part with no name.")
        yield Field(name[1].decode(errors="replace"), min(end, head_end + 4), end, b"filename" in head)
        at = end + len(separator)
    raise BadCall(f"The form has more than {FIELDS_MAX:,} parts. Send less.", 413)


def with_field(body: bytes, name: str, value: str) -> bytes:
    """The body with this value in the field, which is added if it is missing."""
    field = next((each for each in fields_in(body) if each.name == name), None)
    if field:
        return body[: field.start] + value.encode() + body[field.end :]
    first_line = body[: body.index(b"\r\n")]
    return first_line + f'\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'.encode() + body
