import asyncio
from collections import Counter

import openai
import pytest

from swarmgate import config
from tests.support.provider import error
from tests.support.running import HI, until

TEAMS = {"search": {"models": ["openai/big", "openai/small*", "gemini-*"]}}
KEYS = [
    {"name": "wide", "key": "wide", "team": "search"},
    {"name": "narrow", "key": "narrow", "team": "search", "models": ["big", "secret"]},
    {"name": "free", "key": "free"},
]


@pytest.fixture
def listed(start):
    return lambda models=None, **more: start(models=models, api_key="theirs", teams=TEAMS, keys=KEYS, **more)


def models_seen(provider):
    return [seen.json["model"] for seen in provider.seen]


@pytest.mark.parametrize(
    ("key", "provider_name", "model", "status"),
    [
        ("wide", "openai", "big", 200),
        ("wide", "openai", "small-2@trivial", 200),
        ("wide", "local", "gemini-4", 200),
        ("wide", "local", "big", 403),
        ("wide", "local", "openai/big", 403),
        ("wide", "openai", "BIG", 403),
        ("narrow", "openai", "big", 200),
        ("narrow", "openai", "small", 403),
        ("narrow", "openai", "secret", 403),
        ("free", "local", "anything", 200),
    ],
)
async def test_a_model_must_be_on_the_lists_of_both_the_key_and_its_team(
    listed, provider, key, provider_name, model, status
):
    gateway = await listed()
    assert (await gateway.chat({"model": model}, provider_name, key=key)).status == status
    assert len(provider.seen) == (status == 200)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
async def test_the_refusal_says_what_is_allowed_and_is_recorded(listed, mode):
    gateway = await listed(mode=mode)
    with pytest.raises(openai.PermissionDeniedError, match=r"may not use openai/secret\. It is limited to openai/big"):
        await gateway.openai(api_key="wide").responses.create(model="secret", input="hi")
    record = await gateway.record()
    assert (record.status, record.caller.team) == (403, "search")
    assert "openai/secret" in record.cause


async def test_a_model_in_the_path_and_a_lease_are_checked_too(listed):
    gateway = await listed()
    contents = {"contents": [{"parts": [{"text": "hi"}]}]}
    assert (await gateway.post("/gemini/v1beta/models/gemini-4:generateContent", contents, key="wide")).status == 200
    assert (await gateway.post("/gemini/v1beta/models/secret:generateContent", contents, key="wide")).status == 403
    azure = "/azure/openai/deployments/secret/chat/completions"
    assert (await gateway.post(azure, {"model": "gemini-4", "messages": HI}, key="wide")).status == 403
    assert (await gateway.post("/api/leases", {"model": "openai/secret"}, key="wide")).status == 403
    assert (await gateway.post("/api/leases", {"model": "openai/big"}, key="wide")).status == 200


@pytest.mark.parametrize(
    "more", [{"Model": "secret"}, {"models": ["small", "secret"]}, {"fallbacks": [{"model": "secret"}]}], ids=str
)
async def test_a_second_model_in_the_body_is_checked_too(listed, more):
    gateway = await listed()
    assert (await gateway.chat({"model": "big", **more}, key="wide")).status == 403
    assert (await gateway.chat({"model": "big", "models": ["small"], "fallbacks": "auto"}, key="wide")).status == 200


@pytest.mark.parametrize(
    ("models", "words"),
    [("big, small", "as a list"), (["OpenAI/big"], "did you mean 'openai'"), ("all", "leave the key out")],
)
def test_a_list_that_could_match_nothing_is_a_mistake(models, words):
    for settings in ({"teams": {"a": {"models": models}}}, {"keys": [{"name": "a", "key": "a", "models": models}]}):
        with pytest.raises(config.ConfigError, match=words):
            config.from_mapping(settings)


async def test_a_path_that_passes_no_gate_is_no_way_round_the_list(listed, provider):
    gateway = await listed(provider_settings={"pass_paths": ["*"]})
    for path, body in (
        ("/openai/v1/fine_tuning/jobs", {"model": "secret"}),
        ("/gemini/v1beta/models/secret:batchGenerateContent", {}),
        ("/gemini/v1beta/cachedContents", {"model": "models/secret"}),
    ):
        assert (await gateway.post(path, body, key="wide")).status == 403
    assert not provider.seen
    await gateway.post("/gemini/v1beta/cachedContents", {"model": "models/gemini-4"}, key="wide")
    await gateway.post("/openai/v1/fine_tuning/jobs", {"model": "secret"}, key="free")
    assert len(provider.seen) == 2


async def test_a_step_to_a_model_that_is_not_listed_gives_way_to_the_step_before_it(listed, provider):
    gateway = await listed({"big": {"steps": {"trivial": [{"model": "small"}, {"model": "tiny"}]}}})
    for key in ("free", "wide", "narrow"):
        assert (await gateway.chat({"model": "big"}, key=key, priority="trivial")).status == 200
    assert models_seen(provider) == ["tiny", "small", "big"]
    assert (await gateway.record(3)).not_stepped == "step 2, but its key may not use openai/tiny"


async def test_a_fallback_that_is_not_listed_is_passed_over(listed, provider):
    usual = provider.usually
    no_money = error(429, code="insufficient_quota")
    provider.usually = lambda request, seen: (no_money if seen.json["model"] == "big" else usual)(request, seen)
    fallbacks = {"openai": {"base_url": f"{provider.url}/v1", "api_key": "theirs"}}
    fallbacks["openai"]["models"] = {"big": {"fallbacks": ["openai/secret", "openai/small"]}}
    gateway = await listed(providers=fallbacks)
    assert (await gateway.chat({"model": "big"}, key="wide")).status == 200
    assert (await gateway.chat({"model": "big"}, key="narrow", max_wait=0.2)).status != 200
    assert set(models_seen(provider)) == {"big", "small"}


async def test_a_listed_name_covers_its_deployments(listed, provider):
    front = {"base_url": f"{provider.url}/v1", "api_key": "theirs", "models": {"big": {"deployments": ["local/own"]}}}
    gateway = await listed(providers={"openai": front})
    assert (await gateway.chat({"model": "big"}, key="wide")).status == 200
    assert models_seen(provider) == ["own"]


async def test_a_key_with_twenty_agents_and_a_key_with_one_get_half_each(listed, provider):
    provider.hold()
    gateway = await listed({"big": {"limits": {"concurrency": 1}}})

    def send(key, agent):
        return gateway.later(gateway.chat({"model": "big", "user": key}, key=key, agent=agent))

    calls = [send("free", f"agent-{number % 20}") for number in range(40)] + [send("wide", "one") for _ in range(40)]
    await until(lambda: gateway.waiting == 79)
    provider.release()
    await asyncio.gather(*calls)
    assert Counter(seen.json["user"] for seen in provider.seen[:40])["wide"] == pytest.approx(20, abs=1)
