from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios import quarter_end


def test_quarter_end():
    alone = virtual_time.run(quarter_end.ungated(0, scrapers=0))
    shares = virtual_time.run(quarter_end.ungated(0, fixed_shares=True))
    gated = virtual_time.run(quarter_end.gated(0))
    assert gated["auditors_done_seconds"] <= 1.15 * alone["auditors_done_seconds"]
    assert gated["auditors_done_seconds"] <= shares["auditors_done_seconds"] / 7.5
    assert gated["scraper_calls"] == shares["scraper_calls"]
    assert gated["refused"] == 0
