import itertools
import random
from collections import Counter

import pytest

from swarmgate.core.quality.control import assigned_step
from swarmgate.core.quality.measuring import MeasuredLosses
from swarmgate.core.quality.outcomes import Group, Outcome

STEP = "effort low"
EASY, HARD = (Group("", "a", "sim/big", "standard", difficulty) for difficulty in ("easy", "hard"))
ids = itertools.count()


def scored(group, step, score, count, is_control=False):
    return [(group, Outcome(n, 0, score, step, is_control, n)) for n in itertools.islice(ids, count)]


@pytest.mark.parametrize(("count", "is_stated"), [(19, False), (20, True)])
def test_a_loss_needs_enough_outcomes_on_each_side(count, is_stated):
    losses = MeasuredLosses(scored(EASY, "", 1, 500) + scored(EASY, STEP, 1, count))
    assert bool(losses.loss({EASY: 100}, STEP)) == is_stated


def test_equal_scores_still_leave_an_interval():
    loss = MeasuredLosses(scored(EASY, "", 1, 20) + scored(EASY, STEP, 1, 20)).loss({EASY: 1}, STEP).loss
    assert loss.low < -0.05
    assert loss.high > 0.05


def test_the_turns_of_one_conversation_count_once():
    turns = [(EASY, Outcome(next(ids), 0, 0, STEP, False, cluster=7)) for _ in range(100)]
    losses = MeasuredLosses(scored(EASY, "", 1, 100) + turns)
    assert losses.count([EASY], STEP) == 100
    assert losses.loss({EASY: 100}, STEP) is None


def test_easy_calls_that_step_are_not_compared_with_hard_calls_that_do_not():
    outcomes = scored(EASY, STEP, 0.8, 900) + scored(EASY, "", 0.9, 50) + scored(HARD, "", 0.3, 900)
    assert MeasuredLosses(outcomes).loss({EASY: 900}, STEP).loss.mean == pytest.approx(0.1)


def test_no_loss_is_stated_for_calls_that_are_mostly_unlike_those_with_scores():
    losses = MeasuredLosses(scored(EASY, STEP, 0.8, 50) + scored(EASY, "", 0.9, 50))
    assert losses.loss({EASY: 50, HARD: 900}, STEP) is None


def test_a_group_that_the_control_has_missed_is_in_the_total_all_the_same():
    in_control = scored(EASY, STEP, 1, 50, is_control=True) + scored(EASY, "", 1, 50, is_control=True)
    losses = MeasuredLosses(in_control + scored(HARD, STEP, 0, 10) + scored(HARD, "", 1, 10))
    assert losses.loss({EASY: 75, HARD: 25}, STEP).loss.mean == pytest.approx(0.25)


def test_the_interval_holds_the_truth_although_busy_times_score_lower():
    held = []
    for seed in range(200):
        rng = random.Random(seed)
        outcomes = []
        for number in range(1_000):
            is_busy, is_control = rng.random() < 0.5, rng.random() < 0.1
            is_stepped = rng.random() < 0.5 if is_control else is_busy
            score = float(rng.random() < 0.9 - 0.3 * is_busy - 0.1 * is_stepped)
            outcomes.append((EASY, Outcome(number, 0, score, STEP * is_stepped, is_control, number)))
        loss, is_from_control = MeasuredLosses(outcomes).loss({EASY: 1}, STEP)
        assert is_from_control
        held.append(loss.low <= 0.1 <= loss.high)
    assert 0.9 <= sum(held) / len(held) < 1


def test_half_of_the_control_takes_no_step_and_the_steps_share_the_rest():
    arms = Counter(assigned_step(cluster, "sim/big", 0.2, [1, 3]) for cluster in range(20_000))
    assert {arm: round(count / 20_000, 2) for arm, count in arms.items()} == {None: 0.8, 0: 0.1, 1: 0.05, 3: 0.05}
