"""What providers say about their limits, in headers and in the bodies of their refusals."""

import math
import re
import time
from collections.abc import Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

from swarmgate.core.endings import Ending, ending_of_status
from swarmgate.core.limits.headers import LimitReading
from swarmgate.dialects.bodies import Json, as_object, objects_in

_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d{1,12})?)(ms|s|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_OPENAI = [
    (name, *(f"x-ratelimit-{figure}-{unit}" for figure in ("limit", "remaining", "reset")))
    for name, unit in (("rpm", "requests"), ("tpm", "tokens"), ("tpm", "project-tokens"))
]
# Anthropic's plain `tokens` only repeats the tightest of its other limits, or their sum.
_ANTHROPIC = [
    (name, *(f"anthropic-ratelimit-{unit}-{figure}" for figure in ("limit", "remaining", "reset")))
    for name, unit in (("rpm", "requests"), ("input_tpm", "input-tokens"), ("output_tpm", "output-tokens"))
]
_ANTHROPIC_ROUNDING = 500  # It rounds the tokens that remain to the nearest thousand.
_OUT_OF_MONEY = re.compile(
    r"insufficient_quota|credit_balance|billing_(not_active|error|hard_limit)|(spend|usage)_limit"
)
_OUT_OF_MONEY_400 = re.compile(r"credit balance is too low|specified (workspace )?API usage limits", re.IGNORECASE)
_ACCOUNT_REFUSED_400 = re.compile(r"This organization has been disabled|Gemini API free tier is not available")
_RETIRED_CODES = ("model_not_found", "model_decommissioned")
# Providers give a missing file the same status as a missing model, so only their words tell the two apart.
_STORED_THING = re.compile(
    r"(?<![a-z])(file|thread|conversation|container|skill|item|interaction|vector.store|cached.?content|previous)",
    re.IGNORECASE,
)
# Taken for an outage, one caller's bad prompt would be retried, and take the model down for everyone.
_CALLERS_FAULT = re.compile(
    r"invalid_|image|policy|context_length|data_residency|too_large|(authentication|permission|not_found)_error"
)


def number(text: object) -> float | None:
    """A figure from a header, or None if it is not one or is out of all reason."""
    try:
        value = float(str(text))
    except ValueError:
        return None
    return value if 0 <= value < 1e15 else None


@lru_cache(maxsize=1024)
def duration_seconds(text: str) -> float | None:
    """`6m0s`, `16ms`, or a bare number of seconds."""
    parts = _DURATION_PART.findall(text[:64])
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else number(text)


def readings(headers: Mapping[str, str], seconds_since_sent: float) -> list[LimitReading]:
    """The limits in a reply's headers, in OpenAI's spelling or Anthropic's."""
    anthropic = "anthropic-ratelimit-input-tokens-limit" in headers or "anthropic-ratelimit-requests-limit" in headers
    found: dict[str, LimitReading] = {}
    for name, limit_header, remaining_header, reset_header in _ANTHROPIC if anthropic else _OPENAI:
        if limit_header not in headers:
            continue
        limit = number(headers[limit_header])
        remaining = number(headers.get(remaining_header))
        if limit is None or limit < 1 or remaining is None:
            continue
        if name in found and found[name].remaining <= remaining:
            continue  # An account and its project each have a limit on tokens, and the tighter one counts.
        reset = headers.get(reset_header, "")
        if anthropic:
            remaining += 0 if name == "rpm" else _ANTHROPIC_ROUNDING
            found[name] = LimitReading(name, limit, remaining, _seconds_until(reset, seconds_since_sent))
        else:
            found[name] = LimitReading(name, limit, remaining, duration_seconds(reset))
    return list(found.values())


def _seconds_until(moment: str, seconds_since_sent: float) -> float | None:
    try:
        seconds = datetime.fromisoformat(moment).timestamp() - time.time() + seconds_since_sent
    except (ValueError, OverflowError):
        return None
    return max(0.0, seconds + 1)  # it is given in whole seconds


def retry_after_seconds(headers: Mapping[str, str], error: Json) -> float | None:
    """From `retry-after-ms`, or else `retry-after`, or else the body of a Gemini error.

    It is infinite if the reply says not to try again. A wait of zero is no hint, as the SDKs also hold.
    """
    if headers.get("x-should-retry") == "false":
        return math.inf
    text = headers.get("retry-after", "")
    seconds = number(text)
    if milliseconds := number(headers.get("retry-after-ms")):
        seconds = milliseconds / 1000
    elif text and seconds is None:
        try:
            seconds = max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
        except (ValueError, OverflowError):
            seconds = None
    for detail in objects_in(as_object(error.get("error")).get("details")):
        if seconds is None and "retryDelay" in detail:
            seconds = duration_seconds(str(detail["retryDelay"]))
    return seconds or None


def violated_quotas(error: Json) -> list[LimitReading]:
    """Gemini sends no headers, but names the limit that a 429 ran into."""
    found = []
    for violation in _violations(error):
        quota = str(violation.get("quotaId"))
        value = number(violation.get("quotaValue"))
        if value and value >= 1 and "PerMinute" in quota:
            found.append(LimitReading("input_tpm" if "Token" in quota else "rpm", value, 0))
    return found


def _violations(error: Json) -> list[Json]:
    return [
        v
        for detail in objects_in(as_object(error.get("error")).get("details"))
        for v in objects_in(detail.get("violations"))
    ]


def status_of(error: Json) -> int:
    """The status that an error inside a 200 stream would have had by itself."""
    inner = as_object(error.get("error"))
    code = inner.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    names = f"{code} {inner.get('type')}"[:200]
    if "rate_limit" in names:
        return 429
    return 400 if _CALLERS_FAULT.search(names) else 503


def ending_of(status: int, error: Json) -> Ending:
    """What a model's reply means when it is no answer. The wording of its error can overrule its status."""
    inner = as_object(error.get("error"))
    message = str(inner.get("message"))[:1000]
    if _is_out_of_money(status, error, message):
        return Ending.OUT_OF_MONEY
    if status == 400 and str(inner.get("code")) in _RETIRED_CODES:
        return Ending.NOT_SERVED
    is_redirect = status < 400
    can_never_fit = status == 429 and message.startswith("Request too large")
    return Ending.REJECTED if is_redirect or can_never_fit else ending_of_status(status)


def is_about_flex(error: Json) -> bool:
    """Whether a refusal says that the flex tier has no room, which says nothing about any other."""
    inner = as_object(error.get("error"))
    return "resource_unavailable" in (inner.get("code"), inner.get("type"))


def is_about_a_stored_thing(error: Json) -> bool:
    """Whether a 403 or a 404 is for something that one call named, such as an expired file, and not for its model."""
    inner = as_object(error.get("error"))
    if _STORED_THING.search(f"{inner.get('code')} {as_object(inner.get('details')).get('error_code')}"[:200]):
        return True
    message = str(inner.get("message"))[:1000]
    return _STORED_THING.search(message[:200]) is not None and "model" not in message.lower()


def refuses_the_key(status: int, error: Json) -> bool:
    """Gemini, and Anthropic for a closed account, say so with a 400. A message may quote a call after its start."""
    if status != 400:
        return status == 401 or (status == 403 and not is_about_a_stored_thing(error))
    inner = as_object(error.get("error"))
    reasons = [str(detail.get("reason")) for detail in objects_in(inner.get("details"))]
    return any(each.startswith("API_KEY_") for each in reasons) or bool(
        _ACCOUNT_REFUSED_400.match(str(inner.get("message")))
    )


def _is_out_of_money(status: int, error: Json, message: str) -> bool:
    """A quota for the day counts as money: no wait that a caller would put up with brings it back."""
    inner = as_object(error.get("error"))
    codes = f"{inner.get('type')} {inner.get('code')} {as_object(inner.get('details')).get('error_code')}"
    if status == 402 or _OUT_OF_MONEY.search(codes):
        return True
    if status == 429:
        names_daily_quota = any("PerDay" in str(violation.get("quotaId")) for violation in _violations(error))
        return names_daily_quota or "per day (" in message or message.startswith("Too many tokens per day")
    cause = message.removeprefix("Your ").removeprefix("You have reached your ")
    return status == 400 and _OUT_OF_MONEY_400.match(cause) is not None
