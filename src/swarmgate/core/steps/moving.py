"""What a conversation gains and loses by moving to a later step or another deployment, both in seconds."""

from collections.abc import Iterable

from swarmgate.core import tuning
from swarmgate.core.cost import NOTHING, Accounting
from swarmgate.core.knobs import THINKING_SHARE, Knobs
from swarmgate.core.limits.limit import CONCURRENCY, Limit
from swarmgate.core.priority import Priority
from swarmgate.core.steps.inputs import ModelState, Plan


def keeps_cache(plan: Plan, other: Plan) -> bool:
    """A prompt cache belongs to one model and one way of thinking. A lower cap or temperature keeps it."""
    return other.model.name == plan.model.name and _thinking(other.knobs) == _thinking(plan.knobs)


def seconds_saved(
    plan: Plan, here: ModelState, other: Plan, there: ModelState, priority: Priority, *, is_waiting: bool
) -> float:
    """The waiting that one call saves under the other plan. A call that waits is in its gate's figures already."""
    wait_here = here.expected_wait_seconds(priority, NOTHING if is_waiting else plan.estimate.cost)
    if there.gates[0].name == here.gates[0].name:
        return wait_here * _share_freed(plan, other, here)
    return wait_here - there.expected_wait_seconds(priority, other.estimate.cost)


def seconds_lost(cached_tokens: int, limits: Iterable[Limit], accounting: Accounting) -> float:
    """What a move must save. A part of it is there for steadiness, so that no conversation moves for a trifle."""
    return tuning.MOVE_SECONDS_MIN + seconds_to_read(cached_tokens, limits, accounting)


def seconds_to_read(cached_tokens: int, limits: Iterable[Limit], accounting: Accounting) -> float:
    """The time to read the conversation again, and to earn back the quota that reading it from a cache had spared."""
    seconds = cached_tokens / tuning.PREFILL_TOKENS_PER_SECOND
    rates = [limit.refill_per_second for limit in limits if limit.unit in ("tokens", "input")]
    if rates and accounting.cache_reads_free:
        seconds += cached_tokens / min(rates)
    return seconds


def _thinking(knobs: Knobs) -> tuple[object, ...]:
    return knobs.effort, knobs.thinking, knobs.thinking_budget


def _share_freed(plan: Plan, other: Plan, model: ModelState) -> float:
    """How much less of the same gate the other plan takes.

    Less thinking frees a slot sooner, and frees quota where the output is counted. It frees none where the cap is.
    """
    waits_for_slots = any(gate.blocked_on == CONCURRENCY for gate in model.gates)
    if model.accounting.output in ("used", "reserved") or waits_for_slots:
        before = _answer_size(plan.knobs)
        after = _answer_size(other.knobs)
    else:
        before = plan.weight
        after = other.weight
    return max(0.0, 1 - after / before)


def _answer_size(knobs: Knobs) -> float:
    return tuning.ANSWER_SHARE + THINKING_SHARE.get(knobs.effort or "", 1.0)
