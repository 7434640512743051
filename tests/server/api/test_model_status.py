import asyncio

from swarmgate.server.api import model_status
from tests.support.processes import swarmgate
from tests.support.running import HI, until
from tests.support.two_regions import regions, saying, three_east_and_one_west
from tests.support.valkey import valkey


async def model_in(gateway, name="openai/m"):
    (model,) = [model for model in (await gateway.status())["models"] if model["name"] == name]
    return model


def columns(model, *names):
    return [tuple(each[name] for name in names) for each in model["deployments"]]


async def test_each_deployment_is_under_its_model_with_its_shares(start, provider):
    gateway = await start(providers=regions(provider))
    assert columns(await model_in(gateway), "calls_share", "cached_share") == [(None, None)] * 2
    await three_east_and_one_west(gateway, provider)
    model = await model_in(gateway)
    assert (model["recent_calls"], model["cached_share"]) == (4, 0.6)
    assert columns(model, "name", "order", "gates", "recent_calls", "calls_share", "cached_share") == [
        ("east/m", 1, ["east/m"], 3, 0.75, 0.8),
        ("west/m", 2, ["west/m"], 1, 0.25, 0),
    ]

    printed = (await asyncio.to_thread(swarmgate, "status", "--url", gateway.url)).stdout
    *rows, note = printed.partition("Model and deployments")[2].splitlines()[2:]
    assert note.startswith("4 calls could not be priced")
    assert [(row[:8], *row.split()[-2:]) for row in rows] == [
        ("openai/m", "4", "60%"),
        ("  east/m", "75%", "80%"),
        ("  west/m", "25%", "0%"),
    ]


async def test_a_deployment_that_is_also_called_directly_has_its_calls_under_each_model(start, provider):
    gateway = await start(providers=regions(provider, ["openai/m", {"model": "east/m", "order": 2}]))
    await gateway.chat(saying("pooled"))
    await gateway.chat(saying("direct"), provider="east")
    await gateway.record(2)
    assert columns(await model_in(gateway), "name", "recent_calls") == [("openai/m", 1), ("east/m", 0)]
    assert columns(await model_in(gateway, "east/m"), "name", "recent_calls") == [("east/m", 1)]


async def test_a_pool_is_as_calm_as_its_calmest_deployment_and_counts_a_waiting_call_once(start, provider):
    gateway = await start(providers=regions(provider))
    provider.hold()
    gateway.later(gateway.chat(saying("first")))
    await until(lambda: provider.open)

    async def is_calmer_than_the_east():
        model = await model_in(gateway)
        return model["pressure"] == model["deployments"][1]["pressure"] < model["deployments"][0]["pressure"]

    await until(is_calmer_than_the_east)
    for number in range(4):
        gateway.later(gateway.chat(saying(f"call {number}")))

    async def all_have_come():
        model = await model_in(gateway)
        return (model["running"], model["waiting"]) == (2, 3)

    await until(all_have_come)
    model = await model_in(gateway)
    assert columns(model, "running") == [(1,), (1,)]
    assert sum(each["waiting"] for each in model["deployments"]) == 3


async def test_the_pools_of_callers_own_keys_are_shown_as_one_model(start):
    gateway = await start()
    for key in ("sk-one", "sk-two"):
        await gateway.openai(api_key=key).chat.completions.create(model="m", messages=HI)
    await gateway.record(2)
    (deployment,) = (await model_in(gateway))["deployments"]
    assert (deployment["name"], deployment["recent_calls"], len(deployment["gates"])) == ("openai/m", 2, 2)


async def test_a_list_of_keys_shows_no_key(start):
    gateway = await start(api_key=["sk-secret-one", "sk-secret-two"])
    await gateway.chat()
    assert [name.partition("@")[0] for (name,) in columns(await model_in(gateway), "name")] == ["openai/m"] * 2
    for path in ("/api/status", "/metrics", "/_dashboard"):
        assert b"secret" not in (await gateway.get(path)).body


async def test_the_models_that_are_shown_are_the_busiest(start, monkeypatch):
    monkeypatch.setattr(model_status, "MODELS_SHOWN_MAX", 2)
    gateway = await start()
    for name in "abbcddd":
        await gateway.chat({"model": name})
    await gateway.record(7)
    assert [model["name"] for model in (await gateway.status())["models"]] == ["openai/b", "openai/d"]


async def test_every_node_shows_the_figures_of_all_even_if_it_starts_later(start, stack, provider):
    settings = {"providers": regions(provider), "store": stack.enter_context(valkey()).url}
    busy, idle = [await start(**settings) for _ in range(2)]
    await three_east_and_one_west(busy, provider)

    async def shows_them(gateway):
        return columns(await model_in(gateway), "recent_calls", "cached_share") == [(3, 0.8), (1, 0)]

    await until(lambda: shows_them(idle))
    late = await start(**settings)
    await until(lambda: shows_them(late))
    assert await shows_them(busy)
