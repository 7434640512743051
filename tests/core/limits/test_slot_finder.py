import heapq
import random
from dataclasses import dataclass, field

import pytest

from swarmgate.core.limits.latency_meter import PATHS_MAX
from swarmgate.core.limits.slot_finder import SLOTS_MAX, Sample, SlotFinder


@dataclass
class Service:
    """Is offered as much as the limit lets through. A call is slowed by the load that it meets at its grant."""

    serves: int
    seconds: float = 1.0
    noise: float = 0.0
    stray_share: float = 0.0
    refuses_above: int = 10_000
    callers: int = 10_000
    paths: int = 1
    finders: list = field(default_factory=lambda: [SlotFinder()])
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    running: list = field(default_factory=list)
    now: float = 0.0

    @property
    def finder(self):
        return self.finders[0]

    def run(self, answer_times):
        """The limit after each answer time."""
        limits = []
        for _ in range(answer_times):
            until = self.now + self.seconds
            self._fill()
            while self.running[0][0] <= until:
                self._end_call()
                self._fill()
            self.now = until
            limits.append(self.finder.slots)
        return limits

    def _fill(self):
        while (load := len(self.running) + 1) <= min(self.callers, self.finder.slots):
            accepted = sum(not failed for *_, failed in self.running) if load > self.refuses_above else 0
            failed = accepted >= self.refuses_above or self.rng.random() < self.stray_share
            slowdown = max(1, load / self.serves) * self.rng.lognormvariate(-(self.noise**2) / 2, self.noise)
            heapq.heappush(
                self.running, (self.now + self.seconds * (0.05 if failed else slowdown), self.now, load, failed)
            )

    def _end_call(self):
        running = len(self.running)
        self.now, granted_at, load, failed = heapq.heappop(self.running)
        finder = self.rng.choice(self.finders)
        note = finder.note_overload if failed else finder.note_answer
        note(Sample(f"GET /{self.rng.randrange(self.paths)}", granted_at, 1, load, running), self.now)
        for other in self.finders:
            other.adopt(finder.slots, self.now)


def used(limits, serves):
    return sum(min(1, slots / serves) for slots in limits) / len(limits)


def mean(limits):
    return sum(limits) / len(limits)


@pytest.mark.parametrize("noise", [0, 0.3, 0.8])
@pytest.mark.parametrize("serves", [1, 4, 20, 64])
def test_the_limit_settles_a_little_above_capacity(serves, noise):
    limits = Service(serves, noise=noise).run(1000)[200:]
    assert used(limits, serves) > 0.85
    assert mean(limits) <= 2 * serves + 4


@pytest.mark.parametrize(("serves", "seconds"), [(4, 1), (100, 1), (32, 5), (32, 0.2)])
def test_it_follows_a_service_that_changes(serves, seconds):
    service = Service(32, noise=0.1)
    service.run(100)
    service.serves = serves
    service.seconds = seconds
    assert serves <= mean(service.run(300)[150:]) <= 2 * serves


def test_the_limit_doubles_at_first_and_stops_at_its_bound():
    limits = Service(100_000).run(20)
    assert limits[:4] == [8, 16, 32, 64]
    assert limits[-5:] == [SLOTS_MAX] * 5


@pytest.mark.parametrize("serves", [12, 32, 50, 64, 100])
def test_the_start_does_not_drown_a_steady_service(serves):
    assert max(Service(serves, noise=0.02).run(40)) <= 3 * serves


def test_a_limit_that_is_never_reached_is_not_raised():
    assert set(Service(100, callers=2).run(500)) == {4}


def test_a_quiet_spell_does_not_lower_the_limit():
    service = Service(32, noise=0.3)
    service.run(60)
    service.callers = 3
    assert min(service.run(2000)[10:]) >= 24


def test_callers_that_crowd_a_service_are_held_back_though_they_never_reach_the_limit():
    service = Service(64, noise=0.1)
    service.run(50)
    service.serves = 8
    service.callers = 40
    assert mean(service.run(200)[100:]) <= 16


@pytest.mark.parametrize("stray_share", [0.02, 0.2, 0.35])
def test_errors_that_begin_at_any_load_do_not_hold_the_limit_down(stray_share):
    service = Service(64, noise=0.1)
    service.run(50)
    service.stray_share = stray_share
    assert used(service.run(150)[50:], 64) > 0.8


@pytest.mark.parametrize("room", [1, 5, 50])
def test_errors_that_rise_with_load_set_the_limit(room):
    limits = Service(1000, noise=0.1, refuses_above=room).run(300)[50:]
    assert 0.85 * room <= mean(limits) <= 1.1 * room + 0.5


def test_the_limit_falls_in_an_outage_and_comes_back_after_it():
    service = Service(64, noise=0.1)
    service.run(50)
    service.stray_share = 1
    assert min(service.run(3)) <= 8
    service.stray_share = 0
    assert used(service.run(80)[30:], 64) > 0.9


def test_nodes_that_adopt_each_others_limits_find_the_capacity():
    limits = Service(40, noise=0.3, finders=[SlotFinder() for _ in range(5)]).run(300)[50:]
    assert used(limits, 40) > 0.85
    assert max(limits) <= 120


def test_a_node_that_joins_under_too_high_a_limit_brings_it_down():
    service = Service(10, noise=0.1)
    service.finder.adopt(200, 0)
    assert mean(service.run(400)[200:]) <= 20


def test_endless_different_paths_are_measured_together():
    service = Service(20, noise=0.1, paths=10**9)
    limits = service.run(400)[100:]
    assert used(limits, 20) > 0.85
    assert mean(limits) <= 40
    assert len(service.finder._meter._paths) <= PATHS_MAX + 1


def test_answers_that_take_no_time_are_no_reason_to_stay_low():
    finder = SlotFinder()
    for _ in range(100):
        finder.note_answer(Sample("", 0, 1, finder.slots, finder.slots), 0)
    assert finder.slots >= 32


def test_it_says_why_the_limit_is_what_it_is():
    service = Service(16)
    assert (
        service.finder.describe() == "It is sent 4 calls at a time, which is where the search for its capacity begins."
    )
    service.run(2)
    assert service.finder.describe().startswith("It is sent 16 calls at a time, and its latency has shown no queue")
    service.run(20)
    assert service.finder.describe().endswith("since its latency shows that it serves about 16 at once.")
    service.finder.adopt(30, service.now)
    assert service.finder.describe() == "It is sent 30 calls at a time, as another node has found."
    refusing = Service(1000, refuses_above=10)
    refusing.run(10)
    assert refusing.finder.describe().endswith("since more of its calls failed when it was sent more.")
