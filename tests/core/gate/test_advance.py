"""A busy gate that is far from its limits grants tickets without an exchange, and keeps every promise meanwhile."""

import pytest
from msgspec.structs import replace

from swarmgate.core.cost import ONE_CALL
from swarmgate.core.gate.advance import LIFE_SECONDS, SHARE
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.ticket import RUNNING, WAITING
from swarmgate.core.limits.limit import per_minute, slots
from tests.support.by_hand import CRITICAL, STANDARD, TRIVIAL, HandGate, tokens


def busy(*limits, **options):
    """A gate whose last few calls came close together, and have ended."""
    hand = HandGate(*limits, **options)
    for _ in range(20):
        hand.now += LIFE_SECONDS / 5
        hand.close(hand.submit())
    return hand


def without_asking(hand, count, priority=STANDARD, cost=ONE_CALL):
    """The tickets that run before any exchange."""
    tickets = [hand.submit(priority, cost, syncs=False) for _ in range(count)]
    return [ticket for ticket in tickets if ticket.state is RUNNING]


def test_it_grants_its_share_of_the_tightest_limit_and_then_asks():
    hand = busy(slots(320), per_minute("tpm", 1_000_000))
    assert len(without_asking(hand, 30)) == 320 * SHARE
    hand.sync()
    assert sum(hand.gate.totals.running) == 30


def test_what_it_has_granted_is_charged_at_once_and_only_once():
    hand = busy(per_minute("tpm", 64_000))
    first, _second = without_asking(hand, 2, cost=tokens(1_000))
    assert hand.level("tpm") == 62_000
    hand.close(first, tokens(400))
    assert hand.level("tpm") == 62_600


def test_a_gate_whose_calls_are_far_apart_takes_none():
    hand = HandGate(slots(320))
    for _ in range(5):
        hand.now += 2 * LIFE_SECONDS
        assert without_asking(hand, 1) == []
        hand.sync()


def test_one_burst_takes_none():
    hand = HandGate(slots(320))
    assert not any(hand.submit().is_from_advance for _ in range(100))


def test_it_ends_by_itself():
    hand = busy(slots(320))
    hand.now += 1.01 * LIFE_SECONDS
    assert without_asking(hand, 1) == []


def test_none_is_taken_once_half_of_a_limit_is_used():
    hand = busy(per_minute("tpm", 64_000))
    hand.submit(cost=tokens(31_000))
    assert without_asking(hand, 1) == []


def test_it_never_takes_room_that_is_kept_for_higher_priorities():
    hand = busy(slots(320), reserve=(0.0, 0.9, 0.9))
    for _ in range(100):
        hand.submit(TRIVIAL)
    assert sum(hand.gate.totals.running) == 32


@pytest.mark.parametrize("guess", [slots(320, learned=True), replace(per_minute("rpm", 32_000), inferred=True)])
def test_none_is_taken_of_a_limit_that_is_a_guess(guess):
    assert without_asking(busy(guess), 1) == []


def test_a_lower_limit_in_a_new_config_holds_from_the_next_ticket():
    hand = busy(slots(320))
    hand.gate.configure(replace(hand.gate.policy, limits=(slots(1),)))
    assert [hand.submit().state for _ in range(2)] == [RUNNING, WAITING]


def test_no_ticket_passes_one_that_waits():
    hand = busy(per_minute("tpm", 64_000))
    hand.submit(CRITICAL, tokens(10_000), syncs=False)
    assert without_asking(hand, 1, TRIVIAL) == []


def test_a_call_that_comes_back_is_ahead_of_those_that_came_after_it():
    hand = busy(slots(320))
    (refused,) = without_asking(hand, 1)
    hand.gate.configure(replace(hand.gate.policy, limits=(slots(1),)))
    hand.submit()
    again = hand.submit(position=refused.position, arrival=refused.arrival)
    hand.close(refused)
    assert again.state is RUNNING


def test_its_slots_are_given_back_when_another_node_needs_them():
    store = SharedLevels()
    holder = busy(slots(320), store=store, node="holder")
    other = HandGate(slots(320), store=store, node="other")
    other.now = holder.now
    tickets = [other.submit() for _ in range(320)]
    assert [ticket.state for ticket in tickets].count(WAITING) == 320 * SHARE
    holder.sync()
    other.sync()
    assert {ticket.state for ticket in tickets} == {RUNNING}


def test_its_slots_are_its_own_while_an_exchange_is_under_way():
    store = SharedLevels()
    holder = busy(slots(320), store=store, node="holder")
    other = HandGate(slots(320), store=store, node="other")
    other.now = holder.now
    running = without_asking(holder, 4)
    bring_reply = holder.begin_exchange()
    others = [other.submit() for _ in range(320)]
    running += without_asking(holder, 4)
    bring_reply()
    running += without_asking(holder, 20)
    assert len(running) == 4 + 320 * SHARE
    assert len(running) + [ticket.state for ticket in others].count(RUNNING) == 320
