"""The verdict on an agent, told the time."""

import random

from swarmgate.core.endings import Ending
from swarmgate.core.health.failure_rates import FailureRates
from swarmgate.core.health.track_record import SentTask, TrackRecord


def fail(record, caller, at):
    record.note_failed(SentTask(caller, at), at + 0.01)


def test_one_callers_failures_count_for_others_only_once_another_agent_has_done_its_task():
    record = TrackRecord(FailureRates())
    for second in range(5):
        fail(record, "x", second)
    assert record.is_failing(5, "x")
    assert not record.is_failing(5, "y")
    record.note_done_elsewhere(SentTask("x", 5))
    assert record.is_failing(6, "y")


def test_a_task_that_outlasts_the_failures_before_it_counts_as_accepted():
    record = TrackRecord(FailureRates())
    fail(record, "x", 0)
    fail(record, "y", 1)
    record.open.append(SentTask("x", 2))
    assert record.is_failing(2.1)
    assert not record.is_failing(3)


def test_an_answer_to_an_earlier_task_says_nothing_about_now():
    record = TrackRecord(FailureRates())
    fail(record, "x", 1)
    fail(record, "y", 2)
    record.note_done(SentTask("x", 0), 3)
    assert record.is_failing(3)
    record.note_done(SentTask("x", 4), 5)
    assert not record.is_failing(5)


def test_probes_grow_rare_and_never_stop():
    record = TrackRecord(FailureRates())
    fail(record, "x", 0)
    fail(record, "x", 0)
    probed_at = []
    for second in range(2000):
        if record.wants_probe("x", 1, 1, second):
            probed_at.append(second)
            record.note_probe("x", second)
            fail(record, "x", second)
    assert probed_at == [4, 23, 132, 733, 1334, 1935]


def test_hardly_a_task_is_risked_while_a_harmless_request_cannot_get_through():
    record = TrackRecord(FailureRates())
    fail(record, "x", 0)
    record.note_check(Ending.OVERLOADED, 1)
    assert record.is_failing(100)
    assert not record.wants_probe("x", 1, 1, 100)
    assert record.wants_probe("x", 1, 1, 200)  # It may be only the check that it cannot answer.
    record.note_check(Ending.ANSWERED, 200)
    assert record.is_clean


def test_good_checks_are_trusted_less_each_time_that_no_task_bears_them_out():
    record = TrackRecord(FailureRates())
    cleared = 0
    for second in range(100):
        if record.is_clean:
            cleared += 1
            fail(record, "x", second)
        record.note_check(Ending.OVERLOADED if second % 2 else Ending.ANSWERED, second)
    assert cleared == 2


def test_an_agent_is_unreliable_only_beside_peers_that_fail_less_and_only_for_a_while():
    def after_failing(share, seed):
        rng = random.Random(seed)
        record = TrackRecord(FailureRates())
        for second in range(60):
            if rng.random() < share:
                fail(record, f"caller {second}", second)
            else:
                record.note_done(SentTask("x", second), second)
        return record.reliability

    shaky, *equals = (after_failing(0.3, seed) for seed in range(4))
    assert not shaky.is_worse_than(equals, 60)
    assert shaky.is_worse_than([after_failing(0, 0)], 60)
    assert not shaky.is_worse_than([after_failing(0, 0)], 600)


def test_an_agent_is_seldom_blamed_for_work_that_often_fails_anywhere():
    rng = random.Random(0)
    record = TrackRecord(FailureRates())
    blamed = 0
    for second in range(5000):
        if rng.random() < 0.3:
            fail(record, "x", second)
        else:
            record.note_done(SentTask("x", second), second + 0.5)
        blamed += record.is_failing(second + 0.5, "x")
    assert blamed < 50
