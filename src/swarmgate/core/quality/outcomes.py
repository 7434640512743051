"""An outcome is a caller's score for a call or a task, beside what the gateway had done with that work."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from xxhash import xxh3_64_intdigest

from swarmgate.core.difficulty import Difficulty
from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord

UNSTEPPED = ""  # It stands where a step's name would.


class ScoreRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A score from 0 (bad) to 1 (good), for either a `call`, by its id, or a `task` with all the tasks beneath it."""

    score: Annotated[float, Meta(ge=0, le=1)]
    call: str | None = None
    task: Annotated[str, Meta(max_length=1_000)] | None = None


class ScoreReceipt(Struct):
    """`outcomes` is how many the score became: one for each agent and model whose answers it judges.

    `complete` is false if a node that may have more of the task's calls could not be asked. Send the score again later.
    """

    outcomes: int
    complete: bool


class Group(NamedTuple):
    """Calls that are alike enough for their scores to be compared.

    Difficulty is part of it, because easy calls both step first and score best. That would hide a step's loss.
    """

    key: str
    agent: str
    model: str  # The one that was asked for.
    priority: str
    difficulty: Difficulty


class Work(NamedTuple):
    """One or more calls of a group that a score judges, and what was done with them."""

    group: Group
    step: str  # Its name.
    step_number: int
    is_control: bool  # Chance decided whether it was stepped.
    cluster: int  # See `cluster_of`.

    def joined_with(self, other: "Work") -> "Work":
        """Both as one, under the furthest step that either took. To join the same work twice changes nothing."""
        furthest = max(self, other, key=lambda each: (each.step != UNSTEPPED, each.step_number, each.step))
        is_control = self.is_control and other.is_control and self.step == other.step
        return furthest._replace(is_control=is_control, cluster=min(self.cluster, other.cluster))


class FoundCalls(NamedTuple):
    """Whether a score names any call of its key at all, and the work among those calls that it can judge."""

    any_call: bool = False
    works: tuple[Work, ...] = ()

    @classmethod
    def of(cls, works: Iterable[Work | None]) -> "FoundCalls":
        """Takes the work of each call, or None where a call has none. Each group's calls become one work."""
        any_call = False
        by_group: dict[Group, Work] = {}
        for work in works:
            any_call = True
            if work:
                by_group[work.group] = work.joined_with(by_group.get(work.group, work))
        return cls(any_call, tuple(by_group.values()))


class Outcome(Struct, frozen=True, gc=False, array_like=True):
    """A score for some work. The order of the fields is part of the store's format."""

    id: int  # A later score for the same work has the same one.
    at: float  # When it was given, in seconds since the epoch.
    score: float
    step: str
    is_control: bool
    cluster: int


def group_of(record: CallRecord) -> Group:
    caller = record.caller
    return Group(caller.key, caller.agent, record.asked, LABELS[record.priority], record.difficulty)


def cluster_of(key: str, task: str, conversation: str, started_at: float) -> int:
    """A cluster is the calls whose scores rise and fall together: a whole tree of tasks, or else a conversation.

    The control treats them alike, and they count as one in an interval. Each day has its own clusters, since some
    names are used for ever.
    """
    return _hash(key, task.partition("/")[0] or conversation, int(started_at // 86_400))


def work_of(record: CallRecord) -> Work | None:
    """None for a call whose score says nothing of a step: one that no model got, or that went to a fallback."""
    reached_a_model = record.kind == "model" and record.attempts > 0 and record.status != 429
    if not reached_a_model or (record.changed and not record.step):
        return None
    cluster = cluster_of(record.caller.key, record.caller.task, record.conversation, record.started_at)
    return Work(group_of(record), record.step_name, record.step, record.is_control, cluster)


def outcome_of(request: ScoreRequest, work: Work, now: float) -> Outcome:
    outcome_id = _hash(request.call, request.task, *work.group)
    return Outcome(outcome_id, now, request.score, work.step, work.is_control, work.cluster)


def _hash(*parts: object) -> int:
    """It has 63 bits, which SQLite can store."""
    return xxh3_64_intdigest(repr(parts).encode()) >> 1
