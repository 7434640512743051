"""What is remembered of a conversation, and how a prompt is described so that its conversation can be found.

A prompt is read only from where its conversation's last call ended. Agents send hundreds of kilobytes with each
call, and nearly all of that has been seen before.
"""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from swarmgate.core.cost import Usage
from swarmgate.core.difficulty import Difficulty
from swarmgate.core.knobs import Knobs
from swarmgate.core.priority import Priority

CACHE_TTL_SECONDS = 300.0  # How long a prompt cache is kept unused, where nothing says otherwise.


class PromptAddition(Struct, gc=False):
    """What the messages from some point on hold besides text."""

    media_bytes: int = 0
    media_tokens: int = 0
    signed: bool = False  # They have signed or encrypted thinking, a server-side id or a reference to a cache.
    sealed: bool = False  # One of those is more than reasoning that comes with its full text.
    signature_hash: int | None = None  # Of the last of those.


class Prompt(Protocol):
    """A call's messages, in the terms of no wire format."""

    @property
    def size_bytes(self) -> int: ...

    @property
    def length(self) -> int:
        """The number of messages."""

    @property
    def history_on_server(self) -> bool:
        """Whether the provider holds the earlier turns, so that the prompt has only what is new."""

    def prefix_hash(self, length: int) -> int:
        """A hash that is the same for every prompt that begins with these `length` messages."""

    def earlier_lengths(self) -> Iterable[int]:
        """Where the conversation's earlier calls may have ended, the latest first."""

    def addition(self, start: int) -> PromptAddition: ...

    def opening_text(self) -> str:
        """What the caller wants, for the classifier."""


class Turn(Struct, frozen=True, gc=False, array_like=True):
    """A conversation as one of its calls left it. The order of the fields is part of the store's format."""

    conversation: str
    number: int
    ended_at: float  # Seconds since the epoch.
    length: int  # In messages.
    text_bytes: int
    media_bytes: int
    usage: Usage
    signed: bool
    classified_priority: Priority | None
    asked: str
    served_by: str
    priority: Priority
    step: int
    step_cause: str
    change: tuple[Knobs, Knobs] | None  # As asked and as sent. None if the call was sent as it came.
    # The deployment that answered. A turn that the first release stored has neither.
    site: str = ""  # Its identity.
    model_at_site: str = ""
    names_files: bool | None = None  # Whether its prompt names stored files. None if it was not searched.
    cache_seconds: float = CACHE_TTL_SECONDS
    difficulty: Difficulty = "normal"

    @property
    def cache_expires_at(self) -> float:
        return self.ended_at + self.cache_seconds
