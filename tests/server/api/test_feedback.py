"""Feedback on skills over HTTP, with keys, through the ledger and through a shared store."""

from contextlib import AsyncExitStack

from tests.support.agents import register
from tests.support.running import Running, until
from tests.support.tiny_models import write_model
from tests.support.valkey import valkey

REVIEWER = {"url": "http://127.0.0.1:9/", "skills": [{"id": "review", "description": "code bug"}]}


async def teach(gateway, agent, headers=None):
    reply = await gateway.request("POST", "/api/route/feedback", headers, json={"intent": "pizza", "agent": agent})
    assert reply.status == 200


async def taught_agents(gateway):
    return {name for name, match in (await gateway.node.mesh.matcher.match("pizza")).items() if match.score > 0.4}


async def test_a_key_steers_only_the_agents_that_it_may_act_for(start, tmp_path):
    keys = [
        {"name": "ops", "key": "ops-" * 8, "scopes": ["register"]},
        {"name": "guest", "key": "guest-" * 8, "scopes": ["register"], "agents": ["a-*"]},
    ]
    ops, guest = ({"authorization": f"Bearer {key['key']}"} for key in keys)
    gateway = await start(keys=keys, embedder=write_model(tmp_path / "model", 384))
    for name, key in (("a-1", ops), ("b-1", ops), ("a-2", guest)):
        await register(gateway, name, key, **REVIEWER)
    await teach(gateway, "a-2", guest)
    assert await taught_agents(gateway) == {"a-2"}
    await teach(gateway, "a-1", guest)
    assert await taught_agents(gateway) == {"a-1", "a-2"}


async def test_the_ledger_keeps_feedback_through_new_names_and_a_change_of_model(ledger_settings, tmp_path):
    for run, (seed, expected) in enumerate([(0, {"review-0"}), (1, set()), (0, {"review-2"})]):
        async with AsyncExitStack() as stack:
            embedder = write_model(tmp_path / "model", 384, seed=seed)
            gateway = await Running.start(stack, ledger_settings | {"embedder": embedder})
            await register(gateway, f"review-{run}", **REVIEWER)
            if run == 0:
                await teach(gateway, "review-0")
            assert await taught_agents(gateway) == expected


async def test_nodes_share_feedback_only_if_they_have_the_same_model(stack, tmp_path):
    store = stack.enter_context(valkey())

    async def node(name, seed):
        embedder = write_model(tmp_path / name / "model", 384, seed=seed)
        return await Running.start(stack, {"store": store.url, "data_dir": str(tmp_path / name), "embedder": embedder})

    first, same, other = await node("first", 0), await node("same", 0), await node("other", 1)
    await register(first, "review-1", **REVIEWER)
    await teach(first, "review-1")
    await register(first, "review-2", **REVIEWER)  # Messages keep their order, so the feedback arrives before this.
    await until(lambda: all(each.node.mesh.registry.get("review-2") for each in (same, other)))
    assert await taught_agents(same) == {"review-1", "review-2"}
    assert await taught_agents(other) == set()
    await teach(other, "review-1")
    assert await taught_agents(await node("late", 0)) == {"review-1", "review-2"}
