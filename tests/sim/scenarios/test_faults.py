"""The fault test finds nothing in the code as it is, and finds each bug that is planted there.

A bug is planted by wrapping one method, so it does not depend on how that method is written.
"""

import dataclasses
import re
from itertools import combinations

import pytest

from swarmgate.core.budgets import Balances
from swarmgate.core.endings import Ending
from swarmgate.core.estimate import Estimate
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.lanes import Lane
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.ticket import RUNNING
from swarmgate.core.limits.limit import PAUSE
from swarmgate.runtime.calls import model, model_choice
from swarmgate.runtime.calls.whereabouts import Tie
from swarmgate.runtime.keys.rights import Rights
from swarmgate.sim.scenarios.faults.trial import complaint_about
from swarmgate.sim.scenarios.faults.world import World
from swarmgate.store.ledger.batches import Batch
from swarmgate.store.shared_budgets import SharedBudgets

SEEDS_TO_FIND_A_BUG = 200
SEEDS_IN_THE_TESTS = 60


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


def steps_and_falls_back_to_any_model(may_use, caller, name):
    return True


def forgets_a_keys_highest_priority(apply_to, rights, caller):
    apply_to(dataclasses.replace(rights, max_priority="critical"), caller)


def leaves_a_queue_while_observing(grant_all, gate, now):
    return [] if any(gate.totals.running) else grant_all(gate, now)


def steps_while_observing(goes_unchanged, call, *arguments, **keywords):
    return call.caller.pin


def forgets_who_signed(able_in, tie, pool):
    return pool.deployments


def writes_a_batch_again(claim, batch, database):
    return claim(batch, database) or True


def adds_spend_at_once_after_an_outage(report_on, budgets, pot, is_restoring):
    return report_on(budgets, pot, is_restoring=False)


def features_of(seed):
    return World(seed).features


@pytest.mark.parametrize("seed", range(SEEDS_IN_THE_TESTS))
def test_seeded_faults_break_no_invariant(seed):
    assert complaint_about(seed) is None


def test_every_two_features_meet_in_those_seeds():
    switches = {
        "several nodes": lambda features: features.nodes > 1,
        "a failing store": lambda features: features.store_fails,
        "clouds": lambda features: features.hosting == "clouds",
        "a pool": lambda features: features.has_pool,
        "teams": lambda features: features.has_teams,
        "outcomes": lambda features: features.has_outcomes,
        "a ledger": lambda features: features.has_ledger,
        "observing at times": lambda features: features.observing == "at times",
    }
    drawn = [features_of(seed) for seed in range(SEEDS_IN_THE_TESTS)]
    for one, other in combinations(switches, 2):
        assert any(switches[one](each) and switches[other](each) for each in drawn), (one, other)


def anywhere(features):
    return True


def observing(features):
    return features.observing != "never"


def enforcing(features):
    return features.observing == "never"


# The last column saves time, by passing over the seeds in which the bug cannot show.
BUGS = [
    (Gate, "close", gives_back_only_what_was_used, "slots differ from running|concurrency is exceeded", anywhere),
    (SharedLevels, "held_by_other_nodes", forgets_other_nodes, "calls are inside", lambda each: each.nodes > 1),
    (Balances, "hold", reserves_nothing, "a budget was overspent", enforcing),
    (Gate, "apply_reply", never_retries_for_a_refill, "no wake-up coming", lambda each: each.nodes == 1),
    (Lane, "rank", reverses_priorities, "out of priority order", enforcing),
    (Estimate, "budget_charge", takes_a_lost_answer_for_free, "overspent in (tokens|dollars)", enforcing),
    (model_choice, "may_use", steps_and_falls_back_to_any_model, "its key may not use", lambda each: each.has_teams),
    (Rights, "apply_to", forgets_a_keys_highest_priority, "above its key's max_priority", lambda each: each.has_teams),
    (Gate, "grant_all", leaves_a_queue_while_observing, "observing made a call wait", observing),
    (model, "goes_unchanged", steps_while_observing, "observing changed a call", observing),
    (Tie, "able_in", forgets_who_signed, "had signed", lambda each: each.has_pool),
    (Batch, "claim", writes_a_batch_again, "the ledger", lambda each: each.has_ledger),
    (SharedBudgets, "_report_on", adds_spend_at_once_after_an_outage, "a node has", lambda each: each.store_fails),
]


@pytest.mark.parametrize(
    ("owner", "method", "bug", "complaint", "may_show_in"), BUGS, ids=[bug.__name__ for _, _, bug, *_ in BUGS]
)
def test_a_planted_bug_is_found(monkeypatch, owner, method, bug, complaint, may_show_in):
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments, **keywords: bug(original, *arguments, **keywords))
    seeds = (seed for seed in range(SEEDS_TO_FIND_A_BUG) if may_show_in(features_of(seed)))
    first_complaint = next(filter(None, map(complaint_about, seeds)), "nothing was found")
    assert re.search(complaint, first_complaint)
