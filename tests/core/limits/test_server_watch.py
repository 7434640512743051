import pytest

from swarmgate.core.limits.server_watch import Gauges, OwnCalls, ServerWatch

NONE_OF_OURS = OwnCalls(0, 0)


def loads(*readings):
    """One a second, each as the gauges and our own calls."""
    watch = ServerWatch()
    found = []
    for second, (gauges, own) in enumerate(readings):
        watch.note_gauges(gauges, own, None, second)
        found.append(watch.load)
    return found


def outside(*readings):
    return [load.outside for load in loads(*readings)]


@pytest.mark.parametrize(
    ("gauges", "pressure"),
    [
        (Gauges(4, 0), 0),
        (Gauges(4, 2), 0.4),
        (Gauges(4, 50), 1),
        (Gauges(100, 25), 0.25),
        (Gauges(4, 1, 0.8), 0.8),
        (Gauges(0, 0, 0.99), 0),
    ],
)
def test_pressure_is_the_worse_of_the_queue_and_the_cache_that_running_calls_hold(gauges, pressure):
    assert loads((gauges, NONE_OF_OURS))[0].pressure == pytest.approx(pressure)


def test_outside_calls_count_from_the_second_reading_and_go_at_once():
    calls = [0, 9, 0, 3, 3, 1, 0]
    assert outside(*[(Gauges(count, 0), NONE_OF_OURS) for count in calls]) == [0, 0, 0, 0, 3, 1, 0]


def test_giving_up_slots_does_not_look_like_the_outside_calls_leaving():
    before = (Gauges(4, 2), OwnCalls(4, 4))
    assert outside(before, before, (Gauges(4, 0), OwnCalls(2, 4)), (Gauges(4, 0), OwnCalls(2, 2))) == [0, 2, 2, 2]


def test_a_gauge_that_sticks_at_our_last_batch_is_no_load():
    stuck = Gauges(24, 0, 0.9)
    *_, last = loads((stuck, OwnCalls(24, 24)), (stuck, OwnCalls(0, 24)), *[(stuck, NONE_OF_OURS)] * 30)
    assert last.outside == 0
    assert last.pressure == 0


def test_nothing_is_from_outside_while_our_own_calls_cannot_be_counted():
    *_, last = loads(*[(Gauges(4, 60), NONE_OF_OURS)] * 2, (Gauges(4, 60), None))
    assert last.outside == 0
    assert last.pressure == 1


def test_a_reading_outlasts_a_few_failed_ones_and_then_expires():
    watch = ServerWatch()
    for second in (0, 1):
        watch.note_gauges(Gauges(4, 4), NONE_OF_OURS, 4, second)
    watch.note_problem("it did not answer in time", 4, 7)
    assert (watch.load.outside, watch.load.problem) == (8, "")
    watch.note_problem("it did not answer in time", 4, 13)
    assert (watch.load.outside, watch.load.pressure, watch.load.slots) == (0, 0, 4)
    assert watch.load.problem
