from tests.soak.run import Soak
from tests.soak.traffic import KINDS


async def test_a_short_soak_leaves_no_complaint():
    result = await Soak(seed=1).run(seconds=0, calm_seconds=3)
    assert result.complaints == []
    assert result.troubles == ["reload", "freeze the store", "kill a node"]
    assert {call.kind for call in result.calls if call.ending == "answered"} == set(KINDS)
    assert {call.ending for call in result.calls} >= {"failed", "refused", "left", "cut off"}
