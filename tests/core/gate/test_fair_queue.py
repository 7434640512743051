from collections import Counter

import msgspec

from swarmgate.core.gate import fair_queue
from swarmgate.core.gate.sync import PeerState, Strain
from swarmgate.core.gate.ticket import RUNNING, Flow, Payer
from swarmgate.core.limits.limit import slots
from tests.support.by_hand import STANDARD, HandGate, tokens


def of(team, key="", weight=1.0):
    return Flow("", Payer(team, key or team, weight))


def serve(hand, count, used=lambda ticket: None):
    """One slot. Returns how many calls each key was served."""
    served = Counter()
    for _ in range(count):
        ticket = hand.granted[-1]
        served[ticket.flow.payer.key] += 1
        hand.close(ticket, used(ticket))
    return served


def test_one_batch_is_shared_out_too():
    hand = HandGate(slots(40))
    for team, weight in (("light", 1), ("heavy", 3)):
        for _ in range(100):
            hand.submit(cost=tokens(100), flow=of(team, weight=weight), syncs=False)
    hand.sync()
    assert Counter(ticket.flow.payer.team for ticket in hand.granted) == {"heavy": 30, "light": 10}


def test_shares_go_by_what_was_used_and_not_by_the_estimate():
    hand = HandGate(slots(1))
    for _ in range(100):
        hand.submit(cost=tokens(100), flow=of("understates"))
        hand.submit(cost=tokens(4000), flow=of("overstates"))
    served = serve(hand, 80, lambda ticket: tokens(900 if ticket.cost.tokens == 100 else 300))
    assert served == {"overstates": 60, "understates": 20}


def test_a_stream_of_new_keys_does_not_starve_one_that_waits():
    hand = HandGate(slots(1))
    hand.submit(cost=tokens(10), flow=of("first"))
    big = hand.submit(cost=tokens(10_000), flow=of("big"))
    hand.submit(cost=tokens(10), flow=of("new"))
    serve(hand, 1)
    assert big.state is RUNNING


def test_idle_keys_are_forgotten_and_one_that_waits_never_is(monkeypatch):
    monkeypatch.setattr(fair_queue, "IDLE_KEYS_MAX", 8)
    hand = HandGate(slots(1))
    running = hand.submit(flow=of("running"))
    staying = hand.submit(flow=of("staying"))
    for number in range(500):
        hand.close(hand.submit(flow=of(f"team-{number % 70}", f"key-{number}")))
    queue = hand.gate.lane(STANDARD).required
    assert len(queue._teams) <= len(queue._members) < 20
    hand.close(running, tokens(5))
    assert staying.state is RUNNING


def test_shares_are_told_to_other_nodes_only_while_calls_are_blocked():
    hand = HandGate(slots(1), node="one")

    def told():
        state = hand.gate.build_request(hand.now, Strain()).own_state
        return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=PeerState).shares

    first = hand.submit(flow=of("a"))
    assert told() is None
    second = hand.submit(flow=of("b", weight=2))
    hand.close(first)
    hand.close(second, tokens(7))
    assert [(each.payer.team, each.payer.weight) for each in told().served] == [("b", 2)]
    hand.now += 5
    assert told() is None
