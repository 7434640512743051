"""A provider on loopback that has a coding agent run one shell command, or start a sub-agent that runs it.

It keeps no state: each reply follows from the conversation in the request, so many agents can use it at once.
"""

import json
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.coding_agents import formats
from tests.support.coding_agents.formats import ToolCall

PROMPT = "Work out six times seven in the shell."
DELEGATING_PROMPT = "Have a sub-agent do the sum."
ANSWER = "The shell said 42."
_COMMAND = "echo product-$((6 * 7))"
_OUTPUT = "product-42"  # Only a real shell turns the command into this.
_BYTES_PER_TOKEN = 4
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")

_SHELL_CALLS = (
    ToolCall("Bash", {"command": _COMMAND, "description": "Multiply"}),
    ToolCall("bash", {"command": _COMMAND, "description": "Multiply"}),
    ToolCall("run_shell_command", {"command": _COMMAND}),
    ToolCall("exec_command", {"cmd": _COMMAND}),
    ToolCall("exec", f"text(await tools.exec_command({json.dumps({'cmd': _COMMAND})}))"),
)
_DELEGATIONS = (
    ToolCall("Agent", {"description": "Sum", "prompt": PROMPT, "run_in_background": False}),
    ToolCall("task", {"description": "Sum", "prompt": PROMPT, "subagent_type": "general"}),
    ToolCall("invoke_agent", {"agent_name": "generalist", "prompt": PROMPT}),
    ToolCall("spawn_agent", {"task_name": "sum", "message": PROMPT, "fork_turns": "none"}),
)
# Gemini CLI's router asks how hard the prompt is, and takes its large model for a hard one.
_ROUTING = {"complexity_reasoning": "Hard.", "complexity_score": 90, "reasoning": "Hard.", "model_choice": "pro"}


def _objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _objects_in(part)


def _tools_in(body):
    """The namespace of each tool that a request offers, by the tool's name. Codex lists them inside its input."""
    lists = [holder["tools"] for holder in _objects_in(body) if isinstance(holder.get("tools"), list)]
    named = [tool for tool in _objects_in(lists) if isinstance(tool.get("name"), str)]
    tools = dict.fromkeys(tool["name"] for tool in named)
    for namespace in (tool for tool in named if tool.get("type") == "namespace"):
        tools |= {tool["name"]: namespace["name"] for tool in namespace["tools"]}
    return tools


def _offered(calls, tools):
    return next((ToolCall(call.name, call.arguments, tools[call.name]) for call in calls if call.name in tools), None)


def reply_to(body):
    """A text, or a ToolCall."""
    tools = _tools_in(body)
    shell_call = _offered(_SHELL_CALLS, tools)
    if shell_call is None:
        wants_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"
        return json.dumps(_ROUTING) if wants_json else "A sum"
    turns = body.get("messages") or body.get("input") or body.get("contents")
    conversation = json.dumps(turns)
    results = [part for part in _objects_in(turns) if part.get("type") in _RESULT_TYPES or "functionResponse" in part]
    if not results:
        return (DELEGATING_PROMPT in conversation and _offered(_DELEGATIONS, tools)) or shell_call
    if _OUTPUT in conversation or ANSWER in conversation:
        # A sub-agent of Gemini CLI ends by calling a tool.
        return _offered([ToolCall("complete_task", {"result": {"response": ANSWER}})], tools) or ANSWER
    if len(results) == 1 and DELEGATING_PROMPT in conversation and "wait_agent" in tools:
        return ToolCall("wait_agent", {"timeout_ms": 60_000}, tools["wait_agent"])
    return f"The tool failed: {json.dumps(results[-1])[:500]}"


class Provider:
    """`seen` has the method, path, headers and body of each request."""

    def __init__(self):
        self.url = None
        self.seen = []

    async def handle(self, request):
        raw = await request.read()
        body = json.loads(raw) if raw else None
        self.seen.append(
            {"method": request.method, "path": request.path_qs, "headers": dict(request.headers), "body": body}
        )
        if request.headers.get("upgrade"):
            return web.Response(status=426)  # Codex then turns from its WebSocket to HTTP at once.
        tokens = len(raw) // _BYTES_PER_TOKEN
        if request.path.endswith(("/count_tokens", ":countTokens")):
            return web.json_response({"input_tokens": tokens, "totalTokens": tokens})
        if request.path.lower().endswith("generatecontent"):
            model, _, method = request.path.rpartition("/")[2].partition(":")
            write, streams = formats.gemini, method.startswith("stream")
        elif body and request.path.endswith(("/messages", "/responses")):
            model, streams = body["model"], bool(body.get("stream"))
            write = formats.messages if request.path.endswith("/messages") else formats.responses
        else:
            return web.json_response({"error": {"message": "No such path."}}, status=404)
        text = write(reply_to(body), model, tokens, streams=streams)
        return web.Response(text=text, content_type="text/event-stream" if streams else "application/json")


@asynccontextmanager
async def serving():
    provider = Provider()
    application = web.Application(client_max_size=2**26)
    application.router.add_route("*", "/{path:.*}", provider.handle)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield provider
    finally:
        await runner.cleanup()
