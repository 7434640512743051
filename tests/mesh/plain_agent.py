"""An agent and a caller that speak plain JSON, with no SDK."""

import asyncio
import uuid

from aiohttp import web

from tests.support.agents import rpc_result
from tests.support.provider import FakeProvider
from tests.support.running import ours, until

KEYS = [{"name": name, "key": name, "scopes": ["admin"]} for name in ("ann", "bob")]
AT_ONCE = {"returnImmediately": True}


class CountingAgent:
    """Numbers its tasks and contexts from 1, and does whatever it is asked to a finished task.

    `ask` wants more input, `slow` never ends, and `hold` keeps its reply back until `go_on` is set.
    """

    def __init__(self):
        self.tasks, self.calls, self.hangs_on, self.go_on = {}, [], (), asyncio.Event()
        self.next_id = None

    async def join(self, stack, gateway, name="counting", skill="echo", concurrency=1):
        self.server = await stack.enter_async_context(FakeProvider())
        self.server.usually = self._serve
        stack.callback(self.go_on.set)
        body = {"url": self.server.url, "skills": [{"id": skill}], "concurrency": concurrency}
        assert (await gateway.request("PUT", f"/api/agents/{name}", ours(key="ann"), json=body)).status == 200
        return self

    def restart(self):
        self.tasks = {}

    def params_of(self, method):
        return [params for called, params in self.calls if called == method]

    @property
    def messages(self):
        return [params["message"] for params in self.params_of("SendMessage")]

    async def _serve(self, request, seen):
        method, params = seen.json["method"], seen.json["params"]
        self.calls.append((method, params))
        if method in self.hangs_on:
            await self.go_on.wait()
        if method == "SendMessage":
            return web.json_response(rpc_result({"task": await self._work(params["message"])}))
        if method not in ("GetTask", "CancelTask"):
            return web.json_response({"error": {"code": -32601, "message": "No such method"}})
        if params["id"] not in self.tasks:
            return web.json_response({"error": {"code": -32001, "message": "No such task"}})
        if method == "CancelTask":
            self.tasks[params["id"]]["status"] = {"state": "TASK_STATE_CANCELED"}
        return web.json_response(rpc_result(self.tasks[params["id"]]))

    async def _work(self, message):
        number, text = self.next_id or str(len(self.tasks) + 1), message["parts"][0]["text"]
        new = {"id": number, "contextId": message.get("contextId", number), "history": []}
        task = self.tasks.setdefault(message.get("taskId", number), new)
        task["history"].append(message | {"taskId": task["id"], "contextId": task["contextId"]})
        state = {"ask": "INPUT_REQUIRED", "slow": "WORKING"}.get(text, "COMPLETED")
        task["status"] = {"state": f"TASK_STATE_{state}"}
        task["artifacts"] = [{"artifactId": "1", "parts": [{"text": text}]}]
        if text == "hold":
            await self.go_on.wait()
        return task


class PlainCaller:
    def __init__(self, gateway, key="ann", capability="echo", **headers):
        self.gateway, self._headers = gateway, {"key": key, "capability": capability, **headers}

    async def rpc(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await self.gateway.post("/mesh", body, **self._headers)).json

    async def try_send(self, text, configuration=None, **members):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **members}
        return await self.rpc("SendMessage", message=message, configuration=configuration or {})

    async def send(self, text, configuration=None, **members):
        return (await self.try_send(text, configuration, **members))["result"]["task"]

    async def get(self, task, **params):
        return (await self.rpc("GetTask", id=task["id"], **params))["result"]

    async def cancel(self, task):
        return (await self.rpc("CancelTask", id=task["id"]))["result"]

    async def code_of(self, method, task):
        return (await self.rpc(method, id=task["id"]))["error"]["code"]

    async def list(self, **params):
        return (await self.rpc("ListTasks", **params))["result"]

    async def one_in(self, state):
        """Waits until it has a task in this state."""
        found = []

        async def find():
            found.extend((await self.list(status=f"TASK_STATE_{state}"))["tasks"])
            return found

        await until(find)
        return found[0]


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def text_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


def remark_of(task):
    return task["status"]["message"]["parts"][0]["text"]
