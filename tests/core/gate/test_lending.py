import itertools

import pytest

from swarmgate.core.cost import Cost
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.ticket import RUNNING, WAITING
from swarmgate.core.limits.limit import per_minute, slots
from tests.support.by_hand import CRITICAL, STANDARD, TRIVIAL, HandGate

ONE_A_SECOND = per_minute("rpm", 60, burst_seconds=1)


def test_a_slot_is_lent_to_one_descendant_at_a_time_and_to_no_stranger():
    hand = HandGate(slots(1))
    parent = hand.submit(task="job")
    stranger = hand.submit(CRITICAL, task="other/child")
    first, second = hand.submit(task="job/1"), hand.submit(task="job/2")
    assert hand.granted == [parent, first]
    hand.close(first)
    assert hand.granted == [parent, first, second]
    assert stranger.state is WAITING


def test_a_free_slot_is_taken_before_one_is_borrowed():
    hand = HandGate(slots(2))
    hand.submit(task="job")
    children = [hand.submit(task=f"job/{number}") for number in range(3)]
    assert [hand.gate.lending.is_borrower(child) for child in children] == [False, True, False]
    assert children[2].state is WAITING


def test_the_most_important_descendant_borrows_first():
    hand = HandGate(slots(1))
    hand.submit(task="job")
    first = hand.submit(TRIVIAL, task="job/1")
    hand.submit(TRIVIAL, task="job/2")
    standard = hand.submit(STANDARD, task="job/3")
    hand.close(first)
    assert hand.granted[-1] is standard


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_slot_is_free_only_when_its_whole_chain_of_loans_has_ended(order):
    hand = HandGate(slots(1))
    chain = [hand.submit(task=task) for task in ("job", "job/a", "job/a/b")]
    stranger = hand.submit(CRITICAL)
    assert hand.granted == chain
    for index in order:
        assert stranger.state is WAITING
        hand.close(chain[index])
    assert stranger.state is RUNNING


@pytest.mark.parametrize("limits", [(ONE_A_SECOND,), (ONE_A_SECOND, slots(50))], ids=["no slots", "free slots"])
def test_descendants_of_a_running_call_do_not_take_quota_ahead_of_a_critical_call(limits):
    hand = HandGate(*limits)
    hand.submit(TRIVIAL, task="job")
    for number in range(200):
        hand.submit(TRIVIAL, task=f"job/{number}")
    hand.wait(3.5)
    critical = hand.submit(CRITICAL)
    already_granted = len(hand.granted)
    hand.wait(1)
    assert hand.granted[already_granted:] == [critical]


def test_loans_stop_as_soon_as_a_critical_call_lacks_only_quota():
    hand = HandGate(ONE_A_SECOND, slots(2))
    hand.submit(TRIVIAL, task="job")
    hand.wait(1)
    other = hand.submit(TRIVIAL)
    for number in range(200):
        hand.submit(TRIVIAL, task=f"job/{number}")
    critical = hand.submit(CRITICAL)
    for _ in range(3):
        hand.wait(1)
        assert hand.gate.lending.is_borrower(hand.granted[-1])
        hand.close(hand.granted[-1])
    hand.close(other)
    hand.wait(1)
    assert critical.state is RUNNING


def test_a_batch_does_not_borrow_and_keeps_no_other_call_from_borrowing():
    hand = HandGate(slots(3))
    hand.submit(task="job")
    others = [hand.submit(), hand.submit()]
    critical_batch = hand.submit(CRITICAL, cost=Cost(calls=2, slots=2))
    trivial_batch = hand.submit(TRIVIAL, cost=Cost(calls=2, slots=2), task="job/batch")
    assert hand.submit(TRIVIAL, task="job/single").state is RUNNING
    for other in others:
        hand.close(other)
    assert critical_batch.state is RUNNING
    assert trivial_batch.state is WAITING


def test_no_loan_is_granted_if_its_lender_ends_during_the_exchange():
    hand = HandGate(slots(1))
    parent = hand.submit(task="job")
    critical = hand.submit(CRITICAL)
    child = hand.submit(task="job/child", syncs=False)
    hand.begin_exchange()()
    bring_loan = hand.begin_exchange()
    hand.gate.close(parent, parent.cost)
    bring_loan()
    hand.sync()
    assert critical.state is RUNNING
    assert child.state is WAITING


def test_a_borrower_keeps_the_slot_of_a_lender_that_ends_on_another_node():
    store = SharedLevels()
    one, other = (HandGate(slots(1), store=store, node=name) for name in "ab")
    parent = one.submit(task="job")
    one.sync()  # The others hear of a lender in the exchange after its grant.
    child = other.submit(task="job/child")
    assert child.state is RUNNING
    other.sync()
    stranger = one.submit()
    one.close(parent)
    other.sync()
    one.sync()
    assert stranger.state is WAITING
    other.close(child)
    one.sync()
    assert stranger.state is RUNNING
