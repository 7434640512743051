"""A call's story, in plain words."""

from http.client import responses

from swarmgate.core.budgets.pots import count_in_words
from swarmgate.core.record import CallRecord

_SOURCES = {
    "header": "its header said so",
    "model name": "its model's name said so",
    "url": "its URL said so",
    "lease": "its lease said so",
    "task": "its task is",
    "rule": "a rule in the config matched it",
    "classifier": "the classifier read its prompt that way",
    "default": "nothing said otherwise",
}
LIMITS_IN_WORDS = {
    "rpm": "the limit on requests a minute",
    "tpm": "the limit on tokens a minute",
    "input_tpm": "the limit on input tokens a minute",
    "output_tpm": "the limit on output tokens a minute",
    "concurrency": "a free slot",
    "concurrent_tokens": "room among the tokens in flight",
    "stagger_ms": "the gap between dispatches",
    "pace": "the pace learned from the provider's 429s",
    "pause": "the end of a pause after several 429s",
    "calls_at_once": "room under the cap on calls at once, learned from the provider's 429s",
    "backoff": "the time to try again after a refusal",
    "budget": "room in a budget, which running calls had reserved",
    "other_nodes": "calls ahead of it on other nodes",
}
_OUTCOMES = {
    "ok": "{who} answered",
    "error": "{who} failed",
    "unreached": "{who} could not be reached",
    "rejected": "{who} rejected it",
    "broken": "{who} broke off its answer",
    "left": "Its caller left",
    "waited-too-long": "It was refused, having waited as long as it may",
    "queue-full": "It was dropped as the least important call in a full queue",
    "unavailable": "It was refused, since nothing that could serve it was up",
    "pruned": "It was pruned as speculative work",
    "budget": "It was refused for passing a cap",
    "cancelled": "Its task was cancelled or ran out of time",
    "too-large": "It was refused as too large ever to run",
    "no-agent": "No agent fitted it",
}


def story_of(record: CallRecord) -> list[str]:
    """It reads only what the ledger keeps of a record."""
    lines = [_priority(record), _wait(record), _change(record)]
    if record.not_stepped:
        lines.append(f"The load called for {record.not_stepped}.")
    elif record.is_control and not record.step:
        lines.append("The random control had chosen it to take no step at any load.")
    if record.truncated_by_step:
        lines.append("The lower cap cut its answer short, so this agent's later calls are cut less.")
    return list(filter(None, [*lines, _outcome(record), _cause(record), _usage(record), _missing_price(record)]))


def _priority(record: CallRecord) -> str:
    source, *caps = record.priority_source.split(", ")
    capped = f"its priority came from its {source}, and was {' and '.join(caps)}"
    reason = capped if caps else _SOURCES.get(source, source)
    return f"It ran as {record.priority!s}: {reason}."


def _wait(record: CallRecord) -> str:
    if record.queued_seconds < 0.005 or not record.waited_on:
        return "It did not wait."
    limit = LIMITS_IN_WORDS.get(record.waited_on, record.waited_on)
    # A budget is no gate, and the ledger's older rows do not name the gate.
    place = f" at {record.waited_at}" if record.waited_at and record.waited_on != "budget" else ""
    if record.attempts > 1:
        return f"It waited {record.queued_seconds:.2f} s in all, and longest{place} for {limit}."
    return f"It waited {record.queued_seconds:.2f} s{place}, for {limit}."


def _change(record: CallRecord) -> str:
    changed = record.changed.replace(">", " → ")
    if record.step:
        cause = "it always does" if record.step_cause == "always" else record.step_cause
        return f"Step {record.step} applied, because {cause}: {changed}."
    if changed:
        return f"It went to a fallback, or stayed with the model that signed its conversation: {changed}."
    return "It was sent unchanged." if record.kind == "model" and record.attempts else ""


def _outcome(record: CallRecord) -> str:
    attempts = f", on attempt {record.attempts}" if record.attempts > 1 else ""
    who = record.served_by if record.attempts else "The gateway"
    if record.deployment not in ("", who):
        who += f", at its deployment {record.deployment},"
    outcome = _OUTCOMES.get(record.outcome, record.outcome).format(who=who)
    if record.outcome in ("error", "rejected") and record.status >= 400:
        outcome += f" with status {record.status}"
        if record.status in responses:
            outcome += f" ({responses[record.status]})"
    return f"{outcome} after {record.duration_seconds:.2f} s{attempts}. Pressure was {record.pressure:.2f}."


def _cause(record: CallRecord) -> str:
    if not record.cause and record.attempts and record.status in (401, 403):
        return "That status means that the credential which came with the call was refused."
    return record.cause


def _usage(record: CallRecord) -> str:
    usage = record.usage
    if not (usage.input or usage.output):
        return ""
    tokens = count_in_words(usage.input, "tokens")
    about = "about " if usage.estimated else ""
    price = "" if record.dollars is None else f", for ${record.dollars:.4f}"
    return f"It used {about}{tokens} in ({usage.cached:,} cached) and {usage.output:,} out{price}."


def _missing_price(record: CallRecord) -> str:
    if not record.unpriced:
        return ""
    if record.dollars is None:
        return "It could not be priced, so its cost is in no total."
    return "Part of what it used could not be priced, so it may have cost more."
