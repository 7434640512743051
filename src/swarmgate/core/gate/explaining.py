"""What a gate has learned, and from what evidence, in sentences for status and the dashboard."""

import math
from collections.abc import Iterator

from swarmgate.core.endings import Ending
from swarmgate.core.gate.feedback import Feedback
from swarmgate.core.health.breaker import LASTING, Outage
from swarmgate.core.limits.inference import RefusalLearner
from swarmgate.core.limits.learning import LimitLearner

NAMES_SHOWN_MAX = 10
_CAUSES = {
    Ending.OUT_OF_MONEY: "the account's money or daily quota is used up",
    Ending.UNREACHED: "no connection can be made",
    Ending.NO_CREDENTIAL: "the gateway can get no credential from its cloud",
    Ending.LOST: "calls time out or lose their connection",
    Ending.BROKEN: "answers break off",
    Ending.OVERLOADED: "it says that it is overloaded",
}
_NOT_SERVED_CAUSES = {
    401: "the provider refuses the gateway's key",
    403: "the provider refuses the gateway's key",
    404: "the base_url is wrong, or the provider does not have this model",
}


def explain(feedback: Feedback, outage: Outage | None, now: float) -> list[str]:
    """Empty for a gate that goes by its config alone."""
    learner = feedback.learner
    proviso = "" if feedback.is_enforced else "If it enforced: "
    inferred = [proviso + sentence for sentence in _inferred(learner.refusals, now)]
    sentences = [*_health(feedback, outage, now), *inferred, *_from_headers(learner, now)]
    if learner.slot_finder:
        sentences.append(proviso + learner.slot_finder.describe())
    if feedback.is_silent(now):
        sentences.append("Its latest calls are all long overdue, and nothing has been heard from it since.")
    sentences += _from_server(learner, now)
    if names := feedback.suspects.held_apart(now):
        more = f" and {len(names) - NAMES_SHOWN_MAX} more" if len(names) > NAMES_SHOWN_MAX else ""
        who = ", ".join(names[:NAMES_SHOWN_MAX]) + more
        sentences.append(f"Held apart: {who}. Their calls keep failing while others get through, and slow nobody else.")
    return sentences


def _health(feedback: Feedback, outage: Outage | None, now: float) -> Iterator[str]:
    failure = feedback.last_failure
    if failure is None:
        return
    cause = _cause(failure.ending, failure.status)
    if outage:
        yield f"Down for {_duration(now - outage.began_at)}: {cause}. Failed attempts in a row: {outage.failures:,}."
    elif failure.ending in LASTING:
        yield f"Its last attempt, {_duration(now - failure.at)} ago, failed: {cause}."


def _cause(ending: Ending, status: int) -> str:
    if ending is Ending.NOT_SERVED:
        cause = _NOT_SERVED_CAUSES.get(status, "the provider no longer has this model")
    else:
        cause = _CAUSES.get(ending, "it answers with errors")
    is_the_providers_status = status >= 400 and ending not in (Ending.UNREACHED, Ending.NO_CREDENTIAL, Ending.LOST)
    return f"{cause} ({status})" if is_the_providers_status else cause


def _inferred(refusals: RefusalLearner, now: float) -> Iterator[str]:
    findings = refusals.findings
    evidence = f"429s outnumbered acceptances by {findings.lead}"
    rate = findings.pace_at(now)
    if seconds := refusals.seconds_paused(now):
        yield f"Paused for {_duration(seconds)}, since {evidence}. Only probes and critical first attempts are sent."
    elif findings.restraint.aside_seconds > now - findings.reopened_at:
        yield "No call is held for its 429s just now, since holding calls back did not make them stop."
    elif findings.pace and rate < math.inf:
        yield (
            f"Paced at {rate * 60:,.0f} calls a minute, and growing: {_duration(now - findings.reopened_at)} ago "
            f"{evidence}, and it seemed to accept about {findings.pace.calls_per_second * 60:,.0f} a minute."
        )
    if findings.cap:
        yield f"It seems to take {findings.cap.slots} at once: 429s came when that many calls were in flight."


def _from_headers(learner: LimitLearner, now: float) -> Iterator[str]:
    for name, watch in learner.watches.items():
        stated = f"Its headers state {name} {watch.figure:,.0f}"
        if watch.is_doubted(now):
            yield f"{stated}, which is not applied: all of it remained whatever was sent."
        elif not watch.is_steady(now):
            yield f"{stated}, which does not refill steadily: it is counted in windows, or others use it too."
        elif limit := learner.learned.get(name):
            yield f"{stated}, in a bucket of {_duration(limit.size / limit.refill_per_second)}."


def _from_server(learner: LimitLearner, now: float) -> Iterator[str]:
    server = learner.server
    load = server.load
    if learner.uses_servers_slots:
        yield f"Its server states {load.slots} {'slot' if load.slots == 1 else 'slots'}."
    if load.problem:
        yield f"Its server's /metrics cannot be read: {load.problem}. Only the gateway's own calls are counted."
    if gauges := load.gauges:
        cache = "" if gauges.cache_share is None else f", with {gauges.cache_share:.0%} of its cache in use"
        yield f"Its server reports {gauges.running:,} running and {gauges.waiting:,} waiting{cache}."
    if load.outside:
        taken = server.slots_taken(learner.limits)
        effect = f", which take {taken} of the gate's slots" if taken else ""
        yield f"Calls from outside the gateway: about {load.outside:,}{effect}."
    if server.refuses_priority(now):
        ago = _duration(now - server.priority_refused_at)
        yield f"Calls are sent without a priority, since its server refused one {ago} ago."


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
