import base64
import json

import anthropic
import botocore.exceptions
import pytest

from swarmgate import config
from swarmgate.core.cost import Usage
from swarmgate.runtime.listings import accounting_of
from tests.support import clouds as fake
from tests.support.provider import TEXT, Says, hang
from tests.support.running import HI, until

SONNET = "us.anthropic.claude-sonnet-4-6"
NOVA = "us.amazon.nova-2-lite-v1:0"
ARN = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/abc123"
HELLO = [{"role": "user", "content": [{"text": "hi"}]}]


def text_of(events):
    return "".join(
        event["contentBlockDelta"]["delta"].get("text", "") for event in events if "contentBlockDelta" in event
    )


@pytest.mark.parametrize("model", [NOVA, ARN])
async def test_boto3_converses_streamed_and_not_and_each_attempt_has_the_gateways_signature(clouds, model):
    gateway = await clouds.start()
    clouds.aws.says = Says(input=100, cached=60)
    whole = await clouds.boto3("converse", modelId=model, messages=HELLO)
    stream = await clouds.boto3("converse_stream", modelId=model, messages=HELLO)
    assert whole["output"]["message"]["content"] == [{"text": TEXT}]
    assert text_of(stream["events"]) == TEXT
    assert whole["ResponseMetadata"]["HTTPHeaders"]["x-swarmgate-served-by"] == f"aws/{model}"
    assert [(await gateway.record(number)).usage for number in (1, 2)] == [Usage(100, 4, 60)] * 2
    assert clouds.aws.refused == 0
    assert "callers" not in json.dumps([seen.headers for seen in clouds.aws.seen])


async def test_invoke_counts_any_makers_tokens_from_bedrocks_own_figures(clouds):
    gateway = await clouds.start()
    body = json.dumps({"inputText": "hi", "textGenerationConfig": {"maxTokenCount": 50}})
    request = {"modelId": "amazon.titan-text-lite-v1", "body": body}
    assert TEXT.encode() in (await clouds.boto3("invoke_model", **request))["body"]
    events = (await clouds.boto3("invoke_model_with_response_stream", **request))["events"]
    assert "".join(json.loads(event["chunk"]["bytes"])["outputText"] for event in events) == TEXT
    records = [await gateway.record(number) for number in (1, 2)]
    assert [(each.outcome, each.usage, each.asked_cap) for each in records] == [("ok", Usage(20, 4), 50)] * 2
    assert [seen.body.decode() for seen in clouds.aws.seen] == [body, body]


async def test_anthropics_bedrock_client_works_streamed_and_not_and_counts_tokens(clouds):
    gateway = await clouds.start()
    client = clouds.anthropic_bedrock()
    assert (await client.messages.create(model=SONNET, max_tokens=50, messages=HI)).content[0].text == TEXT
    async with client.messages.stream(model=SONNET, max_tokens=50, messages=HI) as stream:
        assert await stream.get_final_text() == TEXT
    assert (await client.messages.count_tokens(model=SONNET, messages=HI)).input_tokens == 20
    record = await gateway.record(2)
    assert (record.usage, record.dollars) == (Usage(20, 4), pytest.approx((20 * 3.3 + 4 * 16.5) / 1e6))


async def test_mantle_is_signed_for_its_own_service_under_any_api(clouds):
    own = {"base_url": f"{clouds.aws.url}/openai/v1", "api": "openai", "region": fake.REGION, "auth": "cloud"}
    gateway = await clouds.start({"mantle": own})
    client = clouds.anthropic_bedrock(anthropic.AsyncAnthropicBedrockMantle, "/aws/anthropic")
    async with client.messages.stream(model="anthropic.claude-opus-5-5", max_tokens=50, messages=HI) as stream:
        assert await stream.get_final_text() == TEXT
    for path in ("/aws/openai/v1", "/mantle/v1"):
        assert (await gateway.openai(path).responses.create(model="openai.gpt-5.5", input="hi")).output_text == TEXT
    assert [seen.path for seen in clouds.aws.seen] == ["/anthropic/v1/messages", *["/openai/v1/responses"] * 2]
    assert [(await gateway.record(number)).usage for number in (1, 2, 3)] == [Usage(20, 4)] * 3


