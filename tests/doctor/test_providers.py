import asyncio
import ssl
import subprocess

import pytest
from aiohttp import web

from tests.support.clouds import BEDROCK_KEY, REGION, FakeAzure, FakeBedrock, FakeVertex, bedrock_error
from tests.support.identity import Identity
from tests.support.outside import free_port, program
from tests.support.provider import FakeProvider, error, hang, replying, reset
from tests.transport.raw_server import RawServer

KEY = "sk-right-0123456789"
FREE = {"input": 0}
# For each API: what its base URL ends in, the path of its list, and the header that has its key.
APIS = {
    "openai": ("/v1", "/v1/models", "authorization"),
    "compatible": ("/v1", "/v1/models", "authorization"),
    "anthropic": ("", "/v1/models", "x-api-key"),
    "gemini": ("", "/v1beta/models", "x-goog-api-key"),
    "azure": ("", "/openai/v1/models", "api-key"),
}


def service(api="openai", *, models=("big",), aliases=(), key=KEY, has_lookups=True):
    """It has a list of models at its API's own path, and nothing else."""
    _, list_path, header = APIS[api]

    async def behave(request, seen):
        if not request.path.startswith(list_path):
            return web.Response(status=404, text="404 page not found")
        if key and seen.headers.get(header, "").removeprefix("Bearer ") != key:
            if api == "gemini":
                return await error(400, details=[{"reason": "API_KEY_INVALID"}])(request, seen)
            return await error(401, message=f"Incorrect key: {seen.headers.get(header)}.")(request, seen)
        if api == "anthropic" and "anthropic-version" not in seen.headers:
            return await error(400)(request, seen)
        if name := request.path.removeprefix(list_path).removeprefix("/"):
            is_found = has_lookups and name in (*models, *aliases)
            return await (replying({"id": name}) if is_found else error(404))(request, seen)
        if api == "gemini":
            return web.json_response({"models": [{"name": f"models/{model}"} for model in models]})
        return web.json_response({"object": "list", "data": [{"id": model} for model in models]})

    return behave


@pytest.fixture
def check(doctor, provider):
    """The findings about one provider, but for the last, which is about its prices."""

    async def check(api="openai", *, seconds=60, keys=(), **settings):
        base_url = provider.url + APIS.get(api, [""])[0]
        settings = {"api": api, "base_url": base_url, "default_price": FREE, **settings}
        return (await doctor("providers.p", seconds, providers={"p": settings}, keys=list(keys)))[:-1]

    return check


def verdicts(findings):
    return [finding.verdict for finding in findings]


@pytest.mark.parametrize("api", APIS)
async def test_each_key_of_a_list_has_its_own_verdict(check, provider, api):
    provider.usually = service(api)
    right, wrong = await check(api, api_key=[KEY, "sk-wrong-9876543210"])
    assert (right.subject, right.verdict) == ("providers.p.api_key[0]", "ok")
    assert (wrong.subject, wrong.verdict) == ("providers.p.api_key[1]", "failed")
    assert "refuses the key" in wrong.message
    assert "`api_key`" in wrong.remedy
    assert "sk-" not in repr([right, wrong])


async def test_each_replica_has_its_own_verdict(check, provider):
    provider.usually = service(key=None)
    up, down = await check("compatible", base_url=[f"{provider.url}/v1", f"http://127.0.0.1:{free_port()}/v1"])
    assert up.verdict == "ok"
    assert (down.subject, down.verdict) == ("providers.p.base_url[1]", "failed")
    assert "was refused" in down.message


async def test_sites_are_checked_at_once(check, provider):
    all_have_come = asyncio.Event()

    async def wait_for_the_others(request, seen):
        if provider.open == 20:
            all_have_come.set()
        await all_have_come.wait()
        return await error(401)(request, seen)

    provider.usually = wait_for_the_others
    findings = await check(api_key=[f"key-{number}" for number in range(20)])
    assert ["refuses the key" in finding.message for finding in findings] == [True] * 20


@pytest.mark.parametrize(
    ("api", "written", "remedy"),
    [
        ("openai", "", "Add /v1 to"),
        ("compatible", "/", "Add /v1 to"),
        ("compatible", "/v1/v1", "Remove /v1 from"),
        ("compatible", "/v1/chat/completions", "Remove /chat/completions from"),
        ("anthropic", "/v1", "Remove /v1 from"),
        ("anthropic", "/v1/messages", "Remove /v1/messages from"),
        ("gemini", "/v1beta", "Remove /v1beta from"),
    ],
)
async def test_a_slip_in_the_base_url_is_named(check, provider, api, written, remedy):
    provider.usually = service(api)
    [finding] = await check(api, base_url=provider.url + written, api_key=KEY)
    assert finding.verdict == "failed"
    assert finding.remedy.startswith(remedy)


