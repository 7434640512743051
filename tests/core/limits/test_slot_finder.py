import random

import pytest

from swarmgate.core.limits.slot_finder import Sample, SlotFinder


def limits_over_time(finder, serves, rounds, seconds=0.1, noise=0.0):
    """A service that is always offered as much as the limit lets through."""
    rng, seen = random.Random(0), []
    for _ in range(rounds):
        for _ in range(slots := finder.slots):
            latency = seconds * max(1, slots / serves) * rng.lognormvariate(0, noise)
            finder.note_answer(
                Sample("", finder._round.began_at if finder._round.began_at > 0 else 0, 1, slots, slots),
                max(0, finder._round.began_at) + latency,
            )
        seen.append(slots)
    return seen


@pytest.mark.parametrize("noise", [0, 0.3, 0.8])
@pytest.mark.parametrize("serves", [1, 4, 20, 64])
def test_the_limit_settles_a_little_above_capacity(serves, noise):
    seen = limits_over_time(SlotFinder(), serves, 1500, noise=noise)[300:]
    assert sum(min(1, slots / serves) for slots in seen) / len(seen) > 0.85
    assert sum(seen) / len(seen) <= 2 * serves + 4


@pytest.mark.parametrize(("serves", "seconds"), [(4, 0.1), (100, 0.1), (32, 0.5), (32, 0.02)])
def test_it_follows_a_service_that_changes(serves, seconds):
    finder = SlotFinder()
    limits_over_time(finder, 32, 100)
    seen = limits_over_time(finder, serves, 200, seconds)[100:]
    assert serves <= sum(seen) / len(seen) <= 2 * serves


def test_a_limit_that_is_never_reached_is_not_raised():
    finder = SlotFinder()
    for _ in range(500):
        finder.note_answer(Sample("", 0, 1, 1, 1), 0.1)
    assert finder.slots == 4
