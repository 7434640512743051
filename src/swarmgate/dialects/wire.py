"""What every wire format provides, so that the rest of the gateway need not know which one a call uses."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from swarmgate.core.conversations import Prompt
from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.bodies import Json, encode, members_of
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.stored_ids import FILE_KEYS, hashes_of_ids

NO_NEEDS = Needs()
_TIER = re.compile(rb'"(\w{1,40})"')


@dataclass(slots=True)
class ModelRequest:
    """A caller's request to a model: its body exactly as it came, and what the gateway has read from it."""

    body: bytes
    knobs: Knobs
    prompt: Prompt
    stream: bool = False
    needs: Needs = NO_NEEDS
    generates: bool = True  # False for an embedding, which has no output, no conversation and no steps
    lacks_stream_usage: bool = False  # it is a stream that will omit its token counts unless we ask for them
    # No step may change these: the body has no place for them, or sets them in another way.
    fixed_knobs: tuple[str, ...] = ()
    resumes: bool = False  # the provider refuses it unless its knobs are those of the call that it continues
    tier: str = ""  # the service tier that it names, such as `flex`

    @property
    def names_stored_files(self) -> bool:
        """Whether it refers to files that its provider holds. Such a call cannot move to another provider."""
        return bool(self.stored_file_hashes())

    def stored_file_hashes(self, start: int = 0) -> list[int]:
        """Of the files that it names. With `start`, only the messages from that index on are searched."""
        if start and isinstance(self.prompt, MessagePrompt):
            return hashes_of_ids(self.prompt.structured_content(start), FILE_KEYS)
        return hashes_of_ids(self.body, FILE_KEYS)


@dataclass(slots=True)
class ReplySummary:
    """What the gateway has learned from a whole reply, or from the events of a stream that it has read so far."""

    usage: Usage | None = None
    output_counted: bool = True  # False while `usage` comes from a stream's first event, which precedes the output
    side_usage: Usage | None = None  # tokens that are billed but are no part of the conversation, as for a compaction
    finished: bool = False  # at least one answer has ended; where several were asked for, the others may not have
    saw_done: bool = False  # the stream has sent `[DONE]`
    in_background: bool = False  # the work goes on after this reply, and we will not learn what it used
    cut_by_cap: bool = False  # an answer stopped because it reached the cap on output tokens
    error: Json | None = None
    text_bytes: int = 0  # the size of the output, from which tokens are estimated if the provider reports none
    has_content: bool = False  # some of the answer has arrived, and not only the events that open a stream


class Format(ABC):
    """One wire format: how to read its requests and replies, and how to change a request's knobs."""

    errors_like: str  # the API whose error shape its callers expect
    path: str  # under the API's root
    ends_with_done = False  # its streams end with the event `[DONE]`
    signature_keys: tuple[bytes, ...] = ()  # members of a reply whose values come back in the next call

    @abstractmethod
    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        """Read a caller's request, taking its knobs through `bounded_knobs`. Raises BadCall."""

    @abstractmethod
    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """Write each knob that differs between `asked` and `sent` into the body's top-level members.

        The members start out as raw JSON, and those that are left alone keep their bytes.
        """

    @abstractmethod
    def read(self, event: Json, summary: ReplySummary) -> None:
        """Add a whole reply, or one event of a stream, to the summary."""

    @abstractmethod
    def error_event(self, message: str) -> bytes:
        """An event that makes this format's SDK raise an error in the middle of a stream."""

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        """The body with the knobs `sent` in place of `asked`. Every other member keeps its bytes."""
        members = members_of(body)
        self.write_knobs(members, asked, sent)
        return encode(members)


def model_name(in_body: str | None, in_path: str | None) -> str:
    """The model that a call asks for. A name in the path wins, as it does at the provider. Raises BadCall."""
    name = in_path or in_body
    if not name:
        raise BadCall("The body names no model.")
    return name


def tier_name(member: Raw) -> str:
    """A service tier as a request names it. Anything but a short word is left for the provider to judge."""
    match = _TIER.fullmatch(member) if member else None
    return match[1].decode().lower() if match else ""
