"""What goes on to a fallback, and what does not."""

import openai
import pytest

from tests.support.provider import error, sse, streaming
from tests.support.running import HI


@pytest.fixture
def falling_back_on(start, provider):
    async def falling_back_on(*fallbacks):
        own = {"base_url": f"{provider.url}/v1", "models": {"m": {"fallbacks": list(fallbacks)}}}
        return await start(api_key="stored", providers={"openai": own})

    return falling_back_on


async def test_a_callers_mistake_inside_a_stream_is_a_400_that_is_tried_nowhere_else(falling_back_on, provider):
    failed = {"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "Rephrase it."}}}
    provider.script.append(streaming(sse(failed)))
    gateway = await falling_back_on("openai/spare")
    with pytest.raises(openai.BadRequestError, match="Rephrase it"):
        await gateway.openai().responses.create(model="m", input="hi", stream=True)
    assert (await gateway.record()).outcome == "rejected"
    assert len(provider.seen) == 1


async def test_a_call_that_names_a_stored_file_falls_back_only_within_its_provider(falling_back_on, provider):
    provider.script.append(error(402))
    gateway = await falling_back_on("azure/elsewhere", "openai/spare")
    with_file = [{"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}]
    assert (await gateway.chat({"messages": with_file}))["served-by"] == "openai/spare"
    provider.script.append(error(402))
    assert (await gateway.chat())["served-by"] == "azure/elsewhere"


async def test_a_callers_workspace_is_not_named_to_another_account(start, provider):
    own = {"base_url": provider.url, "models": {"m": {"fallbacks": ["backup/spare"]}}}
    backup = {"api": "anthropic", "base_url": provider.url, "api_key": "backup-key"}
    gateway = await start(providers={"anthropic": own, "backup": backup})
    account = {"anthropic-workspace-id": "workspace", "anthropic-user-profile-id": "profile"}
    provider.script.append(error(402))
    await gateway.anthropic(default_headers=account).messages.create(model="m", max_tokens=9, messages=HI)
    first, second = (seen.headers for seen in provider.seen)
    assert account.items() <= first.items()
    assert second["authorization"] == "Bearer backup-key" and "x-api-key" not in second
    assert account.keys() & second.keys() == set()


async def test_a_tool_that_takes_a_file_id_is_no_stored_file(falling_back_on, provider):
    provider.script.append(error(402))
    parameters = {"type": "object", "properties": {"file_id": {"type": "string"}}, "required": ["file_id"]}
    tools = [{"type": "function", "function": {"name": "read", "parameters": parameters}}]
    gateway = await falling_back_on("azure/elsewhere")
    assert (await gateway.chat({"tools": tools}))["served-by"] == "azure/elsewhere"
