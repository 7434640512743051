"""What goes on to a fallback, and what does not."""

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.provider import error, hang, sse, streaming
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


@pytest.mark.parametrize(
    ("status", "fields"),
    [
        (404, {"message": "File not found: file_1"}),
        (404, {"message": "No state for this model.", "details": {"error_code": "thread_not_found"}}),
        (404, {"message": "Item with id 'rs_1' not found."}),
        (404, {"code": "previous_response_not_found"}),
        (403, {"message": "You may not read the File abc, or it does not exist."}),
        (403, {"message": "CachedContent not found"}),
    ],
)
async def test_a_stored_thing_that_is_gone_says_nothing_about_the_model(falling_back_on, provider, status, fields):
    provider.script.append(error(status, **fields))
    gateway = await falling_back_on("openai/spare")
    assert (await gateway.chat()).status == status
    assert len(provider.seen) == 1
    assert not (await gateway.record()).key_was_refused


@pytest.mark.parametrize("message", ["No.", "The model `file-reader` does not exist.", "No such inference profile."])
async def test_any_other_404_is_about_the_model(falling_back_on, provider, message):
    provider.script.append(error(404, message=message))
    assert (await (await falling_back_on("openai/spare")).chat())["served-by"] == "openai/spare"


async def test_the_caller_of_a_background_job_learns_its_id_before_any_content(falling_back_on, provider):
    job = {"id": "resp_1", "status": "queued", "background": True}
    provider.script.append(streaming(sse({"type": "response.created", "response": job}), then=hang))
    client = (await falling_back_on("openai/spare")).openai(max_retries=0, timeout=20)
    async with await client.responses.create(model="m", input="hi", stream=True, background=True) as events:
        assert (await anext(events)).response.id == "resp_1"
    assert len(provider.seen) == 1


async def test_a_reply_that_forbids_a_retry_is_obeyed_though_its_body_breaks_off(start, provider):
    async def break_off(request, seen):
        response = web.StreamResponse(status=500, headers={"x-should-retry": "false"})
        await response.prepare(request)
        await response.write(b'{"error":')
        request.transport.close()
        return response

    provider.usually = break_off
    with pytest.raises(openai.InternalServerError):
        await (await start()).openai().chat.completions.create(model="m", messages=HI)
    assert len(provider.seen) == 1


async def test_a_403_is_not_hidden_by_the_401_for_the_other_header(start, provider):
    provider.script.extend([error(403, message="Not in this workspace."), error(401)])
    gateway = await start(api_key="stored")
    with pytest.raises(anthropic.PermissionDeniedError, match="Not in this workspace"):
        await gateway.anthropic().messages.create(model="m", max_tokens=9, messages=HI)


async def test_a_callers_quota_project_is_not_sent_with_our_credential(start, provider):
    client = (await start(api_key="stored")).gemini(headers={"x-goog-user-project": "theirs"})
    await client.models.generate_content(model="m", contents="hi")
    assert "x-goog-user-project" not in provider.seen[0].headers
