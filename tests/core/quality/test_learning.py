import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.quality import learning
from swarmgate.core.quality.learning import LearnedLoss, LearnedLosses
from swarmgate.core.quality.outcomes import Group, Outcome

STEP = "model small"
ids = itertools.count()


def group(agent):
    return Group("", agent, "sim/big", "standard", "normal")


def teach(losses, agent, unstepped, stepped, count=50, at=0.0, is_control=False):
    for _ in range(count):
        for step, score in (("", unstepped), (STEP, stepped)):
            losses.add(group(agent), [Outcome(next(ids), at, score, step, is_control, 0)], at)


def loss_of(losses, agent, now=0.0):
    return losses.loss(group(agent), STEP, now)


def test_with_no_outcomes_nothing_is_lost():
    assert loss_of(LearnedLosses(), "anyone") == LearnedLoss(0.0)


def test_a_few_outcomes_are_pulled_toward_the_overall_loss_and_many_are_not():
    losses = LearnedLosses()
    for agent in "abcdefgh":
        teach(losses, agent, 0.9, 0.8)
    teach(losses, "few", 1.0, 0.4, count=2)
    teach(losses, "many", 1.0, 0.4, count=200)
    assert loss_of(losses, "many").expected == pytest.approx(0.6, abs=0.01)
    assert 0.1 < loss_of(losses, "few").expected < 0.25


def test_an_agent_is_never_barred_by_the_outcomes_of_others():
    losses = LearnedLosses()
    teach(losses, "suffers", 1.0, 0.0)
    teach(losses, "copes", 1.0, 1.0, count=10)
    assert loss_of(losses, "suffers").surely_exceeds(0.05)
    for agent in ("copes", "new"):
        assert loss_of(losses, agent).expected > 0.05
        assert not loss_of(losses, agent).exceeds(0.05)


def test_agents_that_score_on_different_scales_show_no_loss_whoever_is_stepped_most():
    losses = LearnedLosses()
    for agent, score, stepped_count in (("strict", 0.2, 95), ("lenient", 0.9, 5)):
        for number in range(100):
            losses.add(group(agent), [Outcome(next(ids), 0, score, STEP * (number < stepped_count), False, 0)], 0)
    assert loss_of(losses, "new").expected == pytest.approx(0, abs=1e-9)


def test_the_control_overrules_a_loss_that_is_only_that_of_busy_times():
    losses = LearnedLosses()
    teach(losses, "a", 0.9, 0.5, count=400)
    assert loss_of(losses, "a").exceeds(0.05)
    teach(losses, "a", 0.7, 0.7, count=25, is_control=True)
    assert not loss_of(losses, "a").exceeds(0.05)


def test_it_follows_a_new_model_by_the_number_of_outcomes_and_forgets_by_their_age():
    losses = LearnedLosses()
    teach(losses, "a", 1.0, 0.5, count=500)
    teach(losses, "a", 1.0, 1.0, count=250, at=1.0)
    assert loss_of(losses, "a").expected == pytest.approx(0.25, abs=0.01)
    assert loss_of(losses, "a", now=learning.KEPT_SECONDS + 0.5).own.mean == pytest.approx(0)
    assert loss_of(losses, "a", now=learning.KEPT_SECONDS + 2) == LearnedLoss(0.0)
    assert losses.count == 0


def test_memory_is_bounded_and_quiet_agents_keep_what_they_have(monkeypatch):
    monkeypatch.setattr(learning, "OUTCOMES_MAX", 500)
    monkeypatch.setattr(learning, "GROUPS_MAX", 10)
    losses = LearnedLosses()
    teach(losses, "quiet", 1.0, 0.0, count=10)
    for agent in "abc":
        teach(losses, agent, 1.0, 1.0, count=400)
    assert losses.count <= 500
    assert len(losses.outcomes_of(group("quiet"))) == 20
    for agent in range(100):
        teach(losses, str(agent), 1.0, 1.0, count=1)
    assert losses.count == 20


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0.0, 0.5, 1.0]), st.booleans()), max_size=40), st.integers()
)
def test_nodes_that_hear_the_same_scores_in_any_order_or_twice_keep_the_latest_of_each(scores, seed):
    outcomes = [Outcome(id_, at, score, STEP * stepped, False, 0) for at, (id_, score, stepped) in enumerate(scores)]
    latest = sorted({outcome.id: outcome for outcome in outcomes}.values(), key=lambda outcome: outcome.at)
    told_once, told_twice = LearnedLosses(), LearnedLosses()
    told_once.add(group("a"), latest, 0)
    for outcome in random.Random(seed).sample(outcomes * 2, 2 * len(outcomes)):
        told_twice.add(group("a"), [outcome], 0)
    assert told_twice.outcomes_of(group("a")) == latest
    assert told_twice.count == len(latest)
    assert loss_of(told_twice, "a").expected == pytest.approx(loss_of(told_once, "a").expected)


def test_a_bar_holds_for_the_agents_harder_calls_and_other_priorities_until_they_have_outcomes_of_their_own():
    losses = LearnedLosses()
    teach(losses, "a", 1.0, 0.0)

    def is_barred(**changes):
        return bool(losses.loss_past(0.05, group("a")._replace(**changes), STEP, 0))

    assert is_barred(difficulty="hard")
    assert is_barred(priority="trivial")
    assert not is_barred(difficulty="easy")
    assert not is_barred(agent="b")
    own_outcomes = [Outcome(next(ids), 0, 1.0, step, False, 0) for step in ("", STEP) * 10]
    losses.add(group("a")._replace(priority="trivial"), own_outcomes, 0)
    assert not is_barred(priority="trivial")
