import pytest

from tests.soak.run import Soak
from tests.soak.settings import FEATURES


@pytest.mark.timeout(420)  # It takes some times longer on a busy machine.
async def test_a_short_soak_of_all_features_leaves_no_complaint():
    result = await Soak(seed=1, features=FEATURES, callers=16).run(seconds=0, calm_seconds=1)
    assert result.complaints == []
    assert len(result.troubles) == 8
    assert {call.ending for call in result.calls} >= {"answered", "refused", "left", "not let in"}
