"""`swarmgate init --from`: entries for Bedrock, Vertex AI and Microsoft Entra ID, and `base_model`."""

import pytest

from swarmgate.config import cloud_checks
from swarmgate.core.cost import Usage
from swarmgate.dialects import prices
from tests.cli.converting import convert, entry
from tests.support.clouds import REGION, FakeBedrock, FakeVertex
from tests.support.identity import Identity
from tests.support.provider import TEXT
from tests.support.running import HI, Running

CLAUDE = "us.anthropic.claude-sonnet-5-5"
AZURE = "https://east.example"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def address_of(converted, name):
    return {key: value for key, value in converted.providers[name].items() if key != "models"}


def test_bedrock_has_one_provider_for_each_region_and_credential():
    arn = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a"
    converted = convert(
        entry("a", f"bedrock/converse/{CLAUDE}", aws_region_name=REGION),
        entry("b", f"bedrock/{REGION}/amazon.nova-2-lite-v1:0", aws_access_key_id="os.environ/AWS_ACCESS_KEY_ID"),
        entry("c", f"bedrock/{CLAUDE}", aws_region_name=REGION, model_id=arn),
        entry("d", f"bedrock/{CLAUDE}", aws_region_name=REGION, aws_profile_name="other"),
        entry("e", CLAUDE, api_key="os.environ/KEY"),
    )
    assert address_of(converted, "bedrock") == {"api": "bedrock", "region": REGION, "auth": "cloud"}
    assert list(converted.providers["bedrock"]["models"]) == [CLAUDE, "amazon.nova-2-lite-v1:0", arn]
    assert converted.providers["bedrock-2"]["profile"] == "other"
    assert address_of(converted, "bedrock-3") == {"api": "bedrock", "api_key": "${KEY}", "region": "${AWS_REGION_NAME}"}
    assert "/litellm-bedrock (boto3) Models: b" in converted.output
    assert "Not carried over" not in converted.output


def test_vertex_gets_its_place_from_the_entry_or_as_litellm_would():
    converted = convert(
        entry("a", "vertex_ai/gemini-4-neon", vertex_project="mine", vertex_location="os.environ/PLACE"),
        entry("b", "vertex_ai/claude-sonnet-5-5"),
        entry("c", "vertex_ai/meta/llama"),
    )
    assert address_of(converted, "vertex") == {
        "api": "vertex",
        "project": "mine",
        "location": "${PLACE}",
        "auth": "cloud",
    }
    assert converted.providers["vertex-2"]["project"] == "${VERTEXAI_PROJECT}"
    assert converted.providers["vertex-2"]["location"] == "us-central1"
    assert "deployment of c is left out" in converted.output


def test_azure_signs_in_with_entra_unless_it_has_a_key(monkeypatch):
    monkeypatch.setattr(cloud_checks, "_is_installed", lambda module: False)
    converted = convert(
        entry("a", "azure/a", api_base=AZURE, tenant_id="t", client_id="c", client_secret="hunter2"),
        entry("b", "azure/b", api_base=AZURE, azure_ad_token="hunter2", api_key="os.environ/KEY"),
    )
    assert address_of(converted, "azure") == {"api": "azure", "base_url": AZURE, "auth": "cloud"}
    assert "auth" not in converted.providers["azure-2"]
    assert "pip install 'swarmgate[azure]'" in converted.output
    assert "hunter2" not in converted.output + converted.text
    refreshed = convert(entry("a", "azure/a", api_base=AZURE), litellm_settings={"enable_azure_ad_token_refresh": True})
    assert refreshed.providers["azure"]["auth"] == "cloud"


def test_a_base_model_describes_a_deployment_with_a_made_up_name():
    based = {"base_model": "azure/eu/gpt-6.2-sol"}
    converted = convert(
        entry("a", "azure/made-up", based, api_base=AZURE),
        entry("b", "azure/stated", based, api_base=AZURE, input_cost_per_token=1e-6),
        entry("c", "azure/gpt-6.2-sol", based, api_base=AZURE),
        entry("d", "azure/novel", {"base_model": "novel"}, api_base=AZURE),
    )
    listed = prices.ListedPrice(prices.published("azure", "gpt-6.2-sol"), {})
    price = converted.model("azure/made-up")["price"]
    assert (price["input"] + price["output"]) / 1000 == pytest.approx(listed.dollars(Usage(1000, 1000)))
    assert "low" in converted.model("azure/made-up")["efforts"]
    assert converted.model("azure/stated")["price"] == {"input": 1}
    assert converted.model("azure/gpt-6.2-sol") == converted.model("azure/novel") == {}
    assert "The price list does not have this model" in converted.output


async def test_the_converted_config_serves_the_clouds_at_the_urls_that_it_names(stack, provider, monkeypatch, tmp_path):
    identity = await Identity().start(stack, monkeypatch, tmp_path)
    aws, gcp = [await stack.enter_async_context(kind(identity)) for kind in (FakeBedrock, FakeVertex)]
    converted = convert(
        entry("on-aws", f"bedrock/{CLAUDE}", aws_region_name=REGION, aws_bedrock_runtime_endpoint=aws.url),
        entry("on-gcp", "vertex_ai/claude-sonnet-5-5", vertex_project="mine", api_base=gcp.url),
        entry("flash", "vertex_ai/gemini-4-neon", vertex_project="mine", api_base=gcp.url),
        entry("direct", "gemini/gemini-4-neon", api_base=provider.url, api_key="k"),
    )
    assert "/litellm-anthropic (Anthropic's SDK, or boto3)" in converted.output
    assert "/litellm-gemini (Google's SDK)" in converted.output
    gateway = await Running.start(stack, converted.settings)
    for model in ("on-aws", "on-gcp"):
        message = await gateway.anthropic("/litellm-anthropic").messages.create(model=model, max_tokens=9, messages=HI)
        assert message.content[0].text == TEXT
    assert (await gateway.gemini("/litellm-gemini").models.generate_content(model="flash", contents="hi")).text == TEXT
    assert [seen.path.rpartition("/")[2] for seen in aws.seen + gcp.seen] == [
        "invoke",
        "claude-sonnet-5-5:rawPredict",
        "gemini-4-neon:generateContent",
    ]
