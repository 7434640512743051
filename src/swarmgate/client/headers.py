"""A caller's word about itself as headers, and the gateway's word on pressure."""

from collections.abc import Mapping

from swarmgate.core.advice import Advice, TaskPressure
from swarmgate.core.record import Caller


def headers_of(caller: Caller) -> dict[str, str]:
    values = {
        "priority": caller.priority,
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
