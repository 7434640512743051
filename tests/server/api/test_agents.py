import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from swarmgate.mesh.listings import skills_of
from tests.support.agents import RealAgent, register
from tests.support.outside import public_data
from tests.support.processes import swarmgate
from tests.support.provider import error
from tests.support.running import Running, until

NOWHERE = "http://127.0.0.1:9/"


async def ranked(gateway, **query):
    return [each["agent"] for each in (await gateway.post("/api/route", query)).json["candidates"]]


def serving(card):
    async def behave(request, seen):
        return web.Response(body=card if isinstance(card, bytes) else json.dumps(card))

    return behave


async def test_real_cards_are_read_or_refused_for_their_transport(start, provider):
    gateway, refused = await start(), 0
    lines = public_data("routing/a2a_cards.jsonl").read_text().splitlines()
    for number, card in enumerate(json.loads(line.replace("http://127.0.0.1:9", provider.url)) for line in lines):
        provider.usually = serving(card)
        got = await register(gateway, f"agent-{number}", url=provider.url)
        ids = [skill["id"] for skill in card["skills"]]
        assert [skill.id for skill in skills_of(card)] == ids
        if card.get("preferredTransport") == "REST":
            refused += "no transport" in got.message
        else:
            assert got.json["skills"] == ids
    assert len(lines) == 21
    assert refused == 6


@pytest.mark.parametrize("path", ["/a2a", "/.well-known/agent-card.json"])
async def test_a_card_is_found_at_the_origin_or_by_its_own_url(start, stack, path):
    agent = await RealAgent("a", path="/a2a").start(stack)
    assert (await register(await start(), "a", url=agent.url + path)).json["skills"] == ["echo"]


async def test_a_configured_agents_card_is_read_again(start, stack):
    agent = await RealAgent("My Agent").start(stack)
    gateway = await start(agents=[{"url": agent.url}], mesh={"card_seconds": 0.1})
    assert await ranked(gateway, capability="TEST") == ["My-Agent"]
    agent.card.skills[0].id = "new-skill"
    await until(lambda: ranked(gateway, capability="new-skill"))
    assert "new-skill" in (await asyncio.to_thread(swarmgate, "agents", "--url", gateway.url)).stdout


async def test_warmth_context_draining_and_time_to_live_decide_among_equals(start):
    gateway, twin = await start(), {"url": NOWHERE, "skills": [{"id": "read"}]}
    await register(gateway, "cold", **twin)
    await register(gateway, "warm", **twin, context={"warm": ["doc"]})
    await register(gateway, "full", **twin, context={"used": 85, "max": 100, "warm": ["doc"]})
    await register(gateway, "leaving", **twin, draining=True)
    await register(gateway, "silent", **twin, ttl_seconds=0.001)
    await asyncio.sleep(0.01)
    assert await ranked(gateway, capability="read", context=["doc"]) == ["warm", "cold"]
    assert not gateway.node.embedder.loaded


async def test_routing_by_meaning_learns_from_feedback_and_remembers_it(embedder, tmp_path):
    async def started(stack):
        gateway = await Running.start(stack, {"data_dir": str(tmp_path)})
        await register(gateway, "billing", url=NOWHERE, description="Answers questions about invoices and refunds")
        await register(gateway, "travel", url=NOWHERE, description="Books flights and hotels")
        return gateway

    intent = "I want my money back for the cancelled plane ticket to Oslo"
    async with AsyncExitStack() as stack:
        gateway = await started(stack)
        assert (await ranked(gateway, intent="Find me a room in Rome"))[0] == "travel"
        assert await ranked(gateway, intent="Explain photosynthesis in ferns") == []
        assert "Affinity" in (await asyncio.to_thread(swarmgate, "route", intent, "--url", gateway.url)).stdout
        second = (await ranked(gateway, intent=intent))[1]
        await gateway.post("/api/route/feedback", {"intent": intent, "agent": second})
    async with AsyncExitStack() as stack:
        assert (await ranked(await started(stack), intent=intent))[0] == second
    assert not any(b"Oslo" in path.read_bytes() for path in tmp_path.iterdir())


async def test_a_url_outside_the_allowed_networks_or_at_the_gateway_is_refused(start, provider):
    gateway = await start(mesh={"allow": ["127.0.0.1"]})
    for url in (
        "http://127.0.0.2:9/",
        "http://[::ffff:127.0.0.2]:9/",
        gateway.url,
        "file:///etc/hosts",
        "http://a:b@127.0.0.1:9",
    ):
        assert (await register(gateway, "a", url=url, description="x")).status in (400, 403)
    assert (await register(gateway, "a", url=provider.url, skills=[{"id": "s"}])).status == 200
    gateway.node.config.mesh.allow[:] = ["127.0.0.2"]
    body = {"method": "SendMessage", "id": 1, "params": {"message": {"parts": []}}}
    assert (await gateway.post("/mesh", body, capability="s"))["reason"] == "unavailable"
    assert provider.seen == []


@pytest.mark.parametrize(
    ("behaviour", "body", "told"),
    [
        (serving(b"<html>"), {}, "not a JSON object"),
        (serving(b" " * 300_000), {}, "larger than"),
        (serving({"url": "/", "skills": [{"id": 5}]}), {}, "malformed"),
        (serving({"url": "http://127.0.0.2:9/"}), {}, "another origin"),
        (error(302, {"location": "/elsewhere"}), {}, "Redirects are not followed"),
        (None, {"description": "x" * 9000}, "description"),
        (None, {"skills": [{"id": "s"}] * 101}, "skills"),
        (None, {"ttl_seconds": -1}, "ttl_seconds"),
    ],
)
async def test_a_bad_card_or_registration_leaves_the_registry_as_it_was(start, provider, behaviour, body, told):
    provider.usually, gateway = behaviour, await start()
    await register(gateway, "a", url=NOWHERE, skills=[{"id": "old"}])
    got = await register(gateway, "a", url=provider.url, **body)
    assert 400 <= got.status < 500
    assert told in got.message
    assert await ranked(gateway, capability="old") == ["a"]
    assert (await gateway.post("/api/route", {"intent": "x" * 40_000})).status == 400
