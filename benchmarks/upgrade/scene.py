"""A config that both releases take, and the calls that the parts make under it."""

from uuid import uuid4

from tests.support.agents import RealAgent
from tests.support.provider import FakeProvider, Says, answer
from tests.support.running import ours

KEY, OTHER_KEY = "key-of-ci", "key-of-another"
TAUGHT = "Which tariff applies to imported bicycles?"
SKILLS = {"reader": "Answers questions about documents", "customs": "Knows about border trade"}
CALLS_A_DAY = 10


class Scene:
    """A provider whose every answer costs $0.004, and one A2A agent."""

    async def start(self, stack):
        self.provider = await stack.enter_async_context(FakeProvider())
        self.provider.usually = answer(Says(input=1000, output=200))
        self.agent = await RealAgent("echo").start(stack)
        stack.callback(self.agent.go_on.set)
        return self

    def settings(self, **more):
        models = {"m": {"price": {"input": 2, "output": 10}}}
        return {
            "providers": {"anthropic": {"base_url": self.provider.url, "api_key": "stored", "models": models}},
            "tools": {"db": {"limits": {"concurrency": 1}}},
            "budgets": [
                {"calls": CALLS_A_DAY, "per": "day", "agent": "counted"},
                {"usd": 0.02, "per": "month", "agent": "paying-*", "each": True},
                {"calls": 3, "per": "task"},
            ],
            "keys": [{"name": "ci", "key": KEY, "scopes": ["admin"]}, {"name": "another", "key": OTHER_KEY}],
            "drain_seconds": 1,
            **more,
        }

    async def register(self, node):
        await put_agent(node, "echo", url=self.agent.url, concurrency=4)
        for name, description in SKILLS.items():
            await put_agent(node, name, url="http://127.0.0.1:9", skills=[{"id": name, "description": description}])


async def put_agent(node, name, **registration):
    got = await node.request("PUT", f"/api/agents/{name}", ours(key=KEY), json={"ttl_seconds": 600, **registration})
    assert got.status == 200, got.body


async def agents_of(node):
    return sorted(agent["name"] for agent in (await node.status(key=KEY))["agents"])


async def count_of_nodes(node):
    return (await node.status(key=KEY))["store"]["nodes"]


async def best_for_what_was_taught(node):
    return (await node.post("/api/route", {"intent": TAUGHT}, key=KEY)).json["candidates"][0]["agent"]


async def teach(node):
    got = await node.post("/api/route/feedback", {"intent": TAUGHT, "agent": "reader"}, key=KEY)
    assert got.status < 300, got.body


async def answered(nodes, calls, **headers):
    """Makes calls one after another, at each node in turn, and counts the answers."""
    replies = [await nodes[number % len(nodes)].messages(key=KEY, **headers) for number in range(calls)]
    return sum(reply.status == 200 for reply in replies)


async def lease(node, **headers):
    return await node.post("/api/leases", {"tool": "db"}, key=KEY, **headers)


async def rpc(node, method, params, key=KEY):
    headers = ours(key=key, capability="echo") | {"a2a-version": "1.0"}
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return (await node.request("POST", "/mesh", headers, json=request)).json


async def send(node, text, *, wait=True, **ids):
    """Gives the A2A task, or the error."""
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **ids}
    reply = await rpc(node, "SendMessage", {"message": message, "configuration": {"returnImmediately": not wait}})
    return reply["result"]["task"] if "result" in reply else reply["error"]


def state_of(task):
    """Or the code of an error."""
    return task["status"]["state"].removeprefix("TASK_STATE_") if "status" in task else task["code"]


async def state_after(node, method, task, key=KEY):
    reply = await rpc(node, method, {"id": task["id"]}, key)
    return state_of(reply.get("result") or reply["error"])
