"""A rejection that the gateway's own choice of place or step may have caused is not the caller's answer."""

import openai
import pytest

from tests.support.accounts import by_key, key_of
from tests.support.provider import TEXT, answer, error
from tests.support.running import HI, ours

UNKNOWN_TO_IT = error(400, message="Unknown parameter.")
FAILING = error(503, {"x-should-retry": "false"})


def accounts(provider, api, model):
    """The caller addresses `openai`, and `east` and `west` are other accounts with this API."""
    others = {name: {"api": api, "base_url": provider.url, "api_key": f"sk-{name}"} for name in ("east", "west")}
    return others | {"openai": {"base_url": provider.url, "api_key": "sk-home", "models": {"m": model}}}


def by_model(**behaviours):
    return lambda request, seen: behaviours.get(seen.json["model"], answer())(request, seen)


@pytest.mark.parametrize("api", ["azure", "openai"])
async def test_a_call_that_another_provider_rejects_goes_to_the_one_that_it_addressed(start, provider, api):
    pool = ["east/m", {"model": "west/m", "order": 2}, {"model": "openai/m", "order": 3}]
    gateway = await start(providers=accounts(provider, api, {"deployments": pool}))
    provider.usually = by_key(east=UNKNOWN_TO_IT, west=UNKNOWN_TO_IT)
    client = gateway.openai(max_retries=0)
    assert (await client.responses.create(model="m", input="hi")).output_text == TEXT
    provider.usually = error(400, message="It is wrong everywhere.")
    with pytest.raises(openai.BadRequestError, match="wrong everywhere"):
        await client.responses.create(model="m", input="other")
    assert list(map(key_of, provider.seen)) == ["sk-east", "sk-home"] * 2


async def test_a_rejection_by_the_provider_that_was_addressed_is_final(start, provider):
    pool = ["openai/m", {"model": "east/m", "order": 2}]
    gateway = await start(providers=accounts(provider, "azure", {"deployments": pool}))
    provider.usually = UNKNOWN_TO_IT
    assert (await gateway.chat()).status == 400
    assert len(provider.seen) == 1


async def test_a_fallback_that_rejects_the_call_gives_way_to_the_next(start, provider):
    gateway = await start(providers=accounts(provider, "openai", {"fallbacks": ["openai/picky", "openai/last"]}))
    provider.usually = by_model(m=FAILING, picky=UNKNOWN_TO_IT)
    reply = await gateway.openai(max_retries=0).chat.completions.create(model="m", messages=HI)
    assert reply.model == "last"


@pytest.mark.parametrize("fallback", ["openai/plain", "east/plain"])
async def test_a_fallback_that_rejects_a_step_gets_the_call_without_it(start, provider, fallback):
    model = {"steps": {"trivial": [{"service_tier": "flex"}]}, "fallbacks": [fallback]}
    gateway = await start(providers=accounts(provider, "openai", model))

    def without_flex(request, seen):
        return (UNKNOWN_TO_IT if "service_tier" in seen.json else answer())(request, seen)

    provider.usually = by_model(m=error(429, type="insufficient_quota"), plain=without_flex)
    client = gateway.openai(max_retries=0, default_headers=ours(priority="trivial"))
    for number in range(12):  # Once the model is known to be down, calls leave it with their step still on them.
        assert (await client.responses.create(model="m", input=str(number))).output_text == TEXT
    assert ("plain", "flex") in [(seen.json["model"], seen.json.get("service_tier")) for seen in provider.seen]
