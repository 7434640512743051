from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.steps.order import StepOrder, Timing, threshold
from swarmgate.core.steps.step import Load

WHEN = Load(queue_length=6)


def steps(order, stake, queue_length):
    load = Load(0.0, queue_length, 0.0)
    return threshold(WHEN, order.place(stake, stake, WHEN, load)).is_reached_by(load)


@given(st.lists(st.integers(0, 30), max_size=300))
def test_calls_that_are_all_alike_step_as_configured(queue_lengths):
    order = StepOrder()
    assert [steps(order, 1, length) for length in queue_lengths] == [length >= 6 for length in queue_lengths]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), max_size=300))
def test_no_more_calls_step_than_met_the_load_and_none_is_spared_at_three_times_that_load(calls):
    order = StepOrder()
    stepped = met = 0
    for stake, queue_length in calls:
        has_stepped = steps(order, stake, queue_length)
        stepped += has_stepped
        met += queue_length >= 6
        assert stepped <= met
        assert has_stepped or queue_length < 18
        assert queue_length >= 2 or not has_stepped


def test_under_a_load_that_stays_all_step_in_the_end_and_those_that_lose_most_do_so_last():
    order = StepOrder()
    for stake in (0, 1, 2) * 50:
        steps(order, stake, 0)
    rounds = [[steps(order, stake, 6) for stake in (0, 1, 2)] for _ in range(300)]
    first_stepped = [column.index(True) for column in zip(*rounds, strict=True)]
    assert first_stepped[0] == 0
    assert first_stepped[0] < first_stepped[1] < first_stepped[2]
    assert rounds[-1] == [True, True, True]


@given(st.floats(0, 1), st.integers(1, 1000))
def test_early_is_never_above_the_configured_load_nor_late_below_it_or_out_of_reach(share, queue_length):
    when = Load(share, queue_length, share)
    assert threshold(when, Timing.EARLY).is_reached_by(when)
    assert when.is_reached_by(threshold(when, Timing.LATE))
    assert threshold(when, Timing.LATE).is_reached_by(Load(1.0, 3 * queue_length, 1.0))
