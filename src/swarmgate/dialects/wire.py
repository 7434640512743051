"""What every wire format provides, so that the rest of the gateway need not know which one a call uses."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from swarmgate.core.conversations import Prompt
from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs
from swarmgate.core.prices import NO_UNITS, Units
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.bodies import Json, encode, members_of, write_if_changed
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.stored_ids import FILE_KEYS, hashes_of_ids

NO_NEEDS = Needs()
UNNAMED_MODEL = "default-model"  # stands for the model of a call that may leave the choice to its provider
SIDE_USAGES_MAX = 100  # in one reply; each figure is bounded, and this bounds their sum
_TIER = re.compile(rb'"(\w{1,40})"')
_HOUR_CACHE = re.compile(rb'"ttl"\s*:\s*"1h"')
_NAME_LENGTH_MAX = 200


class ModelRequest(Struct):
    """A caller's request to a model: its body exactly as it came, and what the gateway has read from it."""

    body: bytes
    knobs: Knobs
    prompt: Prompt
    stream: bool = False
    needs: Needs = NO_NEEDS
    generates: bool = True  # False for an embedding, an image and their like, which have no conversation and no steps
    lacks_stream_usage: bool = False  # it is a stream that will omit its token counts unless we ask for them
    # No step may change these: the body has no place for them, or sets them in another way.
    fixed_knobs: tuple[str, ...] = ()
    resumes: bool = False  # the provider refuses it unless its knobs are those of the call that it continues
    units: Units = NO_UNITS  # what it may be billed by, besides tokens
    unreported_output: int = 0  # the tokens of an answer that is not text, in case its reply does not count them
    cache_seconds: float | None = None  # how long it asks for its prompt to be cached
    is_fetched_later: bool = False  # what it makes stays with its account, as an upload does
    outlives_its_stream: bool = False  # it asks for a job that goes on in the background

    @property
    def may_cache_for_an_hour(self) -> bool:
        """Any block of a prompt can ask for that, so the whole body is searched."""
        return _HOUR_CACHE.search(self.body) is not None

    @property
    def names_stored_files(self) -> bool:
        """Whether it refers to files that its provider holds. Such a call cannot move to another provider."""
        return self.is_fetched_later or bool(self.stored_file_hashes())

    def stored_file_hashes(self, start: int = 0) -> list[int]:
        """Of the files that it names. With `start`, only the messages from that index on are searched."""
        if start and isinstance(self.prompt, MessagePrompt):
            content = self.prompt.structured_content(start)
            return hashes_of_ids(content, FILE_KEYS) if content else []
        return hashes_of_ids(self.body, FILE_KEYS)


class SideUsage(NamedTuple):
    """Tokens that are billed but are no part of the conversation, as for a compaction or an advisor."""

    usage: Usage
    units: Units
    model: str  # empty for the call's own


class ReplySummary(Struct):
    """What the gateway has learned from a whole reply, or from the events of a stream that it has read so far."""

    usage: Usage | None = None
    output_counted: bool = True  # False while `usage` comes from a stream's first event, which precedes the output
    units: dict[str, float] = {}  # the rest of what is billed
    side_usages: Sequence[SideUsage] = ()
    model: str = ""  # the one that answered, if the reply names it
    tier: str | None = None  # the service tier that was served, if the reply names it
    own_dollars: float | None = None  # the provider's own figure for the whole call
    omits_costs: bool = False  # it shows work that is billed, and does not say how much
    finished: bool = False  # at least one answer has ended; where several were asked for, the others may not have
    saw_done: bool = False  # the stream has sent `[DONE]`
    in_background: bool = False  # the work goes on after this reply, and we will not learn what it used
    cut_by_cap: bool = False  # an answer stopped because it reached the cap on output tokens
    error: Json | None = None
    text_bytes: int = 0  # the size of the output, from which tokens are estimated if the provider reports none
    has_content: bool = False  # some of the answer has arrived, and not only the events that open a stream
    has_answer: bool | None = None  # there is more than thinking and empty text; None if the format does not say

    def note_answer(self, is_present: object) -> None:
        self.has_answer = bool(self.has_answer or is_present)

    def note_model(self, model: object) -> None:
        if model:
            self.model = name_in(model)

    def note_tier(self, tier: object) -> None:
        """`auto` only repeats that the choice is the provider's."""
        if tier and (name := name_in(tier).lower()) not in ("", "auto"):
            self.tier = name


class Format(ABC):
    """One wire format: how to read its requests and replies, and how to change a request's knobs."""

    errors_like: str  # the API whose error shape its callers expect
    path: str  # under the API's root
    ends_with_done = False  # its streams end with the event `[DONE]`
    marks_its_end = True  # we know which event is the last of a whole stream
    signature_keys: tuple[bytes, ...] = ()  # members of a reply whose values come back in the next call
    keeps_history = False  # the next call may send only a reply's id in place of the conversation so far
    operation = "chat"  # OpenTelemetry's name for it
    answers_with_media = False  # a reply that is not events may be long, and is played as it arrives
    error_event_raises = True  # its SDK raises an error for an error event, and does not just yield it
    ping = b""  # what its clients pass over in a stream, if there is such a thing

    def as_sent(self, body: bytes, content_type: str) -> "Format":
        """The format of this very request, where a path carries several. Raises BadCall."""
        return self

    @abstractmethod
    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        """Read a caller's request, taking its knobs through `bounded_knobs`. Raises BadCall."""

    @abstractmethod
    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """Write each knob that differs between `asked` and `sent` into the body's top-level members.

        The members start out as raw JSON, and those that are left alone keep their bytes.
        """

    def write_tier(self, members: dict[str, Any], asked: str | None, sent: str | None) -> None:
        write_if_changed(members, "service_tier", asked, sent)

    @abstractmethod
    def read(self, event: Json, summary: ReplySummary) -> None:
        """Add a whole reply, or one event of a stream, to the summary."""

    @abstractmethod
    def error_event(self, message: str) -> bytes:
        """An event that tells this format's SDK of an error in the middle of a stream."""

    def failure_event(self, error: Json, *, may_retry: bool) -> bytes:
        """The body of an error reply as the only event of a stream, for a caller that already has its 200."""
        return b"data: " + encode(error) + b"\n\n"

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        """The body with the knobs `sent` in place of `asked`. Every other member keeps its bytes."""
        members = members_of(body)
        self.write_knobs(members, asked, sent)
        if sent.service_tier != asked.service_tier:
            self.write_tier(members, asked.service_tier, sent.service_tier)
        return encode(members)


def model_name(in_body: str | None, in_path: str | None) -> str:
    """The model that a call asks for. A name in the path wins, as it does at the provider. Raises BadCall."""
    name = in_path or in_body
    if not name:
        raise BadCall("The body names no model.")
    return name


def tier_name(member: Raw) -> str | None:
    """A service tier as a request names it. Anything but a short word is left for the provider to judge."""
    match = _TIER.fullmatch(member) if member else None
    return match[1].decode().lower() if match else None


def name_in(value: object) -> str:
    """A name from a reply. Empty if the value is not one."""
    return value if isinstance(value, str) and len(value) <= _NAME_LENGTH_MAX else ""
