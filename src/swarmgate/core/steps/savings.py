"""What a step saved, and what is done when it saved too much."""

from msgspec.structs import replace

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import THINKING_SHARE, Knobs
from swarmgate.core.prices import Price, Units
from swarmgate.core.record import CallRecord


def dollars_saved(
    record: CallRecord, asked_price: Price | None, asked_tier: str, usage: Usage, units: Units, paid: float
) -> float:
    """An estimate: the same answer from the model that was asked for, with the thinking and the tier asked for."""
    if asked_price is None:
        return 0.0
    asked_thinking = THINKING_SHARE.get(record.asked_effort)
    sent_thinking = THINKING_SHARE.get(record.effort)
    output = usage.output
    if asked_thinking and sent_thinking:
        output += round(usage.reasoning * (asked_thinking / sent_thinking - 1))
    if record.asked_cap:
        output = min(output, max(usage.output, record.asked_cap))
    return asked_price.dollars(replace(usage, output=output), asked_tier, units) - paid


def cap_floor_after_truncation(asked: Knobs, sent: Knobs) -> int:
    """A step's cap has cut an answer short. The agent's next cap is doubled, and is at least halfway back."""
    sent_cap = sent.max_tokens or 0
    return max(2 * sent_cap, (sent_cap + (asked.max_tokens or 0)) // 2)
