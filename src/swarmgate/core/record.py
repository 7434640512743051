"""Who is calling, and the story of one call. Neither ever holds a prompt or a key."""

from dataclasses import dataclass
from typing import Literal

from swarmgate.core.advice import Advice
from swarmgate.core.cost import Usage
from swarmgate.core.priority import Priority

Kind = Literal["model", "tool", "agent"]
NO_USAGE = Usage()


@dataclass(slots=True)
class Caller:
    """What a call says about itself. Names are claims, and count only under the key that made them."""

    key: str = ""  # the gateway key's name
    agent: str = ""
    task: str = ""
    conversation: str = ""
    priority: Priority | None = None
    priority_source: str = "default"
    max_priority: Priority = Priority.CRITICAL
    max_wait_seconds: float | None = None
    deadline_seconds: float | None = None  # for its task, from now
    speculative: bool = False
    pin: bool = False
    earlier_attempts: int = 0  # by the caller's own SDK


@dataclass(slots=True)
class CallRecord:
    kind: Kind
    caller: Caller
    asked: str  # provider/model, or the tool's name
    started_at: float  # seconds since the epoch
    priority: Priority = Priority.STANDARD
    priority_source: str = "default"
    conversation: str = ""
    gate: str = ""
    served_by: str = ""
    pressure: float = 0.0
    advice: Advice = Advice.NORMAL
    queued_seconds: float = 0.0
    waited_on: str = ""
    duration_seconds: float = 0.0  # from arrival to the end, the wait included
    attempts: int = 0
    # ok, error (theirs), rejected (the caller's mistake), broken (mid-answer), left (the caller), or a refusal's reason
    outcome: str = "left"
    status: int = 0
    usage: Usage = NO_USAGE
    dollars: float | None = None  # None where the price is unknown
    dollars_saved: float = 0.0
    asked_effort: str = ""
    asked_cap: int | None = None
    effort: str = ""  # as sent
    signed: bool = False
    step: int = 0  # counted from 1 in its priority's list; 0 is none
    step_cause: str = ""
    changed: str = ""
    truncated_by_step: bool = False  # our lower cap cut its answer short
    trace: object = None  # telemetry's own
