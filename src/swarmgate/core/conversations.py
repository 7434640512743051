"""What is remembered of a conversation, and what it says about the next call.

A prompt is read only from where its conversation's last call ended: agents send hundreds of kilobytes
a call, nearly all of which has been seen before.
"""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs
from swarmgate.core.priority import Priority

CACHE_TTL_SECONDS = 300.0
_TURNS_TRACKED = 16
_CALLS_AHEAD_MAX = 3
_TEMPLATE_TOKENS = 100  # that a provider may add around any prompt
_TOKENS_PER_BYTE_MAX = 0.6


class PromptAddition(Struct, gc=False):
    """What the messages from some point on hold besides text."""

    media_bytes: int = 0
    media_tokens: int = 0
    signed: bool = False  # it has signed or encrypted thinking, a server-side id or a cache reference
    signature_hash: int | None = None  # a digest of the last of those


class Prompt(Protocol):
    @property
    def size_bytes(self) -> int: ...

    @property
    def length(self) -> int:
        """The number of messages."""

    @property
    def history_on_server(self) -> bool: ...

    def prefix_hash(self, length: int) -> int:
        """A digest that is the same for every prompt that begins with these `length` messages."""

    def earlier_lengths(self) -> Iterable[int]:
        """Where the conversation's earlier calls may have ended, the latest first."""

    def addition(self, start: int) -> PromptAddition: ...

    def opening_text(self) -> str:
        """What the caller wants, for the classifier."""


class Turn(Struct, frozen=True, gc=False, array_like=True):
    """A conversation as one of its calls left it."""

    conversation: str
    number: int
    at: float  # seconds since the epoch
    length: int
    text_bytes: int
    media_bytes: int
    usage: Usage
    signed: bool
    verdict: Priority | None  # the classifier's
    asked: str
    served_by: str
    priority: Priority
    step: int
    step_cause: str
    change: tuple[Knobs, Knobs] | None  # as asked and as sent; None if it was sent as it came


class InputForecast(Struct, gc=False):
    input_tokens: int
    cached_tokens: int  # if the call goes to the model and effort of the last one
    text_bytes: int
    media_bytes: int
    fresh_text_bytes: int  # the text that was estimated from its size
    signed: bool


class TokenEstimator:
    """Tokens from sizes, for one model, calibrated by what its replies report."""

    def __init__(self) -> None:
        # Sums that fade, so that large prompts count for more than the fixed overhead of small ones.
        self._tokens, self._bytes = 500.0, 2000.0
        self._output: float | None = None
        self._caches = True

    def forecast(self, prompt: Prompt, addition: PromptAddition, last: Turn | None, now: float) -> InputForecast:
        continues_here = last is not None and not prompt.history_on_server
        media_bytes = addition.media_bytes + (last.media_bytes if last and continues_here else 0)
        text_bytes = max(0, prompt.size_bytes - media_bytes)
        fresh_bytes = text_bytes - (last.text_bytes if last and continues_here else 0)
        tokens = addition.media_tokens + round(fresh_bytes * min(_TOKENS_PER_BYTE_MAX, self._tokens / self._bytes))
        cached = 0
        if last:
            tokens += last.usage.input + (0 if continues_here else last.usage.output)
            if now - last.at < CACHE_TTL_SECONDS and (
                last.usage.cached or last.usage.cache_written or (last.number == 1 and self._caches)
            ):
                cached = last.usage.input
        tokens = max(1, tokens)
        signed = addition.signed or (last is not None and last.signed)
        return InputForecast(tokens, min(cached, tokens), text_bytes, media_bytes, fresh_bytes, signed)

    def output_tokens(self, cap: int | None) -> int:
        expected = 1000 if self._output is None else round(self._output)
        return expected if cap is None else min(cap, expected)

    def calibrate(self, forecast: InputForecast, usage: Usage, turn_number: int) -> None:
        self._output = usage.output if self._output is None else self._output + (usage.output - self._output) * 0.1
        if turn_number == 2:
            self._caches = usage.cached > 0
        # Media, history that the server holds and what its own tools fetch would be blamed on the text.
        held_elsewhere = forecast.signed and forecast.fresh_text_bytes == forecast.text_bytes
        if not (forecast.media_bytes or held_elsewhere) and usage.input <= forecast.text_bytes + _TEMPLATE_TOKENS:
            self._tokens = self._tokens * 0.9 + usage.input
            self._bytes = self._bytes * 0.9 + max(1, forecast.text_bytes)


class TurnForecast:
    """How many more calls a conversation is likely to make, from how many have gone on after each turn."""

    def __init__(self) -> None:
        self._ended = [2.0] * _TURNS_TRACKED  # a weak prior: agents rarely stop at one call
        self._continued = [2.0] * _TURNS_TRACKED

    def ended(self, number: int) -> None:
        index = min(number, _TURNS_TRACKED) - 1
        self._ended[index] += 1
        if self._ended[index] > 200:
            self._ended[index] /= 2
            self._continued[index] /= 2

    def continued(self, number: int) -> None:
        self._continued[min(number, _TURNS_TRACKED) - 1] += 1

    def calls_ahead(self, number: int) -> float:
        chance, calls = 1.0, 0.0
        for later in range(number, number + _CALLS_AHEAD_MAX):
            index = min(later, _TURNS_TRACKED) - 1
            chance *= min(1.0, self._continued[index] / self._ended[index])
            calls += chance
        return calls
