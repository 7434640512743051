"""Who is calling, and what became of one call. Neither ever holds a prompt or a key."""

import os
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from swarmgate.core.advice import Advice
from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.core.difficulty import Difficulty
from swarmgate.core.priority import Priority

Kind = Literal["model", "tool", "agent"]
_ID = re.compile(r"[0-9a-f]{24}")


class Caller(Struct):
    """What a call says about itself. Names are only claims, and count only under the key that made them."""

    key: str = ""  # The name of the gateway key.
    agent: str = ""
    task: str = ""
    conversation: str = ""
    priority: Priority | None = None
    priority_source: str = "default"
    max_priority: Priority = Priority.CRITICAL
    difficulty: Difficulty | None = None
    max_wait_seconds: float | None = None
    deadline_seconds: float | None = None  # For its task, counted from now.
    speculative: bool = False
    pin: bool = False
    earlier_attempts: int = 0  # Those that the caller's own SDK has made.
    agent_is_inferred: bool = False  # It is the name of a known client, which many runs share.
    # The task is a known client's run, or else is to be its conversation. That client has not asked for what a task
    # otherwise brings with it: one priority for all its calls, and a limit on their failures.
    task_is_inferred: bool = False
    has_nominal_cap: bool = False  # Its client sends a huge cap with every call, which nobody has chosen.
    team: str = ""  # That of its key, if the key has one.
    model_lists: tuple[Sequence[str], ...] = ()  # Its key's and its team's. A model must match a pattern of each.


class Wait(Struct):
    """A call's time in one queue, over all its attempts."""

    seconds: float = 0.0
    blocked_on: str = ""  # What it last waited for there.


class CallRecord(Struct):
    """One call over all its attempts. It is filled in as the call goes, and then given to the ledger and metrics."""

    kind: Kind
    caller: Caller
    asked: str  # The provider/model, the tool or the capability that the caller named.
    started_at: float  # Seconds since the epoch.
    priority: Priority = Priority.STANDARD
    priority_source: str = "default"
    difficulty: Difficulty = "normal"
    conversation: str = ""
    gate: str = ""
    served_by: str = ""
    deployment: str = ""  # Of the model in `served_by`. One that has no others is its own.
    pressure: float = 0.0
    advice: Advice = Advice.NORMAL
    queued_seconds: float = 0.0
    waits: dict[tuple[type, str], Wait] = {}  # By a queue's class and name.
    waited_on: str = ""  # What it waited for at `waited_at`.
    waited_at: str = ""  # The gate at which it waited longest, which need not be the one that served it.
    duration_seconds: float = 0.0  # From arrival to the end, the wait included.
    attempts: int = 0
    outcome: str = "left"  # A word from the table in endings.py, or the reason of a refusal.
    status: int = 0
    key_was_refused: bool = False  # The provider said so in its last reply. Some say it with a status of 400.
    cause: str = ""  # Why the gateway refused it, or could not send it, in words.
    usage: Usage = NO_USAGE  # Of all the attempts that may have been billed.
    dollars: float | None = None  # None where the price is unknown.
    unpriced: bool = False  # Some or all of what it used could not be priced, and is missing from `dollars`.
    dollars_saved: float = 0.0
    asked_effort: str = ""
    asked_cap: int | None = None
    effort: str = ""  # As it was sent.
    signed: bool = False
    account: str = ""  # A name for the caller's own provider key, which does not reveal it.
    request_hash: int = 0  # The same for a call and its retries. 0 where the prompt is not seen.
    forecast_tokens: int = 0  # The input that was expected. It is all that is known of a refused call's size.
    step: int = 0  # Counted from 1 in its priority's list. 0 is no step.
    step_name: str = ""  # Empty too for a step that cannot change an answer.
    step_cause: str = ""
    barred_step: str = ""  # The name of a step that `max_loss` forbade it, whatever the load.
    is_control: bool = False  # Chance decided its step, or that it took none.
    wait_saved_seconds: float = 0.0  # An estimate, made as it took its step.
    changed: str = ""
    not_stepped: str = ""  # A step that its load had reached, and why it was not taken.
    truncated_by_step: bool = False  # A step's lower cap cut the answer short.
    answer_is_cut: bool = False  # By any cap.
    answer_is_empty: bool = False  # It has neither text nor a call of a tool.
    trace: object = None  # The span, which only telemetry/ reads.
    id: str = ""  # A new one is made, unless one is given.

    def __post_init__(self) -> None:
        self.id = self.id or f"{int(self.started_at * 1000):012x}{os.urandom(6).hex()}"


def started_at_of(call_id: str) -> float | None:
    """A call's id begins with its millisecond, by which the ledger is already indexed. None for what is no id."""
    return int(call_id[:12], 16) / 1000 if _ID.fullmatch(call_id) else None
