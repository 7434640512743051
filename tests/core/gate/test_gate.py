import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.settlement import QuotaSettlement, SettlementState
from swarmgate.core.gate.shared_levels import NODE_TTL_SECONDS, SharedLevels
from swarmgate.core.gate.ticket import CLOSED, REQUESTED, RUNNING, WAITING, Flow, Payer
from swarmgate.core.limits.headers import LimitReading
from swarmgate.core.limits.limit import per_minute, slots
from swarmgate.core.priority import PRIORITIES
from tests.support.by_hand import CRITICAL, STANDARD, TRIVIAL, HandGate, tokens


def test_a_freed_slot_goes_to_the_highest_priority_whatever_the_order_of_arrival():
    hand = HandGate(slots(1))
    first, trivial, standard, critical = (hand.submit(each) for each in (TRIVIAL, TRIVIAL, STANDARD, CRITICAL))
    for _ in range(3):
        hand.close(hand.granted[-1])
    assert hand.granted == [first, critical, standard, trivial]


def test_a_ticket_is_charged_by_all_limits_or_by_none():
    hand = HandGate(per_minute("tpm", 6000), slots(1))
    hand.submit(cost=tokens(1000))
    second = hand.submit(cost=tokens(1000))
    assert second.state is WAITING
    assert hand.gate.blocked_on == "concurrency"
    assert hand.level("tpm") == 5000


def test_a_small_ticket_does_not_pass_a_large_one_that_waits_for_quota():
    hand = HandGate(per_minute("tpm", 6000))
    hand.submit(TRIVIAL, tokens(5000))
    large = hand.submit(TRIVIAL, tokens(4000))
    small = hand.submit(TRIVIAL, tokens(10))
    assert small.state is WAITING
    hand.wait(60)
    assert hand.granted[1:] == [large, small]
    assert large.granted_at == pytest.approx(30, abs=0.2)


def test_what_a_ticket_did_not_use_goes_back():
    hand = HandGate(per_minute("tpm", 6000))
    hand.close(hand.submit(cost=tokens(5000)), tokens(500))
    assert hand.level("tpm") == 5500


def test_an_absurd_settlement_leaves_the_gate_usable_within_two_buckets_time():
    hand = HandGate(per_minute("tpm", 6000))
    hand.close(hand.submit(cost=tokens(10)), tokens(10**9))
    assert hand.level("tpm") == -6000
    largest = hand.submit(CRITICAL, tokens(6000))
    hand.wait(120)
    assert largest.state is RUNNING


def test_a_call_larger_than_a_short_bucket_keeps_all_of_its_debt():
    hand = HandGate(per_minute("tpm", 6000, burst_seconds=1))
    hand.close(hand.submit(cost=tokens(5000)), tokens(5001))
    assert hand.level("tpm") == -4900


def test_a_ticket_that_leaves_during_an_exchange_is_refunded():
    hand = HandGate(per_minute("tpm", 6000), slots(1))
    leaving = hand.submit(cost=tokens(5000), syncs=False)
    bring_reply = hand.begin_exchange()
    assert leaving.state is REQUESTED
    hand.gate.close(leaving, NOTHING)
    bring_reply()
    assert leaving.state is CLOSED
    assert hand.submit(cost=tokens(5000)).state is RUNNING


def test_a_snapshot_counts_a_settlement_once_at_every_stage_of_its_way():
    hand = HandGate(per_minute("tpm", 6000))
    hand.gate.close(hand.submit(cost=tokens(5000)), tokens(3000))
    owed = hand.level("tpm")
    bring_reply = hand.begin_exchange()
    sent = hand.level("tpm")
    bring_reply()
    assert [owed, sent, hand.level("tpm")] == [3000, 3000, 3000]


def test_a_settlement_that_has_been_sent_takes_no_more_corrections():
    settlement = QuotaSettlement()
    settlement.add_refund(tokens(1))
    assert settlement.state is SettlementState.OWED
    settlement.note_sent()
    with pytest.raises(AssertionError, match="would be lost"):
        settlement.add_refund(tokens(1))


def test_a_snapshot_is_frozen():
    hand = HandGate(slots(1))
    before = hand.gate.snapshot(0)
    hand.submit()
    assert before.running == (0, 0, 0)
    with pytest.raises(AttributeError):
        before.blocked_on = "anything"


def test_a_header_is_dated_to_its_grant_and_only_ever_lowers_a_level():
    hand = HandGate(per_minute("tpm", 6000))
    first = hand.submit(cost=tokens(100))
    hand.submit(cost=tokens(200))
    hand.wait(1)
    hand.gate.feedback.note_readings(first, [LimitReading("tpm", 6000, remaining=1000)], hand.now, was_refused=False)
    hand.sync()
    assert hand.level("tpm") == 1000 + 100 - 200
    hand.gate.feedback.note_readings(first, [LimitReading("tpm", 6000, remaining=5900)], hand.now, was_refused=False)
    hand.sync()
    assert hand.level("tpm") == 900


def test_under_a_lowered_limit_running_tickets_go_on_and_new_ones_wait():
    hand = HandGate(slots(3))
    running = [hand.submit() for _ in range(3)]
    hand.gate.configure(GatePolicy((slots(1),)))
    later = hand.submit()
    hand.close(running[0])
    hand.close(running[1])
    assert later.state is WAITING
    hand.close(running[2])
    assert later.state is RUNNING


def test_nodes_share_slots_and_yield_to_each_others_higher_priorities():
    store = SharedLevels()
    one, other = (HandGate(slots(1), store=store, node=name) for name in "ab")
    running = one.submit(TRIVIAL)
    trivial = one.submit(TRIVIAL)
    critical = other.submit(CRITICAL)
    one.close(running)
    assert trivial.state is WAITING
    assert one.gate.snapshot(0).waiting == (1, 0, 1)
    other.sync()
    assert critical.state is RUNNING


def test_a_silent_nodes_slots_come_back():
    store = SharedLevels()
    silent, other = (HandGate(slots(1), store=store, node=name) for name in "ab")
    silent.submit()
    waiting = other.submit()
    assert waiting.state is WAITING
    other.wait(NODE_TTL_SECONDS)
    other.sync()
    assert waiting.state is RUNNING


MOVES = st.one_of(
    st.tuples(st.just("submit"), st.sampled_from(PRIORITIES), st.integers(1, 3000), st.booleans()),
    st.tuples(st.just("close"), st.integers(0, 50)),
    st.tuples(st.just("wait"), st.floats(0, 20)),
)


@given(st.lists(MOVES, max_size=60))
def test_without_floors_no_ticket_ever_runs_before_a_more_important_one(moves):
    hand = HandGate(per_minute("tpm", 6000), slots(3))
    open_tickets = []
    for move, *arguments in moves:
        already_granted = len(hand.granted)
        if move == "submit":
            priority, count, speculative = arguments
            flow = Flow(str(count % 3), Payer(str(count % 2), str(count % 5)))
            open_tickets.append(hand.submit(priority, tokens(count), flow=flow, speculative=speculative))
        elif move == "wait":
            hand.wait(*arguments)
        elif open_tickets:
            hand.close(open_tickets.pop(arguments[0] % len(open_tickets)))
        waiting = [(ticket.priority, ticket.speculative) for ticket in open_tickets if ticket.state is WAITING]
        for ticket in hand.granted[already_granted:]:
            assert all(other >= (ticket.priority, ticket.speculative) for other in waiting)
        assert sum(ticket.state is RUNNING for ticket in open_tickets) <= 3
    for ticket in open_tickets:
        hand.close(ticket)
    assert hand.gate.is_idle
    assert hand.level("concurrency") == 3
