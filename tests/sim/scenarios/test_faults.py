"""The fault test finds nothing in the core as it is, and finds each bug that is planted there.

A bug is planted by wrapping one method, so it does not depend on how that method is written.
"""

import re

import pytest

from swarmgate.core.budgets import Balances
from swarmgate.core.endings import Ending
from swarmgate.core.estimate import Estimate
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.lanes import Lane
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.ticket import RUNNING
from swarmgate.core.limits.limit import PAUSE
from swarmgate.sim.scenarios.faults.trial import complaint_about

SEEDS_TO_FIND_A_BUG = 200


def gives_back_only_what_was_used(close, gate, ticket, used):
    if ticket.state is RUNNING:
        ticket.cost = used
    close(gate, ticket, used)


def forgets_other_nodes(held_by_other_nodes, levels, stock):
    return 0


def reserves_nothing(hold, balances, reservation, amounts):
    hold(balances, reservation, [(pot, 0) for pot, _ in amounts])


def never_retries_for_a_refill(apply_reply, gate, request, reply, now):
    granted = apply_reply(gate, request, reply, now)
    if reply.blocked_on != PAUSE:
        gate.retry_at = None
    return granted


def reverses_priorities(rank, lane, first):
    return 2 - rank(lane, first)


def takes_a_lost_answer_for_free(budget_charge, estimate, ending, known):
    return None if ending in (Ending.LOST, Ending.ABANDONED) else budget_charge(estimate, ending, known)


# In the last two, a store fails while a key's gate at a self-hosted server is paused.
@pytest.mark.parametrize("seed", [*range(100), 767, 1247])
def test_seeded_faults_break_no_invariant(seed):
    assert complaint_about(seed) is None


@pytest.mark.parametrize(
    ("owner", "method", "bug", "complaint"),
    [
        (Gate, "close", gives_back_only_what_was_used, "slots differ from running tickets|concurrency is exceeded"),
        (SharedLevels, "held_by_other_nodes", forgets_other_nodes, "calls are inside"),
        (Balances, "hold", reserves_nothing, "a budget was overspent"),
        (Gate, "apply_reply", never_retries_for_a_refill, "no wake-up coming"),
        (Lane, "rank", reverses_priorities, "out of priority order"),
        (Estimate, "budget_charge", takes_a_lost_answer_for_free, "overspent in tokens"),
    ],
    ids=lambda value: value.__name__ if callable(value) else "",
)
def test_a_planted_bug_is_found(monkeypatch, owner, method, bug, complaint):
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: bug(original, *arguments))
    first_complaint = next(filter(None, map(complaint_about, range(SEEDS_TO_FIND_A_BUG))), "nothing was found")
    assert re.search(complaint, first_complaint)
