"""Guesses that are made before a model call is sent: its tokens, and how many more calls will follow it."""

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.conversations import Prompt, PromptAddition, Turn
from swarmgate.core.cost import Usage

_TEMPLATE_TOKENS = 100  # What a provider may add around any prompt.
_TOKENS_PER_BYTE_MAX = 0.6
_OUTPUT_TOKENS_AT_FIRST = 1000
_OUTPUT_SAMPLE_MAX = 32_768  # One absurd report of usage must not decide the estimates of the next hundred calls.
_SAMPLE_WEIGHT = 0.1
_TURNS_TRACKED = 16  # Later turns are counted with the last of these.
_TURN_COUNT_MAX = 200  # Counts are halved here, so that they follow a change in the traffic.


class InputForecast(Struct, frozen=True, gc=False):
    """The size of one prompt."""

    input_tokens: int
    cached_tokens: int  # If the call goes to the same model, with the same effort, as the last one.
    text_bytes: int
    media_bytes: int
    fresh_text_bytes: int  # The text whose tokens were estimated from its size.
    signed: bool


class TokenEstimator:
    """Tokens from sizes, for one model. It is calibrated by what that model's replies report."""

    def __init__(self) -> None:
        # These are sums that fade, so that large prompts count for more than the fixed overhead of small ones.
        self._tokens_seen = 500.0
        self._bytes_seen = 2000.0
        self._mean_output: float | None = None
        self._model_caches = True

    def forecast(self, prompt: Prompt, addition: PromptAddition, last: Turn | None, now: float) -> InputForecast:
        """What the last turn used is known exactly, so only what is new is estimated."""
        media_bytes = addition.media_bytes
        known_text_bytes = 0
        known_tokens = 0
        if last and prompt.history_on_server:
            known_tokens = last.usage.input + last.usage.output
        elif last:
            media_bytes += last.media_bytes
            known_text_bytes = last.text_bytes
            known_tokens = last.usage.input
        text_bytes = max(0, prompt.size_bytes - media_bytes)
        fresh_bytes = text_bytes - known_text_bytes
        tokens_per_byte = min(_TOKENS_PER_BYTE_MAX, self._tokens_seen / self._bytes_seen)
        tokens = max(1, known_tokens + addition.media_tokens + round(fresh_bytes * tokens_per_byte))
        cached = min(tokens, last.usage.input) if last and self._is_cached(last, now) else 0
        signed = addition.signed or (last is not None and last.signed)
        return InputForecast(tokens, cached, text_bytes, media_bytes, fresh_bytes, signed)

    def output_tokens(self, cap: int | None) -> int:
        expected = _OUTPUT_TOKENS_AT_FIRST if self._mean_output is None else round(self._mean_output)
        return expected if cap is None else min(cap, expected)

    def calibrate(self, forecast: InputForecast, usage: Usage, turn_number: int, *, has_moved: bool = False) -> None:
        """`has_moved` is for a turn at another deployment than the one before, where no cache was to be expected."""
        output = min(usage.output, _OUTPUT_SAMPLE_MAX)
        if self._mean_output is None:
            self._mean_output = output
        self._mean_output += (output - self._mean_output) * _SAMPLE_WEIGHT
        if turn_number == 2 and not has_moved:
            self._model_caches = usage.cached > 0
        # Media, history that the provider holds, and what its own tools fetch would all be blamed on the text.
        has_unseen_history = forecast.signed and forecast.fresh_text_bytes == forecast.text_bytes
        has_unseen_input = usage.input > forecast.text_bytes + _TEMPLATE_TOKENS
        if not (forecast.media_bytes or has_unseen_history or has_unseen_input):
            self._tokens_seen = self._tokens_seen * (1 - _SAMPLE_WEIGHT) + usage.input
            self._bytes_seen = self._bytes_seen * (1 - _SAMPLE_WEIGHT) + max(1, forecast.text_bytes)

    def _is_cached(self, last: Turn, now: float) -> bool:
        """A first turn cannot show whether the model caches, so other conversations' second turns stand in for it."""
        if now >= last.cache_expires_at:
            return False
        return bool(last.usage.cached or last.usage.cache_written) or (last.number == 1 and self._model_caches)


class TurnForecast:
    """How many more calls a conversation is likely to make, going by how many have gone on after each turn."""

    def __init__(self) -> None:
        # The counts begin with a weak belief that agents rarely stop at one call.
        self._answered = [2.0] * _TURNS_TRACKED
        self._continued = [2.0] * _TURNS_TRACKED

    def note_answered(self, turn_number: int) -> None:
        index = _index_of(turn_number)
        self._answered[index] += 1
        if self._answered[index] > _TURN_COUNT_MAX:
            self._answered[index] /= 2
            self._continued[index] /= 2

    def note_continued(self, turn_number: int) -> None:
        self._continued[_index_of(turn_number)] += 1

    def calls_after(self, turn_number: int) -> float:
        chance_to_go_on = 1.0
        calls = 0.0
        index = _index_of(turn_number)
        for _ in range(tuning.LOOK_AHEAD_CALLS):
            if self._continued[index] < self._answered[index]:
                chance_to_go_on *= self._continued[index] / self._answered[index]
            calls += chance_to_go_on
            if index < _TURNS_TRACKED - 1:
                index += 1
        return calls


def _index_of(turn_number: int) -> int:
    return min(turn_number, _TURNS_TRACKED) - 1