async def test_what_cannot_be_known_of_a_key_is_not_called_ok(check, provider):
    provider.usually = service(key=None)
    [with_open_list] = await check(api_key="any-key")
    assert with_open_list.verdict == "unchecked"
    assert "without a key too" in with_open_list.message

    provider.usually = service()
    [passed_on] = await check()
    assert passed_on.verdict == "unchecked"
    assert "Callers' own keys" in passed_on.message


async def test_a_key_is_tried_at_another_path_where_the_list_is_open(check, provider):
    async def like_llama_cpp(request, seen):
        return await service(key=None if request.path == "/v1/models" else KEY)(request, seen)

    provider.usually = like_llama_cpp
    assert verdicts(await check("compatible", api_key=[KEY, "wrong"])) == ["ok", "failed"]


async def page(request, seen):
    return web.Response(text="<html>Sign in</html>", content_type="text/html")


@pytest.mark.parametrize(
    ("behaviour", "verdict", "words"),
    [
        (error(403, message="Missing scopes: api.model.read."), "unchecked", "does not let it list models"),
        (error(403, message="Country not supported."), "failed", "Country not supported."),
        (error(429, code="insufficient_quota"), "failed", "out of money"),
        (error(429), "warning", "is limiting requests"),
        (error(503, message="Loading model"), "failed", "Loading model"),
        (error(404), "warning", "has no list of models"),
        (page, "failed", "does not answer as `api: openai`"),
        (replying([1, None]), "failed", "does not answer as `api: openai`"),
        (replying({"object": "list", "data": None}), "unchecked", "answers"),
        (reset, "failed", "closed with no answer"),
    ],
)
async def test_an_answer_is_explained(check, provider, behaviour, verdict, words):
    provider.usually = behaviour
    [finding] = await check(api_key=KEY)
    assert finding.verdict == verdict
    assert words in finding.message


async def test_a_silent_server_is_given_up(check, provider):
    provider.usually = hang
    [finding] = await check(api_key=KEY, seconds=0.2)
    assert finding.verdict == "failed"
    assert "No answer came in time" in finding.message


async def test_a_redirect_to_another_server_is_not_followed(check, provider, stack):
    other = await stack.enter_async_context(FakeProvider())
    provider.usually = error(302, {"location": f"{other.url}/login?token=private"})
    [finding] = await check(api_key=KEY, keys=[{"name": "ci", "key": "a-gateway-key-0123456789"}])
    assert f"redirects to {other.url}," in finding.message
    assert other.seen == []


async def test_a_name_that_does_not_resolve(check, looked_up):
    [finding] = await check(base_url="http://user:private@models.invalid/private-path/v1")
    assert looked_up == ["models.invalid"]
    assert finding.message == "The name of models.invalid does not resolve."


async def test_tls_that_is_missing_or_not_trusted(check, provider, tmp_path):
    [without_tls] = await check(base_url=provider.url.replace("http:", "https:"))
    assert "No TLS connection" in without_tls.message

    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=p.test -keyout - -out -"
    made = await asyncio.to_thread(subprocess.run, [program("openssl"), *options.split()], capture_output=True)
    (tmp_path / "p.pem").write_bytes(made.stdout)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "p.pem")
    async with RawServer(tls) as server:
        [untrusted] = await check(base_url=f"https://127.0.0.1:{server.port}/v1")
    assert "is not trusted" in untrusted.message
    assert "SSL_CERT_FILE" in untrusted.remedy


async def test_a_url_that_no_request_can_carry_fails(check, provider):
    [finding] = await check(base_url=provider.url.replace("://", "://user:private€@"))
    assert finding.verdict == "failed"
    assert "private" not in repr(finding)


async def test_the_built_in_providers_are_not_contacted(doctor, looked_up):
    assert verdicts(await doctor("providers", providers={})) == ["unchecked"]
    assert looked_up == []


async def test_only_the_providers_that_are_listed_are_checked(doctor, provider, looked_up):
    provider.usually = service(key=None)
    ollama = {"api": "compatible", "base_url": f"{provider.url}/v1", "default_price": FREE}
    assert verdicts(await doctor("", providers={"ollama": ollama})) == ["ok", "ok", "ok"]
    assert looked_up == []


@pytest.mark.parametrize("api", ["openai", "anthropic", "gemini"])
async def test_a_model_that_a_step_names_must_exist(check, provider, api):
    provider.usually = service(api, models=["big-2026", "small"], aliases=["big"])
    models = {"big": {"steps": {"trivial": [{"model": "smal"}]}}, "other-*": {}}
    _, missing = await check(api, api_key=KEY, models=models)
    assert missing.verdict == "failed"
    assert missing.message == "It does not have smal."
    assert "Did you mean small?" in missing.remedy


