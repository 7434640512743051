"""`SharedLevels` and the Lua script are twins. Given the same random exchanges, they give the same replies."""

import random
from collections import Counter
from importlib.resources import files

import pytest
import redis

from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import GrantRequest, Strain, SyncRequest
from swarmgate.core.limits.limit import concurrent_tokens, per_minute, slots, stagger
from swarmgate.store.valkey import exchange_command, read_exchange_reply
from tests.support.valkey import valkey

# The script reads the server's clock. In front of it, this makes that clock say what the last two arguments do.
WITH_OUR_CLOCK = """
local server = redis
local redis = { call = function(command, ...)
  if command == 'TIME' then return { ARGV[3], ARGV[4] } end
  return server.call(command, ...)
end }
"""
LIMITS = [slots(3), slots(5), concurrent_tokens(900), per_minute("tpm", 6000, 5), per_minute("rpm", 90, 2), stagger(80)]
RANKS = [-1.0, -0.5, 0, 0.25, 0.5, 1, 1.25, 2]
TICKS_A_SECOND = 64  # Such times are exact as floats and in microseconds, so both sides compare the same numbers.


@pytest.fixture(scope="module")
def script():
    source = files("swarmgate.store").joinpath("lua", "exchange.lua").read_text()
    with valkey() as server, redis.Redis.from_url(server.url) as client:
        yield client.register_script(WITH_OUR_CLOCK + source)


def random_limits(rng):
    return tuple({limit.name: limit for limit in rng.sample(LIMITS, rng.randint(0, 4))}.values())


def random_request(rng, limits):
    def amount(limit):
        return rng.choice([0, 1, limit.size / 4, limit.size / 2])

    def grant_request():
        charges = [amount(limit) * rng.choice([1, 1, 1, 8 if limit.refill_per_second else 1]) for limit in limits]
        needed = [min(limit.size, charge * rng.choice([1, 1.5])) for limit, charge in zip(limits, charges, strict=True)]
        return GrantRequest(rng.choice(RANKS), needed, charges)

    buckets = [limit for limit in limits if limit.refill_per_second]
    return SyncRequest(
        limits,
        settled=[amount(limit) * (rng.choice([1, 1, -1, -1e6]) if limit in buckets else 0.5) for limit in limits],
        ceilings={limit.name: limit.size * rng.choice([0.3, 2, -5]) for limit in buckets if rng.random() < 0.1},
        grant_requests=[grant_request() for _ in range(rng.randint(0, 4))],
        next_rank=rng.choice([None, None, *RANKS]),
        own_state=Gate("g", GatePolicy()).build_request(0, Strain(rng.random())).own_state,
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_memory_store_and_the_lua_give_the_same_replies(script, seed):
    rng = random.Random(seed)
    memory = SharedLevels()
    limits = random_limits(rng)
    ticks = 1_800_000_000 * TICKS_A_SECOND
    obstacles = Counter()
    for number in range(600):
        ticks += rng.choice([0, 1, 4, 16, 32, 100, 400])
        if rng.random() < 0.05:
            limits = random_limits(rng)
        node = rng.choice("abc")
        request = random_request(rng, limits)

        expected = memory.exchange(node, request, ticks / TICKS_A_SECOND)
        _, _, _, key, *arguments = exchange_command(f"gate-{seed}", node, request, request.ceilings)
        seconds, odd_ticks = divmod(ticks, TICKS_A_SECOND)
        reply = read_exchange_reply(script([key], [*arguments, seconds, odd_ticks * 10**6 // TICKS_A_SECOND]))

        assert reply.granted == expected.granted, number
        assert reply.blocked_on == expected.blocked_on, number
        assert reply.retry_in_seconds == pytest.approx(expected.retry_in_seconds), number
        assert reply.levels == pytest.approx(expected.levels), number
        assert reply.peers == expected.peers, number
        obstacles[reply.blocked_on] += 1
    assert obstacles.keys() >= {"", "other_nodes", "concurrency", "tpm"}


def test_a_node_that_knows_of_no_buckets_does_not_refill_those_of_another():
    memory = SharedLevels()
    rpm = (per_minute("rpm", 60, 60),)
    memory.exchange("a", SyncRequest(rpm, [-50], {}, [], None, None), 0)
    memory.exchange("b", SyncRequest((slots(4),), [0], {}, [], None, None), 1)
    assert memory.exchange("a", SyncRequest(rpm, [0], {}, [], None, None), 2).levels == [12]


def test_a_debt_shrinks_with_a_limit_that_is_lowered():
    memory = SharedLevels()
    memory.exchange("a", SyncRequest((per_minute("tpm", 200_000),), [-1e9], {}, [], None, None), 0)
    lowered = SyncRequest((per_minute("tpm", 6_000),), [0], {}, [], None, None)
    assert memory.exchange("a", lowered, 0).levels == [-6_000]
