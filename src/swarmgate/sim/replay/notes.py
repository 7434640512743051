"""What a reader must know before trusting a replay's figures, in sentences."""

from collections import Counter
from collections.abc import Iterable

from swarmgate.config import Config
from swarmgate.sim.replay.calls import CallMaker
from swarmgate.sim.replay.gate_limits import model_of
from swarmgate.sim.replay.recorded import Recording
from swarmgate.sim.replay.tally import Replayed

ASSUMPTIONS = (
    "Calls are priced as plain text. What tiers, one-hour caches, searches and media added to their bills is left out.",
    "Only the limits that are listed apply. A provider or a tool never refuses, and never slows down, even for flex.",
    "A call follows the last answer of its conversation or its task, after the pause that was recorded.",
    "Thinking scales with effort: low is 17% of high, and medium 50%. The rest of an answer keeps its length.",
    "A model is as fast as it was recorded; one that was not, "
    "as fast as the model asked for; with no record, 80 tokens a second.",
    "A change of model or effort loses the prompt cache. A refused call is not tried again.",
    "A cache lasts as long as its model keeps one unasked, since a recording does not say if a call asked for longer.",
    "Each deployment has a cache of its own, so a conversation that moves is cold. "
    "A recording with no cached tokens stays uncached.",
    "Nothing has been spent of any budget or quota when the recording begins.",
)
_NAMES_MAX = 10


def on_recording(recording: Recording) -> list[str]:
    """An account of the rows that are not replayed just as they were."""
    counts = {
        "Retries of a call that had failed, which are counted with that call": recording.folded,
        "Calls that were never answered, whose sizes are estimated from like calls": recording.estimated,
        "Calls that were broken off or left, which are replayed as far as they were billed": recording.unfinished,
        **{f"Calls that are left out, because they {reason}": calls for reason, calls in recording.left_out.items()},
    }
    return [f"{what}: {number:,}." for what, number in counts.items() if number]


def on_run(config: Config, recording: Recording, run: Replayed, maker: CallMaker) -> list[str]:
    notes = []
    if not config.enforces:
        notes.append("It has `mode: observe`, and is replayed as if it were enforced.")
    if unenforced := config.unenforced_budgets:
        notes.append(f"These have `enforce: false`, and are replayed as if they were enforced: {_listed(unenforced)}.")
    if run.unpriced:
        cause = f"Its dollars are unknown, because these models have no price: {_counted(run.unpriced)}."
        notes.append(f"{cause} Give each a `price`, or its provider a `default_price`.")
    if recording.outcomes and (unscored := sum(tally.stepped for tally in run.models.values() if not tally.scored)):
        notes.append(f"Stepped calls of agents with no outcomes, which the expected loss leaves out: {unscored:,}.")
    if run.refusals:
        effect = "They cost nothing and end at once, which lowers its dollars and its times."
        notes.append(f"It refuses calls: {_counted(run.refusals)}. {effect}")
    if run.inherited and any(rule.priority for rule in config.rules):
        notes.append(f"Calls that inherit their task's priority, which comes before any rule: {run.inherited:,}.")
    timed = {call.served_by for call in recording.calls if call.served_seconds is not None}
    if timed and (untimed := sorted(run.use.models.keys() - timed)):
        cause = (
            f"These are not in the recording, and are taken to be as fast as the model asked for: {_listed(untimed)}."
        )
        notes.append(f"{cause} Record a few calls to each, or the times of stepped calls are a guess.")
    unlimited = {model_of(gate) for (_, gate), limits in run.limits.items() if not limits}
    if throttled := Counter(
        {name: recording.throttled[name] for name in sorted(unlimited & recording.throttled.keys())}
    ):
        cause = f"These drew 429s in the recording, but no limit of theirs is known: {_counted(throttled)}."
        notes.append(f"{cause} The waits are too low until the config states their `limits`.")
    if maker.calls_of_unlisted_keys:
        # The keys are not named, since a CSV may have the secret in place of the name.
        notes.append(f"Calls whose key it does not list, which no key's caps hold: {maker.calls_of_unlisted_keys:,}.")
    if maker.unlisted_targets:
        notes.append(f"It has no gate for these calls, so they are in no figure: {_counted(maker.unlisted_targets)}.")
    return notes


def _counted(calls: Counter[str]) -> str:
    return _listed(f"{name} ({number:,})" for name, number in calls.most_common())


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f", and {len(every) - _NAMES_MAX:,} more" if len(every) > _NAMES_MAX else ""
    return ", ".join(every[:_NAMES_MAX]) + more
