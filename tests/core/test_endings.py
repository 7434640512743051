import pytest
from msgspec.structs import replace

from swarmgate.core.cost import NO_USAGE, NOTHING, ONE_CALL, Accounting, Usage
from swarmgate.core.endings import CONSEQUENCES, Ending, outcome_of
from swarmgate.core.estimate import ONE_REQUEST, Estimate

EXPECTED = Usage(1000, 200, estimated=True)
MODEL = Estimate(Accounting().cost(EXPECTED, 9000), EXPECTED, cap=9000, accounting=Accounting())
# A call that the flex tier has refused never got as far as the quota that its gate counts.
NEVER_ARRIVED = (Ending.NOT_SENT, Ending.UNREACHED, Ending.NO_CREDENTIAL, Ending.FLEX_REFUSED)
MAY_HAVE_BEEN_BILLED = (Ending.LOST, Ending.ABANDONED, Ending.OUTWAITED, Ending.BROKEN)


def test_every_ending_has_a_row():
    assert list(CONSEQUENCES) == list(Ending)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("model", {"ok", "error", "rejected", "broken", "left"}),
        ("tool", {"ok", "error", "rejected", "unreached", "left"}),
    ],
)
def test_each_kind_of_call_has_the_released_words(kind, words):
    assert {outcome_of(ending, kind, answer_began=False) for ending in Ending} == words


def test_any_error_breaks_an_answer_that_has_begun():
    assert {outcome_of(ending, "model", answer_began=True) for ending in Ending} == {"ok", "broken", "left"}


@pytest.mark.parametrize("estimate", [MODEL, ONE_REQUEST], ids=["model", "tool"])
@pytest.mark.parametrize("ending", NEVER_ARRIVED)
def test_an_attempt_that_never_arrived_is_free(ending, estimate):
    assert estimate.quota_charge(ending, estimate.cost, None) == NOTHING
    assert estimate.budget_charge(ending, None) is None


@pytest.mark.parametrize("ending", MAY_HAVE_BEEN_BILLED)
def test_an_answer_that_never_came_costs_a_budget_its_cap_and_a_quota_its_estimate(ending):
    assert MODEL.budget_charge(ending, None) == Usage(1000, 9000, estimated=True)
    assert MODEL.quota_charge(ending, MODEL.cost, None).tokens == 1200


@pytest.mark.parametrize("ending", MAY_HAVE_BEEN_BILLED)
def test_a_stream_costs_its_input_and_what_was_seen_of_it(ending):
    stream = replace(MODEL, streams=True)
    assert stream.budget_charge(ending, None) == Usage(1000, 0, estimated=True)
    assert stream.budget_charge(ending, Usage(990, 7)) == Usage(990, 7)


@pytest.mark.parametrize("ending", [Ending.REJECTED, Ending.THROTTLED, Ending.OUT_OF_MONEY])
def test_a_models_refusal_takes_a_request_from_the_quota_and_nothing_from_a_budget(ending):
    assert MODEL.quota_charge(ending, MODEL.cost, None) == ONE_CALL
    assert MODEL.budget_charge(ending, None) is None


@pytest.mark.parametrize("ending", [ending for ending in Ending if ending not in NEVER_ARRIVED])
def test_a_tool_is_paid_for_every_request_that_may_have_arrived(ending):
    assert ONE_REQUEST.quota_charge(ending, ONE_CALL, None) == ONE_CALL
    assert ONE_REQUEST.budget_charge(ending, None) == NO_USAGE
