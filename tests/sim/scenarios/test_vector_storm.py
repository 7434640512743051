from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios import vector_storm


def test_vector_storm():
    backoff = virtual_time.run(vector_storm.ungated(0, backs_off=True))
    gate_only, pruning, half, lone = (
        virtual_time.run(vector_storm.gated(0, **how))
        for how in ({"prunes": False}, {}, {"workers": 15}, {"workers": 1})
    )
    assert pruning["peak_queue"] <= 0.02 * backoff["peak_queue"]
    assert pruning["other_p99_seconds"] <= 0.15
    assert pruning["required_done"] == 90
    assert lone["pruned"] == 0
    assert pruning["required_seconds"] <= 15
    assert pruning["required_seconds"] <= 2 * half["required_seconds"]
    assert pruning["tokens"] <= 0.72 * gate_only["tokens"]
