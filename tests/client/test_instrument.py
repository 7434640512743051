import asyncio

import anthropic
import httpx
import openai
from google import genai

import swarmgate
from tests.support.running import HI, ours

KEYS = [{"name": "team", "key": "gateway-key"}]


async def test_a_task_reaches_the_calls_of_every_sdk_async_or_not(start, provider):
    gateway = await start(keys=KEYS, tools={"db": {"url": provider.url}})
    swarmgate.connect(gateway.url, key="gateway-key", agent="revué")

    def blocking():
        openai.OpenAI(base_url=f"{gateway.url}/openai/v1", api_key="k").responses.create(model="m", input="hi")
        anthropic.Anthropic(base_url=f"{gateway.url}/anthropic", api_key="k").messages.create(
            model="m", max_tokens=9, messages=HI
        )
        with genai.Client(api_key="k", http_options={"base_url": f"{gateway.url}/gemini"}) as client:
            client.models.generate_content(model="m", contents="hi")
        httpx.get(f"{gateway.url}/tools/db")

    with swarmgate.task("job", priority="trivial"), swarmgate.task("part", priority="critical"):
        await asyncio.to_thread(blocking)
        await gateway.openai().chat.completions.create(model="m", messages=HI)
        await gateway.anthropic().messages.create(model="m", max_tokens=9, messages=HI)
        await gateway.gemini().models.generate_content(model="m", contents="hi")
    callers = [(str(record.priority), record.caller.task, record.caller.agent) for record in gateway.records]
    assert callers == [("trivial", "job/part", "revu%C3%A9")] * 7


async def test_nothing_is_added_for_other_hosts_and_a_programs_own_header_stands(start, provider):
    gateway = await start(keys=KEYS)
    swarmgate.connect(gateway.url, key="gateway-key")
    async with httpx.AsyncClient() as client, swarmgate.task(priority="trivial"):
        await client.get(provider.url)
        await gateway.session.get(provider.url)
        await gateway.openai().chat.completions.create(model="m", messages=HI, extra_headers=ours(priority="standard"))
    assert not [name for seen in provider.seen for name in seen.headers if "swarmgate" in name]
    assert str(gateway.records[0].priority) == "standard"


async def test_a_branch_whose_sdk_call_is_pruned_is_reported_as_pruned(start, provider):
    gateway = await start(tools={"db": {"url": provider.url}})
    swarmgate.connect(gateway.url)

    def guess():
        httpx.get(f"{gateway.url}/tools/db")
        httpx.post(f"{gateway.url}/api/pressure/db", json={"pressure": 1})
        openai.OpenAI(base_url=f"{gateway.url}/openai/v1", api_key="k").responses.create(model="m", input="hi")

    assert (await asyncio.to_thread(swarmgate.fan_out_sync, speculative={"guess": guess})).pruned == ["guess"]
    assert len(provider.seen) == 1
