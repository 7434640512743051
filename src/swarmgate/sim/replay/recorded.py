"""What a recording holds once it has been read, whether it was a ledger or a CSV."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import Struct

from swarmgate.core.difficulty import Difficulty
from swarmgate.core.priority import Priority
from swarmgate.core.quality.outcomes import Group, Outcome
from swarmgate.core.record import Kind
from swarmgate.store.ledger.learned_limits import LearnedLimit

Progress = Callable[[int, int | None], None]  # It is told how many calls are done, and of how many if that is known.


def no_progress(done: int, total: int | None) -> None:
    """For a caller that shows none."""


class RecordedCall(Struct, gc=False):
    """One call to a model or a tool. A CSV gives the fields up to `difficulty`, and a ledger gives them all."""

    at: float  # when it arrived, in seconds
    model: str  # what it asked for: provider/model, or the name of a tool
    input_tokens: int
    output_tokens: int
    priority: Priority | None = None  # as the call declared it, before any cap
    agent: str = ""
    conversation: str = ""
    cached_tokens: int = 0
    task: str = ""
    key: str = ""  # the name of its gateway key
    difficulty: Difficulty | None = None  # as the call declared it

    # What else it asked for
    kind: Kind = "model"
    team: str = ""  # that of its key, at the time
    account: str = ""  # stands for the caller's own provider key
    classified_priority: Priority | None = None
    cap: int | None = None  # the caller's own limit on output tokens
    asked_effort: str = ""
    signed: bool = False
    pinned: bool = False
    speculative: bool = False
    max_wait_seconds: float | None = None
    deadline_seconds: float | None = None
    agent_is_inferred: bool = False
    task_is_inferred: bool = False
    has_nominal_cap: bool = False

    # How it was served
    served_by: str = ""
    deployment: str = ""  # of the model in `served_by`
    effort: str = ""  # after any step
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    served_seconds: float | None = None  # how long the answer took, apart from any wait
    ended_at: float | None = None  # when its caller had the answer or gave up, after all waits and retries

    # How it ended, and what tells its retries from other calls
    outcome: str = "ok"
    status: int = 0
    was_sent: bool = True
    forecast_tokens: int = 0
    request_hash: int = 0
    sdk_retries: int = 0

    @property
    def root_task(self) -> str:
        return self.task.partition("/")[0]


@dataclass
class Recording:
    """The calls to replay, in order of time, and an account of every row that is not replayed just as it was."""

    calls: list[RecordedCall]
    limits: list[LearnedLimit] = field(default_factory=list)
    outcomes: list[tuple[Group, Outcome]] = field(default_factory=list)  # The oldest first.
    folded: int = 0  # Rows that were tries of a call which was sent again.
    estimated: int = 0  # Calls that were never answered, and have the size of like calls.
    unfinished: int = 0  # Calls that did not end well, and are replayed as far as they got.
    left_out: Counter[str] = field(default_factory=Counter)  # Calls, by the reason.
    throttled: Counter[str] = field(default_factory=Counter)  # The provider's own 429s, by model.

    @property
    def rows(self) -> int:
        return len(self.calls) + self.folded + self.left_out.total()