@pytest.mark.parametrize(("server", "verdict"), [(None, "warning"), ("vllm", "failed"), ("llama.cpp", "unchecked")])
async def test_a_list_alone_proves_a_model_missing_only_on_some_servers(check, provider, server, verdict):
    provider.usually = service(key=None, models=["qwen:latest"], has_lookups=False)
    settings = {"server": server} if server else {}
    assert verdicts(await check("compatible", models={"qwen": {}, "other": {}}, **settings)) == ["ok", verdict]


async def test_a_name_that_stands_for_deployments_is_looked_for_by_their_names(doctor, provider):
    provider.usually = service(key=None, models=["big"])
    local = {"api": "compatible", "base_url": f"{provider.url}/v1"}
    pool = {"deployments": ["b/big"], "price": {"input": 1}}
    findings = await doctor("providers.b", providers={"a": local | {"models": {"smart": pool}}, "b": local})
    assert [finding.message for finding in findings[1:]] == ["It has big.", "A price is known for big."]


@pytest.mark.parametrize(
    ("model", "settings", "verdict"),
    [
        ("gpt-6.2-sol", {}, "ok"),
        ("my-tuned-model", {}, "warning"),
        ("my-tuned-model", {"budgets": [{"usd": 5, "per": "day"}]}, "failed"),
        ("my-tuned-model", {"budgets": [{"usd": 5, "per": "day"}], "mode": "observe"}, "warning"),
        ("gpt-*", {}, "unchecked"),
    ],
)
async def test_a_missing_price_fails_where_it_would_refuse_calls(doctor, provider, model, settings, verdict):
    providers = {"openai": {"base_url": f"{provider.url}/v1", "models": {model: {}}}}
    *_, about_prices = await doctor("providers", providers=providers, **settings)
    assert about_prices.verdict == verdict


CLOUDS = {
    "aws": (FakeBedrock, {"api": "bedrock", "region": REGION}),
    "google": (FakeVertex, {"api": "vertex", "project": "my-project"}),
    "azure": (FakeAzure, {"api": "azure"}),
}


@pytest.fixture
async def identity(stack, monkeypatch, tmp_path):
    return await Identity().start(stack, monkeypatch, tmp_path)


@pytest.fixture
def cloud(stack, identity):
    """Starts one, and gives it with the settings of a provider that has the cloud's credential."""

    async def cloud(name):
        kind, settings = CLOUDS[name]
        server = await stack.enter_async_context(kind(identity))
        return server, settings | {"base_url": server.url, "auth": "cloud"}

    return cloud


@pytest.mark.parametrize("name", CLOUDS)
async def test_a_clouds_credential_is_fetched_and_tried(check, cloud, identity, name):
    server, settings = await cloud(name)
    taken, models = await check(**settings, models={"claude-sonnet-4-6": {}})
    assert taken.verdict == "ok"
    assert models.verdict == "unchecked"

    server.identity = Identity()  # It knows none of the credentials that the first hands out.
    [refused] = await check(**settings)
    assert "refuses the cloud credential" in refused.message

    identity.failing.add(name)
    [not_given] = await check(**settings)
    assert not_given.verdict == "failed"
    assert "gave no credential" in not_given.message


@pytest.mark.parametrize(("name", "key"), [("aws", BEDROCK_KEY), ("google", "vertex-api-key")])
async def test_a_clouds_api_key_is_tried(check, cloud, name, key):
    _, settings = await cloud(name)
    del settings["auth"]
    assert verdicts(await check(**settings, api_key=[key, "wrong"])) == ["ok", "failed"]


@pytest.mark.parametrize(
    ("name", "behaviour", "verdict"),
    [
        ("aws", bedrock_error(400, "ValidationException", "The model doesn't support counting tokens."), "ok"),
        ("aws", bedrock_error(403, "AccessDeniedException", "Its role is not authorized to perform: X"), "unchecked"),
        ("aws", bedrock_error(404, "UnknownOperationException"), "failed"),
        ("google", error(404, status="NOT_FOUND"), "ok"),
        ("google", error(403, status="PERMISSION_DENIED"), "failed"),
        ("azure", error(401, message="The principal lacks the required data action models/read."), "unchecked"),
    ],
)
async def test_a_cloud_may_know_the_credential_and_still_decline(check, cloud, name, behaviour, verdict):
    server, settings = await cloud(name)
    server.usually = behaviour
    assert verdicts(await check(**settings)) == [verdict]


@pytest.mark.parametrize("name", CLOUDS)
async def test_a_cloud_that_repeats_its_credential_is_not_quoted_with_it(check, cloud, name):
    server, settings = await cloud(name)

    async def repeat(request, seen):
        token = seen.headers.get("x-amz-security-token") or seen.headers["authorization"].removeprefix("Bearer ")
        return await error(403, message=f"Not with {token} here.")(request, seen)

    server.usually = repeat
    [finding] = await check(**settings)
    assert "Not with [hidden] here." in finding.message