async def test_a_step_is_written_into_converse_before_it_is_signed(clouds):
    step = {"model": "us.anthropic.claude-opus-4-6-v1", "effort": "low", "max_tokens": 2000, "service_tier": "flex"}
    await clouds.start({"aws": {"models": {SONNET: {"steps": {"standard": [step]}}}}})
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 4000}, "top_k": None}
    request = {"inferenceConfig": {"maxTokens": 8000, "stopSequences": ["x"]}, "additionalModelRequestFields": thinking}
    await clouds.boto3("converse", modelId=SONNET, messages=HELLO, **request)
    (seen,) = clouds.aws.seen
    assert seen.path == "/model/us.anthropic.claude-opus-4-6-v1/converse"
    assert seen.json == {
        "messages": HELLO,
        "inferenceConfig": {"maxTokens": 2000, "stopSequences": ["x"]},
        "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1500}, "top_k": None},
        "outputConfig": {"effort": "low"},
        "serviceTier": {"type": "flex"},
    }


async def test_a_step_for_claude_by_invoke_changes_the_path_and_adds_no_model_to_the_body(clouds):
    haiku = "us.anthropic.claude-haiku-5-5"
    await clouds.start({"aws": {"models": {SONNET: {"steps": {"standard": [{"model": haiku, "effort": "low"}]}}}}})
    await clouds.anthropic_bedrock().messages.create(model=SONNET, max_tokens=50, messages=HI)
    (seen,) = clouds.aws.seen
    assert (seen.path, seen.json["output_config"]) == (f"/model/{haiku}/invoke", {"effort": "low"})


@pytest.mark.parametrize(
    "refusal",
    [
        fake.bedrock_error(429, "ThrottlingException"),
        fake.bedrock_error(400, "ServiceQuotaExceededException"),
        fake.bedrock_error(424, "ModelErrorException"),
        fake.sending(fake.exception("throttlingException")),
        fake.sending(fake.converse(Says())[1][0], fake.exception("serviceUnavailableException")),
    ],
)
async def test_what_passes_is_tried_again_whatever_its_status_and_inside_a_200_too(clouds, refusal):
    gateway = await clouds.start()
    clouds.aws.script.append(refusal)
    assert text_of((await clouds.boto3("converse_stream", modelId=NOVA, messages=HELLO))["events"]) == TEXT
    assert (await gateway.record()).attempts == 2


async def test_boto3_raises_its_own_exceptions_for_bedrocks_errors_and_for_ours(clouds):
    await clouds.start(budgets=[{"calls": 2, "per": "day"}])
    clouds.aws.script.append(fake.bedrock_error(400, "ValidationException", "Too long."))
    with pytest.raises(botocore.exceptions.ClientError, match=r"\(ValidationException\).*Too long"):
        await clouds.boto3("converse", modelId=NOVA, messages=HELLO)
    for _ in range(2):
        await clouds.boto3("converse", modelId=NOVA, messages=HELLO)
    with pytest.raises(botocore.exceptions.ClientError, match=r"\(ThrottlingException\).*Swarmgate: The budget"):
        await clouds.boto3("converse", modelId=NOVA, messages=HELLO)


def corrupted(frame, at):
    return frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (fake.converse(Says())[1][2][:1], "broke off its answer"),
        (fake.converse(Says())[1][2][:-3], "broke off its answer"),
        (corrupted(fake.converse(Says())[1][2], -9), "sent a frame with a bad checksum"),
        (corrupted(fake.converse(Says())[1][2], 0), "sent a frame with a bad checksum"),
        (fake.prelude(2**31, 0), "sent a frame with an impossible length"),
    ],
)
async def test_a_stream_that_is_cut_or_corrupt_ends_with_an_exception_and_the_next_is_whole(clouds, ending, cause):
    async def behave(request, seen):
        response = await fake.sending(*fake.converse(Says())[1][:2], ending)(request, seen)
        return response if "broke" in cause else await hang(request, seen)  # It must not be waited for.

    gateway = await clouds.start()
    clouds.aws.script.append(behave)
    with pytest.raises(botocore.exceptions.EventStreamError, match=cause):
        await clouds.boto3("converse_stream", modelId=NOVA, messages=HELLO)
    assert (await gateway.record()).outcome == "broken"
    assert text_of((await clouds.boto3("converse_stream", modelId=NOVA, messages=HELLO))["events"]) == TEXT


