"""The headers with which a call describes itself to the gateway, and those in which the gateway reports pressure."""

from collections.abc import Mapping
from urllib.parse import quote

from swarmgate.core.advice import Advice, TaskPressure
from swarmgate.core.record import Caller


def escape_name(name: str) -> str:
    """Percent-encode whatever is not printable ASCII, which a header cannot carry."""
    return quote(name, safe=" !\"#$%&'()*+,/:;<=>?@[]^`{|}")


def escape_context_key(key: str) -> str:
    """Context keys share one header, with commas between them."""
    return escape_name(key).replace(",", "%2C")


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
