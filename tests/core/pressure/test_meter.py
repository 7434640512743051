import itertools

import pytest

from swarmgate.core.advice import REPORT_TTL_SECONDS, LoadReport
from swarmgate.core.limits.limit import per_minute, slots
from swarmgate.core.pressure.meter import PressureMeter
from tests.support.by_hand import HandGate, tokens


def read(meter, hand, at):
    return meter.read(hand.gate.snapshot(at), at)


def test_reading_pressure_changes_nothing():
    hand = HandGate(per_minute("tpm", 6000))
    watched, unwatched = PressureMeter(), PressureMeter()
    ticket = hand.submit(cost=tokens(5400))
    assert read(watched, hand, 0) == pytest.approx(0.9)
    hand.close(ticket, tokens(600))
    assert read(watched, hand, 1) == read(unwatched, hand, 1) < 0.1


def test_pressure_falls_smoothly_from_where_it_was_remembered():
    hand = HandGate(slots(1))
    meter = PressureMeter()
    tickets = [hand.submit() for _ in range(30)]
    meter.remember(hand.gate.snapshot(0), 0)
    for ticket in tickets:
        hand.close(ticket)
    readings = [read(meter, hand, tenths / 10) for tenths in range(150)]
    assert readings[0] == 1
    assert readings[-1] < 0.01
    assert max(before - after for before, after in itertools.pairwise(readings)) < 0.06


def test_a_report_holds_for_its_time_and_then_falls_smoothly_with_nobody_looking():
    hand = HandGate()
    meter = PressureMeter()
    meter.note_report(LoadReport(pressure=0.8), 0)
    assert read(meter, hand, REPORT_TTL_SECONDS - 0.1) == 0.8
    assert read(meter, hand, REPORT_TTL_SECONDS + 0.1) == pytest.approx(0.76, abs=0.01)
    assert read(meter, hand, REPORT_TTL_SECONDS + 10) < 0.01


def test_a_slow_path_beside_a_fast_one_is_no_slowdown():
    hand = HandGate()
    meter = PressureMeter()
    for path, seconds in [("fast", 0.005)] * 20 + [("slow", 20)]:
        meter.note_answer(path, seconds, seconds, 0)
    assert read(meter, hand, 0) == 0
    meter.note_answer("fast", 20, 20, 0)
    assert read(meter, hand, 0) == 1