@pytest.mark.parametrize(("model", "settled"), [(SONNET, 40 + 5 * 100), (NOVA, 40 + 100)])
def test_the_cap_is_reserved_and_then_the_output_is_charged_by_the_models_factor(model, settled):
    bedrock = accounting_of(config.parse("providers: {bedrock: {region: us-east-1}}").providers["bedrock"], model)
    usage = Usage(input=1000, cached=960, output=100)
    assert bedrock.cost(usage, cap=9000).tokens == 40 + 9000
    assert bedrock.cost(usage, cap=9000, has_ended=True).tokens == settled


async def test_what_was_reserved_for_the_cap_is_free_again_when_the_call_ends(clouds):
    gateway = await clouds.start({"aws": {"models": {SONNET: {"limits": {"tpm": 10_000}}}}})
    body = {"messages": HELLO, "inferenceConfig": {"maxTokens": 9000}}

    async def status():
        return (await gateway.post(f"/aws/model/{SONNET}/converse", body, max_wait=0, priority="critical")).status

    assert [await status(), await status()] == [200, 200]
    clouds.aws.usually = hang
    gateway.later(status())
    await until(lambda: clouds.aws.open)
    assert await status() == 429


async def test_a_signed_converse_conversation_stays_with_its_region(clouds):
    west = clouds.providers["aws"] | {"base_url": f"{clouds.aws.url}/", "auth": None, "api_key": fake.BEDROCK_KEY}
    pool = {"deployments": [f"aws/{SONNET}", f"west/{SONNET}"]}
    gateway = await clouds.start({"west": west, "aws": {"models": {SONNET: pool}}})
    firsts = []
    for number in range(4):
        clouds.aws.says = Says(signature=f"signature-{number}")
        await clouds.boto3(
            "converse_stream", modelId=SONNET, messages=[{"role": "user", "content": [{"text": f"{number}"}]}]
        )
        firsts.append((await gateway.record(number + 1)).deployment)
    assert len(set(firsts)) == 2
    for number in (3, 1, 0, 2):
        thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": f"signature-{number}"}}}
        await clouds.boto3(
            "converse", modelId=SONNET, messages=[*HELLO, {"role": "assistant", "content": [thought]}, *HELLO]
        )
        await until(lambda: not gateway.running)
        assert (gateway.records[-1].deployment, gateway.records[-1].signed) == (firsts[number], True)


async def test_a_picture_counts_as_one_and_not_by_its_size(clouds):
    gateway = await clouds.start({"aws": {"models": {"*": {"limits": {"tpm": 20_000}}}}})
    picture = base64.b64encode(bytes(1_000_000)).decode()
    block = {"image": {"format": "png", "source": {"bytes": picture}}}
    conversed = await gateway.post(f"/aws/model/{NOVA}/converse", {"messages": [{"role": "user", "content": [block]}]})
    invoked = await gateway.post("/aws/model/amazon.titan-embed-image-v1/invoke", {"inputImage": picture})
    assert (conversed.status, invoked.status) == (200, 200)


async def test_without_a_credential_of_ours_a_bearer_token_passes_and_a_signature_is_refused_with_the_reason(clouds):
    gateway = await clouds.start({"aws": {"auth": None}})
    client = anthropic.AsyncAnthropicBedrock(base_url=f"{gateway.url}/aws", api_key=fake.BEDROCK_KEY, aws_region="x")
    async with client:
        assert (await client.messages.create(model=SONNET, max_tokens=5, messages=HI)).content[0].text == TEXT
    with pytest.raises(botocore.exceptions.ClientError, match=r"be passed on\. Give providers\.aws `auth: cloud`"):
        await clouds.boto3("converse", modelId=NOVA, messages=HELLO)


async def test_boto3_presents_a_gateway_key_as_its_access_key(clouds):
    gateway = await clouds.start(keys=[{"name": "ci", "key": "sg-a/b"}])
    await clouds.boto3("converse", access_key="sg-a/b", modelId=NOVA, messages=HELLO)
    assert (await gateway.record()).caller.key == "ci"
    assert "sg-a" not in json.dumps(clouds.aws.seen[0].headers)
    with pytest.raises(botocore.exceptions.ClientError, match="AccessDeniedException"):
        await clouds.boto3("converse", modelId=NOVA, messages=HELLO)
