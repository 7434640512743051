"""Reads the headers that describe a caller: our `x-swarmgate-` headers, and those that the SDKs add."""

import re
from collections.abc import Callable, Mapping

from swarmgate.core.difficulty import parse_difficulty
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.ratelimits import number

PREFIX = "x-swarmgate-"
NAME_LENGTH_MAX = 200
TASK_LENGTH_MAX = 1_000
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout")
_AWS_ATTEMPT = re.compile(r"attempt=([0-9]{1,4})")
SHARE_OF_TIMEOUT = 0.9
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def read_our_header(caller: Caller, name: str, value: str) -> None:
    """`name` is in lower case. A header that does not describe the caller is ignored. Raises BadCall."""
    if name not in READERS:
        return
    field, read = READERS[name]
    try:
        setattr(caller, field, read(value.strip()))
    except ValueError as cause:
        raise BadCall(f"{name}: {cause}.") from None
    if field == "priority":
        caller.priority_source = "header"


def read_sdk_headers(caller: Caller, headers: Mapping[str, str]) -> None:
    """Read the SDK's time-out, and how often the SDK has already sent this call.

    A call must be refused before its SDK gives up on it, or the SDK would send it again while it still waits.
    """
    for name in _TIMEOUT_HEADERS:
        timeout_seconds = number(headers[name]) if name in headers else None
        if timeout_seconds:
            seconds = timeout_seconds * SHARE_OF_TIMEOUT
            if caller.max_wait_seconds is None or seconds < caller.max_wait_seconds:
                caller.max_wait_seconds = seconds
    retries = headers.get("x-stainless-retry-count", "0")
    if retries != "0":
        caller.earlier_attempts = int(number(retries) or 0)
    elif attempt := _AWS_ATTEMPT.search(headers.get("amz-sdk-request", "")):
        caller.earlier_attempts = max(0, int(attempt[1]) - 1)


def limit_wait(caller: Caller, headers: Mapping[str, str], hangs_up_seconds: float | None) -> None:
    """For a client that does not announce when it hangs up. A caller that states its own wait knows better."""
    if hangs_up_seconds and "x-swarmgate-max-wait" not in headers:
        seconds = hangs_up_seconds * SHARE_OF_TIMEOUT
        caller.max_wait_seconds = min(seconds, caller.max_wait_seconds or seconds)


def _checked_name(value: str, length_max: int = NAME_LENGTH_MAX) -> str:
    if len(value) > length_max or not value.isprintable():
        raise ValueError(f"a name is at most {length_max:,} printable characters")
    return value


def checked_task(value: str) -> str:
    if value and not all(value.split("/")):
        raise ValueError("write a task as name, or parent/child, with no empty part")
    return _checked_name(value, TASK_LENGTH_MAX)


def _seconds(value: str) -> float:
    seconds = number(value)
    if seconds is None:
        raise ValueError(f"expected a number of seconds, not {value[:40]!r}")
    return seconds


def _flag(value: str) -> bool:
    flag = _FLAGS.get(value.lower())
    if flag is None:
        raise ValueError(f"expected true or false, not {value[:40]!r}")
    return flag


# For each header: the field of Caller that it sets, and the function that reads its value.
READERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "x-swarmgate-priority": ("priority", Priority.parse),
    "x-swarmgate-difficulty": ("difficulty", parse_difficulty),
    "x-swarmgate-agent": ("agent", _checked_name),
    "x-swarmgate-conversation": ("conversation", _checked_name),
    "x-swarmgate-task": ("task", checked_task),
    "x-swarmgate-max-wait": ("max_wait_seconds", _seconds),
    "x-swarmgate-deadline": ("deadline_seconds", _seconds),
    "x-swarmgate-speculative": ("speculative", _flag),
    "x-swarmgate-pin": ("pin", _flag),
}
