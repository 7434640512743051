import socket

from swarmgate.sim.demo import demo


def number_in(figure):
    return float(figure.strip("%").replace(",", ""))


async def test_the_demo_measures_all_four_patterns_with_and_without(monkeypatch):
    monkeypatch.setattr(demo, "SPEED", 40)
    monkeypatch.setattr(demo, "PHASE_SECONDS", 3)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setattr(demo, "DEAD_URL", f"http://127.0.0.1:{not_listening.getsockname()[1]}/")
        without, with_it = await demo.run(0, print)
    assert list(without) == list(with_it)
    assert {name.partition(":")[0] for name in with_it} == {"Scheduler", "Pool", "Backpressure", "Mesh"}
    for name in (
        "Scheduler: 429s from the provider",
        "Pool: dollars",
        "Backpressure: longest queue in the database",
        "Mesh: tasks that failed, one worker being dead",
    ):
        assert number_in(with_it[name]) < number_in(without[name]), name
