from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios import warm_mesh


def test_warm_mesh():
    def run(scenario, **options):
        print(figures := virtual_time.run(scenario(0, **options)))
        return figures

    assert run(warm_mesh.gated)["tasks_per_second"] >= 1.6 * run(warm_mesh.least_loaded)["tasks_per_second"]
    hot, plain = run(warm_mesh.gated, hot_share=0.8), run(warm_mesh.least_loaded, hot_share=0.8)
    assert hot["tasks_per_second"] >= plain["tasks_per_second"]
    assert run(warm_mesh.gated, stops_at=60)["failed"] <= warm_mesh.SLOTS
