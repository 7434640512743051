"""Real A2A servers and clients, from a2a-sdk."""

import asyncio

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import proto_helpers as helpers
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from tests.support.asgi import asgi_server


class RealAgent(AgentExecutor):
    """Answers with its name and the text. `slow` waits for `go_on`, `ask` wants more input, and `fail` fails."""

    def __init__(self, name, skill="echo", version="1.0", path="/"):
        self.name, self.skill, self.version, self.path = name, skill, version, path
        self.go_on, self.seen = asyncio.Event(), []

    async def start(self, stack):
        self.url = await stack.enter_async_context(asgi_server(self._app))
        return self

    def _app(self, url):
        self.card = types.AgentCard(
            name=self.name,
            description="An agent.",
            version="1",
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            supported_interfaces=[
                types.AgentInterface(url=url + self.path, protocol_binding="JSONRPC", protocol_version=self.version)
            ],
            capabilities=types.AgentCapabilities(streaming=True),
            skills=[types.AgentSkill(id=self.skill, name=self.skill, description=self.skill, tags=["test"])],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card)
        rpc = create_jsonrpc_routes(handler, self.path, enable_v0_3_compat=self.version == "0.3")
        return Starlette(routes=[*create_agent_card_routes(self.card), *rpc])

    async def work(self, text, headers):
        if text == "slow":
            await self.go_on.wait()

    async def execute(self, context, queue):
        text, headers = context.get_user_input(), context.call_context.state["headers"]
        self.seen.append(headers)
        task = context.current_task or helpers.new_task_from_user_message(context.message)
        if not context.current_task:
            await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.start_work()
        await self.work(text, headers)
        if text in ("ask", "fail"):
            await (updater.requires_input() if text == "ask" else updater.failed())
        else:
            await updater.add_artifact([helpers.new_text_part(f"{self.name}: {text}")])
            await updater.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class DraftingAgent(RealAgent):
    """It gives a part of its answer before it asks for more input."""

    async def execute(self, context, queue):
        task = context.current_task or helpers.new_task_from_user_message(context.message)
        updater = TaskUpdater(queue, task.id, task.context_id)
        if context.current_task:
            await updater.add_artifact([helpers.new_text_part(" and more")], "draft", append=True)
            await updater.add_artifact([helpers.new_text_part("the end")])
            await updater.complete()
        else:
            await queue.enqueue_event(task)
            await updater.add_artifact([helpers.new_text_part("a draft")], "draft")
            await updater.requires_input()


async def mesh_client(stack, gateway, *, version="1.0", streaming=False, polling=False, headers=None):
    http = httpx.AsyncClient(timeout=60, headers={"x-swarmgate-capability": "echo", **(headers or {})})
    stack.push_async_callback(http.aclose)
    agent, settings = f"{gateway.url}/mesh", ClientConfig(streaming=streaming, polling=polling, httpx_client=http)
    if version == "0.3":
        interface = types.AgentInterface(url=agent, protocol_binding="JSONRPC", protocol_version="0.3")
        agent = types.AgentCard(supported_interfaces=[interface], capabilities=types.AgentCapabilities(streaming=True))
    return await create_client(agent, settings)


def message(text, **ids):
    return types.SendMessageRequest(message=helpers.new_text_message(text, role=types.Role.ROLE_USER, **ids))


async def send(client, text, **ids):
    """The task, as the first reply gives it."""
    return [reply async for reply in client.send_message(message(text, **ids))][0].task  # noqa: RUF015


async def register(gateway, name, headers=None, **body):
    return await gateway.request("PUT", f"/api/agents/{name}", headers, json=body)


def rpc_result(result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def task_in(state):
    return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}


def update_to(state):
    return {"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}}
