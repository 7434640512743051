"""The headers with which a call describes itself to the gateway, and those in which the gateway reports pressure."""

import os
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from swarmgate.core.advice import Advice, TaskPressure
from swarmgate.core.record import Caller

ContextKeys = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


def escape_name(name: str) -> str:
    """Percent-encode whatever is not printable ASCII, which a header cannot carry."""
    return quote(name, safe=" !\"#$%&'()*+,/:;<=>?@[]^`{|}")


def context_keys(given: ContextKeys | None) -> list[str]:
    """The keys that are not blank, escaped. They share one header, with commas between them."""
    if given is None:
        return []
    listed = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    return [key for each in listed if (key := escape_name(_key_text(each)).replace(",", "%2C").strip())]


def _key_text(key: object) -> str:
    text = os.fsdecode(key) if isinstance(key, str | bytes | os.PathLike) else str(key)
    return text.encode(errors="replace").decode()  # A file's name may hold a lone surrogate.


def headers_of(caller: Caller) -> dict[str, str]:
    values = {
        "priority": caller.priority,
        "difficulty": caller.difficulty,
        "agent": caller.agent or None,
        "task": caller.task or None,
        "conversation": caller.conversation or None,
        "max-wait": caller.max_wait_seconds,
        "deadline": None if caller.deadline_seconds is None else round(caller.deadline_seconds, 3),
        "speculative": "true" if caller.speculative else None,
        "pin": "true" if caller.pin else None,
    }
    return {f"x-swarmgate-{name}": str(value) for name, value in values.items() if value is not None}


def pressure_in(headers: Mapping[str, str]) -> TaskPressure | None:
    if "x-swarmgate-advice" not in headers:
        return None
    return TaskPressure(float(headers["x-swarmgate-pressure"]), Advice(headers["x-swarmgate-advice"]), 0)
