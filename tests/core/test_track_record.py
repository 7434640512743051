"""The verdict on an agent, told the time."""

import random

from swarmgate.core.endings import Ending
from swarmgate.core.health.track_record import FailureRates, SentTask, TrackRecord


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


def test_no_task_is_risked_while_a_harmless_request_cannot_get_through():
    record = TrackRecord(FailureRates())
    fail(record, "x", 0)
    record.note_check(Ending.OVERLOADED)
    assert record.is_failing(1000)
    assert not record.wants_probe("x", 1, 1, 1000)
    record.note_check(Ending.ANSWERED)
    assert record.is_clean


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
