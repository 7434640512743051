from swarmgate import background
from swarmgate.server.dashboard import view
from swarmgate.server.dashboard.activity import Activity
from tests.support.running import logged_bugs, raise_once, until


async def test_an_error_in_sampling_is_logged_and_the_history_still_grows(start, monkeypatch, caplog):
    monkeypatch.setattr(view, "SAMPLE_SECONDS", 0.01)
    monkeypatch.setattr(background, "RESTART_SECONDS", 0.01)
    raise_once(monkeypatch, Activity, "publish_digest")
    gateway = await start(tools={"db": {}})

    async def has_several_samples():
        (gate,) = (await gateway.get("/_dashboard")).json["gates"]
        return len(gate["history"]) >= 3

    await until(has_several_samples)
    (logged,) = logged_bugs(caplog)
    assert "Sampling for the dashboard failed" in logged
