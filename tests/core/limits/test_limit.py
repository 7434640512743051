import pytest

from swarmgate.core.cost import Accounting, Usage
from swarmgate.core.estimate import ONE_REQUEST, Estimate
from swarmgate.core.limits.limit import concurrent_tokens, cost_within, per_minute, slots
from swarmgate.core.refusal import Refusal

LIMITS = [per_minute("tpm", 10_000), per_minute("output_tpm", 10_000), concurrent_tokens(10_000)]


def estimate(counts, input_tokens, guessed_output, cap):
    usage = Usage(input_tokens, guessed_output, estimated=True)
    return Estimate(Accounting(counts).cost(usage, cap), usage, cap, accounting=Accounting(counts))


@pytest.mark.parametrize("counts", ["cap", "larger", "used", "free"])
@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit.name)
def test_a_guess_at_the_answer_refuses_nothing_and_is_cut_down_to_fit(limit, counts):
    cost = cost_within([limit], estimate(counts, 5, 12_000, cap=None), "g")
    assert getattr(cost, limit.unit) <= 10_000


def test_a_cap_refuses_a_call_only_where_the_provider_counts_it():
    assert cost_within(LIMITS[:1], estimate("used", 5, 12_000, cap=20_000), "g").tokens == 10_000
    with pytest.raises(Refusal, match="about 20,005 tokens, and tpm of g is 10,000"):
        cost_within(LIMITS[:1], estimate("cap", 5, 100, cap=20_000), "g")


@pytest.mark.parametrize("limit", [per_minute("rpm", 0.5), slots(1)], ids=lambda limit: limit.name)
def test_one_request_always_fits_and_a_batch_may_not(limit):
    assert cost_within([limit], ONE_REQUEST, "g") == ONE_REQUEST.cost
    with pytest.raises(Refusal, match="batch holds 2 calls"):
        cost_within([limit], Estimate.of_requests(2), "g")


def test_a_learned_limit_refuses_no_batch():
    assert cost_within([slots(4, learned=True)], Estimate.of_requests(200), "g").slots == 200
