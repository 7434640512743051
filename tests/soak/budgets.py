"""Whether budgets and run-time keys have held. Each bound is one that `docs/` states."""

from typing import NamedTuple

from tests.soak.cluster import DOOMED, NODES, Span
from tests.soak.settings import CAPS, LASTING_CAP, PASSING_CAP, PRICE
from tests.soak.spenders import CALLERS_A_POT

# An outage is logged once the store has been silent for a while, and a node's last second may have been lost too.
_UNHEARD_SECONDS = 2
_UNCOUNTED_SECONDS = 7  # A node that has just started or died may be missing from the other's count of nodes.


class Pot(NamedTuple):
    """Amounts are shares of its cap. `billed` is by the providers' count."""

    name: str
    billed: float
    bound: float
    is_troubled: bool
    has_refused: bool


def _amount(measure, input_tokens, output_tokens):
    dollars = (input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1e6
    return {"calls": 1, "tokens": input_tokens + output_tokens, "usd": dollars}[measure] / CAPS[measure]


def pot_of(spender, billed, cluster, outages):
    """A call that was open while a node may have been observing is not held to the cap."""
    held = [call for call in spender.calls if not any(map(call.span.overlaps, cluster.observing))]
    bills = [(call, bill) for call in held if call.ending == "answered" for bill in billed[call.name][-1:]]
    life = Span(spender.calls[0].began_at, max(call.ended_at for call in spender.calls))
    kills = [kill for kill in cluster.kills if life.overlaps(Span(kill.began_at, kill.ended_at + _UNCOUNTED_SECONDS))]
    cut_off = [each for each in outages if life.overlaps(Span(each.began_at - _UNHEARD_SECONDS, each.ended_at))]
    bound = 1.0
    if spender.measure != "calls":  # The input of the calls that are open is only estimated.
        bound += CALLERS_A_POT * _amount(spender.measure, max((bill[0] for _, bill in bills), default=0), 0)
    # A node that is cut off has its share of the pot, and that is all of it if the node takes itself to be alone.
    bound += len(cut_off) * (1 if kills else 1 / len(NODES))
    for kill in kills:
        forgotten = Span(kill.began_at - 0.5, kill.ended_at)
        lost = [bill for call, bill in bills if call.node == DOOMED and call.span.overlaps(forgotten)]
        bound += sum(_amount(spender.measure, *bill) for bill in lost)
    total = sum(_amount(spender.measure, *bill) for _, bill in bills)
    return Pot(spender.name, total, bound, bool(kills or cut_off), spender.refusals > 0)


def overspent(pots):
    return (f"{pot} is overspent" for pot in pots if pot.billed > pot.bound + 1e-9)


def counted_spend(status):
    """What a node takes the two budgets that never bind to have spent, by their caps."""
    return {each["cap"]: each["spent"] for each in status["budgets"] if each["cap"] in (LASTING_CAP, PASSING_CAP)}


def miscounted(node, counted, ledger_tokens):
    """Nothing is lost or counted twice. A budget that a reload has added takes minutes to count all earlier calls."""
    if counted[LASTING_CAP] != ledger_tokens or counted.get(PASSING_CAP, 0) > ledger_tokens:
        yield f"the {node} has counted {counted}, and the ledger has {ledger_tokens} tokens"


def seconds_let_in(spender):
    """For how long after its revocation a key was still taken."""
    calls = (*spender.calls, *spender.calls_after_revoking)
    taken_at = [call.began_at for call in calls if call.status and call.ending != "not let in"]
    return max(0, max(taken_at, default=0) - spender.revoking.ended_at)


def misjudged_keys(spenders, cluster):
    """A key works everywhere until it is revoked, and a node that has once refused it never takes it again."""
    for spender in spenders:
        calls = (*spender.calls, *spender.calls_after_revoking)
        for call in calls:
            if call.key_was_refused and call.ended_at < spender.revoking.began_at:
                yield f"{call} was refused the live key {spender.name}"
            refusals = (other for other in calls if other.key_was_refused and other.node == call.node)
            is_taken = call.status and call.ending != "not let in"
            if is_taken and any(refusal.ended_at < call.began_at for refusal in refusals):
                yield f"{call} was let in with {spender.name}, which its node had refused before"
