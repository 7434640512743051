import gc
from collections import Counter

import pytest

from swarmgate.core import tuning
from swarmgate.core.gate.lanes import Lanes
from swarmgate.core.gate.ticket import CLOSED, FRONT, RUNNING, WAITING, Flow, Ticket
from tests.support.by_hand import CRITICAL, NO_FLOORS, STANDARD, TRIVIAL, tokens


def add(lanes, priority=STANDARD, weight=100, flow="", **more):
    ticket = Ticket(priority, tokens(weight), Flow(flow), state=WAITING, **more)
    lanes.add(ticket)
    return ticket


def serve(lanes):
    """As a gate does at a grant."""
    ticket, rank = lanes.next_ticket()
    ticket.state = RUNNING
    lanes.by_priority[ticket.priority].note_grant(ticket)
    if rank >= ticket.priority:
        lanes.earn_floors(ticket.priority, ticket.cost.weight)
    lanes.remove(ticket, is_served=True)
    return ticket


def reachable_from(root):
    found = {id(root): root}
    unseen = [root]
    while unseen:
        for each in gc.get_referents(unseen.pop()):
            if id(each) not in found and not isinstance(each, type):
                found[id(each)] = each
                unseen.append(each)
    return list(found.values())


def serve_all(lanes):
    return [serve(lanes) for _ in range(lanes.waiting)]


def test_higher_priorities_go_first_and_a_flow_keeps_its_own_order():
    lanes = Lanes(NO_FLOORS)
    trivial, standard, critical, second_critical = (
        add(lanes, each) for each in (TRIVIAL, STANDARD, CRITICAL, CRITICAL)
    )
    assert serve_all(lanes) == [critical, second_critical, standard, trivial]


def test_within_a_priority_required_work_goes_first_and_speculative_work_is_dropped_first():
    lanes = Lanes(NO_FLOORS)
    speculative = [add(lanes, flow=f"guess-{number}", speculative=True) for number in range(6)]
    required = add(lanes, flow="guess-0")
    trivial = add(lanes, TRIVIAL)
    assert lanes.by_priority[STANDARD].last() is speculative[-1]
    assert serve_all(lanes) == [required, *speculative, trivial]


def test_flows_share_by_weight_however_many_tickets_they_queue():
    lanes = Lanes(NO_FLOORS)
    for _ in range(200):
        add(lanes, weight=400, flow="heavy")
    for _ in range(200):
        add(lanes, weight=100, flow="light")
    weights = Counter()
    for _ in range(100):
        ticket = serve(lanes)
        weights[ticket.flow.name] += ticket.cost.weight
    assert weights["heavy"] == pytest.approx(weights["light"], abs=400)


def test_an_idle_flow_saves_up_nothing():
    lanes = Lanes(NO_FLOORS)
    for _ in range(100):
        add(lanes, flow="busy")
    for _ in range(50):
        serve(lanes)
    for _ in range(10):
        add(lanes, flow="returning")
    assert Counter(serve(lanes).flow.name for _ in range(10)) == {"busy": 5, "returning": 5}


def test_lower_lanes_get_one_token_for_every_nine_of_critical_work():
    lanes = Lanes((0.0, 0.05, 0.05))
    for priority in (CRITICAL, STANDARD, TRIVIAL):
        for _ in range(1000):
            add(lanes, priority)
    served = Counter()
    for _ in range(1000):
        served[serve(lanes).priority] += 1
        assert served[STANDARD] + served[TRIVIAL] <= served[CRITICAL] / 9
    assert served[STANDARD] == pytest.approx(50, abs=2)
    assert served[TRIVIAL] == pytest.approx(50, abs=2)


def test_credit_from_standard_work_passes_standard_work_and_never_a_critical_call():
    lanes = Lanes((0.0, 0.0, 0.5))
    trivial = add(lanes, TRIVIAL)
    _, second_standard = add(lanes, STANDARD), add(lanes, STANDARD)
    serve(lanes)
    critical = add(lanes, CRITICAL)
    assert serve_all(lanes) == [critical, trivial, second_standard]


def test_a_retry_keeps_its_position_and_a_rescued_ticket_takes_the_front():
    lanes = Lanes(NO_FLOORS)
    first, second = add(lanes), add(lanes)
    serve(lanes)
    retry = add(lanes, position=first.position)
    rescued = add(lanes, position=FRONT)
    assert serve_all(lanes) == [rescued, retry, second]


def test_a_lone_heavy_ticket_is_not_passed():
    lanes = Lanes(NO_FLOORS)
    heavy = add(lanes, weight=10_000, flow="heavy")
    add(lanes, weight=10, flow="light")
    assert serve(lanes) is heavy


@pytest.mark.parametrize("heavy_tickets", [2, 50])
def test_light_tickets_pass_a_pile_of_heavy_ones_by_at_most_eight_times_the_heaviest(heavy_tickets):
    lanes = Lanes(NO_FLOORS)
    first_heavy, *_ = (add(lanes, weight=1000, flow=f"heavy-{number}") for number in range(heavy_tickets))
    for number in range(300):
        add(lanes, weight=50, flow=f"light-{number}")
    weight_that_passed = 50 * serve_all(lanes).index(first_heavy)
    assert 0 < weight_that_passed <= 1000 * (tuning.SLIP_ALLOWANCE_MAX + tuning.SLIP_ALLOWANCE_PER_WEIGHT) == 8000


def test_tickets_that_leave_do_not_pile_up_behind_one_that_stays():
    lanes = Lanes(NO_FLOORS)
    staying = add(lanes)
    lane = lanes.by_priority[STANDARD]
    for _ in range(1000):
        leaving = add(lanes)
        leaving.state = CLOSED
        lanes.remove(leaving, is_served=False)
        lane.put_back(staying)
    assert lane.tickets() == [staying]
    assert sum(each is not staying and isinstance(each, Ticket) for each in reachable_from(lanes)) < 100
