import openai
import pytest
from openai.providers import vertex

from swarmgate import config
from swarmgate.config.sites import sites_of
from swarmgate.core.cost import Usage
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.apis import APIS
from tests.support.provider import TEXT
from tests.support.running import HI

CLAUDE = "claude-sonnet-4-5@20250929"
FLASH = "gemini-3.5-flash"
OURS = "projects/ours/locations/global/publishers"


async def test_google_genai_works_streamed_and_not_in_the_gateways_project(clouds):
    gateway = await clouds.start()
    models = clouds.genai_vertex().models
    assert (await models.generate_content(model=FLASH, contents="hi")).text == TEXT
    stream = await models.generate_content_stream(model=FLASH, contents="hi")
    assert "".join([each.text async for each in stream]) == TEXT
    assert (await models.count_tokens(model=FLASH, contents="hi")).total_tokens == 20
    methods = ("generateContent", "streamGenerateContent?alt=sse", "countTokens")
    assert [seen.path for seen in clouds.gcp.seen] == [f"/v1beta1/{OURS}/google/models/{FLASH}:{m}" for m in methods]
    record = await gateway.record(2)
    assert (record.asked, record.usage, bool(record.dollars)) == (f"gcp/{FLASH}", Usage(20, 4), True)


@pytest.mark.parametrize("path", ["/gcp/v1", "/gcp"])
async def test_anthropics_vertex_client_works_streamed_and_not(clouds, path):
    gateway = await clouds.start()
    client = clouds.anthropic_vertex(path)
    assert (await client.messages.create(model=CLAUDE, max_tokens=50, messages=HI)).content[0].text == TEXT
    async with client.messages.stream(model=CLAUDE, max_tokens=50, messages=HI) as stream:
        assert await stream.get_final_text() == TEXT
    assert (await client.messages.count_tokens(model=CLAUDE, messages=HI)).input_tokens == 20
    assert clouds.gcp.seen[1].path == f"/v1/{OURS}/anthropic/models/{CLAUDE}:streamRawPredict"
    assert (await gateway.record(2)).dollars == pytest.approx((20 * 3 + 4 * 15) / 1e6)


async def test_the_express_form_gets_the_gateways_project_or_its_api_key(clouds):
    for changes, place in (({}, OURS), ({"auth": None, "project": None, "api_key": "vertex-api-key"}, "publishers")):
        await clouds.start({"gcp": changes})
        assert (await clouds.genai_vertex(api_key="callers").models.generate_content(model=FLASH, contents="hi")).text
        assert clouds.gcp.seen[-1].path == f"/v1beta1/{place}/google/models/{FLASH}:generateContent"


async def test_callers_own_tokens_keep_their_paths_and_share_the_gate_of_their_project(clouds):
    gateway = await clouds.start({"gcp": {"auth": None, "project": None}})
    clouds.identity.tokens["google"] |= {"first", "second"}
    for token in ("first", "second"):
        await clouds.genai_vertex(token).models.generate_content(model=FLASH, contents="hi")
    assert clouds.gcp.seen[1].path.startswith("/v1beta1/projects/callers-project/locations/europe-west4/")
    assert clouds.gcp.seen[1].headers["authorization"] == "Bearer second"
    assert (await gateway.record(2)).gate == gateway.records[0].gate


async def test_a_flex_step_goes_in_vertexs_header(clouds):
    await clouds.start({"gcp": {"models": {FLASH: {"steps": {"standard": [{"service_tier": "flex"}]}}}}})
    await clouds.genai_vertex().models.generate_content(model=FLASH, contents="hi", config={"service_tier": "priority"})
    (seen,) = clouds.gcp.seen
    assert (seen.headers["x-vertex-ai-llm-shared-request-type"], "serviceTier" in seen.json) == ("flex", False)


def url_for(api, path, **settings):
    provider = config.from_mapping({"providers": {"p": {"api": api, **settings}}}).providers["p"]
    return APIS[api].url(sites_of("p", provider)[0], path)


def test_hosts_follow_the_place_of_whoever_holds_the_credential():
    path = "v1/projects/theirs/locations/{}/publishers/google/models/m:generateContent"
    assert url_for("vertex", path.format("us-east5")).startswith("https://us-east5-aiplatform.googleapis.com/v1/")
    assert url_for("vertex", path.format("global")).startswith("https://aiplatform.googleapis.com/v1/projects/theirs")
    ours = url_for("vertex", path.format("us-east5"), auth="cloud", project="ours", location="EU")
    assert ours.startswith("https://aiplatform.eu.rep.googleapis.com/v1/projects/ours/locations/eu/")
    with pytest.raises(BadCall):
        url_for("vertex", path.format("example.invalid%23"))
    runtime, mantle = "https://bedrock-runtime.eu-west-1.amazonaws.com", "https://bedrock-mantle.eu-west-1.api.aws"
    assert url_for("bedrock", "model/m/invoke", region="eu-west-1") == f"{runtime}/model/m/invoke"
    assert url_for("bedrock", "openai/v1/responses", region="eu-west-1") == f"{mantle}/openai/v1/responses"
    assert url_for("bedrock", "v1/messages", base_url=f"{mantle}/anthropic") == f"{mantle}/anthropic/v1/messages"


async def test_openais_own_models_on_vertex_are_gated_and_keep_their_project(clouds):
    gateway = await clouds.start()
    root = "v1/projects/{}/locations/global/publishers/openai/v1"
    on_vertex = vertex(base_url=f"{gateway.url}/gcp/{root.format('callers')}", token_provider=lambda: "callers-token")
    async with openai.AsyncOpenAI(provider=on_vertex, max_retries=0) as client:
        response = await client.responses.create(model="gpt-6-luna", input="hi")
        await client.responses.retrieve(response.id)
    paths = ["responses", f"responses/{response.id}"]
    assert [seen.path for seen in clouds.gcp.seen] == [f"/{root.format('ours')}/{path}" for path in paths]
    record = await gateway.record()
    assert (record.served_by, record.usage) == ("gcp/gpt-6-luna", Usage(20, 4))
