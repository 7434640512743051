from swarmgate.sim.demo import demo


async def test_the_demo_measures_all_four_patterns_with_and_without(monkeypatch):
    monkeypatch.setattr(demo, "SPEED", 40)
    monkeypatch.setattr(demo, "PHASE_SECONDS", 3)
    without, with_it = await demo.run(0, print)
    assert {name.partition(":")[0] for name in with_it} == {"Scheduler", "Pool", "Backpressure", "Mesh"}
    for name in (
        "Pool: dollars",
        "Backpressure: longest queue in the database",
        "Mesh: tasks that failed, one worker being dead",
    ):
        assert float(with_it[name].strip("%")) < float(without[name].strip("%"))
