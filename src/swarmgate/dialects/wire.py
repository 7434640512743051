"""What every wire format provides."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from swarmgate.core.conversations import Prompt
from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.bodies import Json, encode, members_of

NO_NEEDS = Needs()
# With a value: a tool's parameter of the same name has a schema there.
_STORED_FILE = re.compile(rb'"(?:file_id|vector_store_ids|fileUri|file_uri)"\s*:\s*["\[]')


@dataclass(slots=True)
class ModelRequest:
    body: bytes
    knobs: Knobs
    prompt: Prompt
    stream: bool = False
    needs: Needs = NO_NEEDS
    generates: bool = True  # an embedding has no output, no conversation and no steps
    lacks_stream_usage: bool = False  # it is a stream that will not say what it used unless we ask
    fixed_knobs: tuple[str, ...] = ()  # this call has no place for them, or sets them some other way
    resumes: bool = False  # the provider refuses it unless its knobs are those of the call that it continues

    @property
    def names_stored_files(self) -> bool:
        """Another provider would not have them."""
        return _STORED_FILE.search(self.body) is not None


@dataclass(slots=True)
class ReplySummary:
    """What a reply, or the events of a stream so far, say about themselves."""

    usage: Usage | None = None
    output_counted: bool = True  # False while the usage is only that of a stream's opening
    side_usage: Usage | None = None  # billed too, and no part of the conversation: a compaction, say
    finished: bool = False  # an answer is, though not every one of several need be
    said_done: bool = False  # the stream has had its `[DONE]`
    in_background: bool = False  # the work goes on after this reply, and we will not hear what it used
    cut_by_cap: bool = False
    error: Json | None = None
    text_bytes: int = 0
    has_content: bool = False


class Format(ABC):
    errors_like: str  # the API whose error shape its callers expect
    path: str  # under the API's root
    ends_with_done = False
    signature_keys: tuple[bytes, ...] = ()  # members of a reply whose values come back in the next call

    @abstractmethod
    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        """Raises BadCall."""

    @abstractmethod
    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """Change the body's top-level members, which start out as raw JSON."""

    @abstractmethod
    def read(self, event: Json, outcome: ReplySummary) -> None:
        """Add a whole reply, or one event of a stream, to the outcome."""

    @abstractmethod
    def error_event(self, message: str) -> bytes:
        """The event that makes this format's SDK raise."""

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        """The body with other knobs. Every other member keeps its bytes."""
        members = members_of(body)
        self.turn_knobs(members, asked, sent)
        return encode(members)


def model_name(in_body: str | None, in_path: str | None) -> str:
    if not (name := in_path or in_body):
        raise BadCall("The body names no model.")
    return name


def usable_cap(cap: int | None) -> int | None:
    """Some servers take -1 for no cap."""
    return cap if cap is not None and 0 <= cap < 10**9 else None
