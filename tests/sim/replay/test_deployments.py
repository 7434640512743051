import json

import pytest
import yaml

from swarmgate import config
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.prompt_caches import PromptCaches, Route
from swarmgate.sim.replay.recorded import RecordedCall, Recording
from swarmgate.sim.replay.replay import replay
from tests.support.browser import browser_page
from tests.support.processes import swarmgate
from tests.support.two_regions import regions, three_east_and_one_west

EAST, WEST = Route("sim/m", "", "sim/east"), Route("sim/m", "", "sim/west")


def settings(*deployments, **east):
    price = {"price": {"input": 2, "output": 10}}
    models = {"m": price | {"deployments": list(deployments)}, "east": price | east, "west": price}
    return {"providers": {"sim": {"api": "external", "models": models}}}


def turn(number, *, deployment="sim/m", cached=None):
    """Each turn adds 1,000 tokens, and by default was recorded with all of the last turn cached."""
    cached = 1000 * number if cached is None else cached
    fields = {"conversation": "talk", "cached_tokens": cached, "served_by": "sim/m", "deployment": deployment}
    return RecordedCall(5.0 * number, "sim/m", 1000 * (number + 1), 10, **fields)


def cached_along(calls, routes, models_that_cache=("sim/m",)):
    caches, cached = PromptCaches(set(models_that_cache)), []
    for call, route in zip(calls, routes, strict=True):
        cached.append(caches.cached_tokens(call, route, call.at))
        caches.note_answer(call, route, call.at)
    return cached


def test_a_conversation_that_moves_is_cold_and_one_that_returns_finds_only_what_it_left():
    assert cached_along(map(turn, range(6)), [EAST, EAST, WEST, WEST, EAST, EAST]) == [0, 1000, 0, 3000, 2000, 5000]


def test_a_cache_is_lost_with_time_and_with_a_change_of_effort():
    assert cached_along([turn(0), turn(100)], [EAST, EAST]) == [0, 0]
    assert cached_along(map(turn, range(3)), [EAST, EAST._replace(effort="low"), EAST]) == [0, 0, 0]


def test_a_recorded_move_costs_nothing_if_the_replay_does_not_make_it():
    calls = [turn(0, deployment="sim/east"), turn(1, deployment="sim/west", cached=0)]
    assert cached_along(calls, [EAST, EAST]) == [0, 1000]
    assert cached_along(calls, [EAST, WEST]) == [0, 0]
    assert cached_along(calls, [EAST, EAST], models_that_cache=()) == [0, 0]


def test_the_scheduler_moves_a_conversation_that_outgrows_its_deployment_and_it_pays_for_a_cold_start():
    calls = [turn(number) for number in range(4)]
    pooled = settings("sim/east", {"model": "sim/west", "order": 2}, limits={"input_tpm": 3000})
    moved, alone = (replay(Recording(calls), config.from_mapping(each)) for each in (pooled, settings()))
    east, west = moved.use.models["sim/m"].values()
    assert (east.calls, east.input_tokens, east.cached_tokens) == (2, 3000, 1000)
    assert (west.calls, west.input_tokens, west.cached_tokens) == (2, 7000, 3000)
    assert alone.use.models["sim/m"]["sim/m"].cached_tokens == 6000


async def test_deployments_are_shown_in_a_table_in_json_and_on_the_page(tmp_path):
    rows = [f"{5 * n},{1000 * (n + 1)},10,{1000 * n},talk" for n in range(4)]
    (tmp_path / "calls.csv").write_text("\n".join(["timestamp,input,output,cached_tokens,conversation", *rows]))
    (tmp_path / "alone").write_text(yaml.safe_dump(settings()))
    (tmp_path / "<img>").write_text(yaml.safe_dump(settings("sim/east", {"model": "sim/west", "order": 2})))
    command = ("replay", "calls.csv", "--model", "sim/m", "--config", "alone", "--config", "<img>")
    assert json.loads(swarmgate(*command, "--json", cwd=tmp_path).stdout)["deployments"]["<img>"] == [
        {"model": "sim/m", "deployment": "sim/east", "calls": 4, "calls_share": 1, "cached_share": 0.6},
        {"model": "sim/m", "deployment": "sim/west", "calls": 0, "calls_share": 0, "cached_share": None},
    ]
    printed = swarmgate(*command, "--html", "page.html", cwd=tmp_path).stdout
    assert "Deployments under alone" in printed
    assert [row.split() for row in printed.partition("Deployments under <img>")[2].splitlines()[2:5]] == [
        ["sim/m", "4", "60%"],
        ["sim/east", "4", "100%", "60%"],
        ["sim/west", "0", "0%"],
    ]
    async with browser_page() as page:
        await page.goto((tmp_path / "page.html").as_uri())
        card = page.locator("section", has_text="Deployments under <img>")
        assert await card.locator("td:first-child").all_inner_texts() == ["sim/m", "  sim/east", "  sim/west"]
        assert await page.locator("img").count() == 0


async def test_a_ledger_gives_the_deployment_of_each_call(start, stack, provider, tmp_path):
    await three_east_and_one_west(await start(providers=regions(provider)), provider)
    await stack.aclose()
    recorded = sorted((call.deployment, call.cached_tokens) for call in recordings.read(tmp_path, None).calls)
    assert recorded == [("east/m", 800)] * 3 + [("west/m", 0)]


def test_a_csv_whose_input_leaves_out_the_cached_tokens_is_refused(tmp_path):
    (tmp_path / "calls.csv").write_text("time,input,output,cached_tokens\n0,10,1,\n1,10,1,900\n")
    with pytest.raises(ValueError, match="line 3: cached_tokens exceeds input_tokens"):
        recordings.read(tmp_path / "calls.csv", "sim/m")


@pytest.mark.parametrize(("model", "cached_share"), [("gpt-6.2-sol", 0.5), ("claude-sonnet-5-5", 0)])
def test_a_cache_outlasts_a_pause_of_ten_minutes_only_if_the_model_keeps_it_that_long(model, cached_share):
    name = f"sim/{model}"
    calls = [RecordedCall(at, name, 1000, 10, conversation="c", cached_tokens=1000 if at else 0) for at in (0, 600)]
    (row,) = replay(Recording(calls), config.from_mapping(settings())).deployments()
    assert row["cached_share"] == cached_share
