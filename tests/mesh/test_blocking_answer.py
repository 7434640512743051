"""A blocking caller gets the answer that it would have had without the mesh, however its agent was asked."""

import asyncio
import json
import re

import pytest
from a2a import types
from a2a.helpers import proto_helpers as helpers
from a2a.server.tasks import TaskUpdater
from a2a.utils.errors import InvalidParamsError
from aiohttp import web

from swarmgate.dialects import a2a
from swarmgate.mesh.tasks import blocking_answer
from tests.mesh.plain_agent import PlainCaller, state_of, text_of
from tests.support.agents import RealAgent, mesh_client, message, register, rpc_result, task_in, update_to
from tests.support.provider import open_stream, replying, sse, streaming
from tests.support.running import Caller, ours

DONE = task_in("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": [{"text": "done"}]}]}


class Talkative(RealAgent):
    async def execute(self, context, queue):
        text, part = context.get_user_input(), helpers.new_text_part
        if text == "message":
            return await queue.enqueue_event(helpers.new_text_message("hello"))
        task = helpers.new_task_from_user_message(context.message)
        await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        for step in ("one", "two"):
            await updater.update_status(
                "TASK_STATE_WORKING", updater.new_agent_message([part(step)]), metadata={step: 1}
            )
        await updater.add_artifact([part("draft")], "a", name="first")
        await updater.add_artifact([part("x")], "b", metadata={"early": 1})
        await updater.add_artifact([part("y")], "b", metadata={"late": 1}, append=True, last_chunk=True)
        await updater.add_artifact([part("final")], "a")
        if text == "raise":
            raise InvalidParamsError(f"Task {task.id} is no good.")
        ending = {"ask": updater.requires_input, "sign in": updater.requires_auth, "fail": updater.failed}
        return await ending.get(text, updater.complete)(updater.new_agent_message([part("last")]))


def without_chance(reply):
    """Each id becomes the number of its first appearance, and times go."""
    numbers = {}
    text = re.sub(r'"timestamp": "[^"]*"', '"timestamp": 0', json.dumps(reply, sort_keys=True))
    ids = r"[0-9a-f]{8}-[0-9a-f-]{27}|sgc?-[0-9a-f]+"
    return json.loads(re.sub(ids, lambda found: str(numbers.setdefault(found[0], len(numbers))), text))


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_the_answer_is_that_of_a_direct_call(mesh, stack, version):
    agent = Talkative("a", version=version)
    gateway, direct = await mesh(agent), Caller(stack, agent.url)
    headers = {"a2a-version": version, **ours(capability="echo")}
    cases = [(text, {}) for text in ("hi", "ask", "sign in", "fail", "raise", "message")]
    for text, configuration in [*cases, ("hi", {"historyLength": 1}), ("hi", {"historyLength": 0})]:
        params = {"message": a2a.new_message(text), "configuration": configuration}
        method = a2a.SEND
        if version == "0.3":
            method, params = a2a.OLD_METHODS[method], a2a.translate_params(version, method, params)
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        expected = without_chance((await direct.request("POST", "/", headers, json=body)).json)
        got = await gateway.request("POST", "/mesh", headers, json=body)
        assert got["served-by"] == "a"
        if "error" in expected:
            assert without_chance(got.json)["error"]["message"] == expected["error"]["message"]
        else:
            assert without_chance(got.json) == expected, text


@pytest.fixture
def with_card(start, provider):
    """A caller of the fake provider as an agent, which serves a card and answers each method as it is told."""

    async def with_card(*, streams, **by_method):
        card = a2a.card("a", "An agent.", "1", provider.url, [{"id": "echo"}], ("1.0",))
        card["capabilities"]["streaming"] = streams
        methods = []

        async def behave(request, seen):
            if request.method == "GET":
                return web.json_response(card)
            methods.append(seen.json["method"])
            return await by_method[methods[-1]](request, seen)

        provider.usually = behave
        gateway = await start()
        await register(gateway, "a", url=provider.url)
        return PlainCaller(gateway), methods

    return with_card


async def not_found(request, seen):
    return web.Response(status=404)


async def test_an_agent_whose_card_says_no_streaming_gets_one_plain_send(with_card):
    caller, methods = await with_card(streams=False, SendMessage=replying(rpc_result({"task": DONE})))
    assert text_of(await caller.send("hi")) == "done"
    assert methods == ["SendMessage"]


async def test_an_agent_that_answers_any_request_with_a_finished_task_gets_one(with_card):
    caller, methods = await with_card(streams=True, SendStreamingMessage=replying(rpc_result({"task": DONE})))
    assert text_of(await caller.send("hi")) == "done"
    assert methods == ["SendStreamingMessage"]


@pytest.mark.parametrize("refusal", [not_found, replying({"error": {"code": -32601, "message": "No such method"}})])
async def test_an_agent_that_only_claims_to_stream_is_sent_the_task_plainly(with_card, refusal):
    plainly = replying(rpc_result({"task": DONE}))
    caller, methods = await with_card(streams=True, SendStreamingMessage=refusal, SendMessage=plainly)
    assert text_of(await caller.send("hi")) == "done"
    assert methods == ["SendStreamingMessage", "SendMessage"]


@pytest.mark.parametrize(("get", "has_answer"), [(replying(rpc_result(DONE)), True), (not_found, False)])
async def test_what_a_stream_leaves_out_is_fetched_if_the_agent_keeps_it(with_card, get, has_answer):
    events = streaming(sse(rpc_result({"task": task_in("WORKING")})), sse(rpc_result(update_to("COMPLETED"))))
    caller, _ = await with_card(streams=True, SendStreamingMessage=events, GetTask=get)
    task = await caller.send("hi")
    assert state_of(task) == "COMPLETED"
    assert ("artifacts" in task) == has_answer


async def test_a_stream_with_no_event_is_an_error(with_card):
    caller, methods = await with_card(streams=True, SendStreamingMessage=streaming(b": nothing\n\n"))
    assert (await caller.try_send("hi"))["error"]["code"] == a2a.BAD_AGENT_REPLY
    assert methods == ["SendStreamingMessage"]


async def test_an_answer_cannot_grow_without_limit(with_card, monkeypatch):
    monkeypatch.setattr(blocking_answer, "REPLY_BYTES_MAX", 1000)
    chunk = {"taskId": "t", "append": True, "artifact": {"artifactId": "a", "parts": [{"text": "x" * 100}]}}
    events = streaming(*[sse(rpc_result({"artifactUpdate": chunk}))] * 20)
    caller, _ = await with_card(streams=True, SendStreamingMessage=events, GetTask=not_found)
    assert "not sent again" in (await caller.try_send("hi"))["error"]["message"]


def error(code):
    return replying({"error": {"code": code, "message": "No."}})


def status(code):
    async def behave(request, seen):
        return web.Response(status=code)

    return behave


def in_turn(*behaviours):
    """The last is repeated."""
    left = list(behaviours)
    return lambda request, seen: (left.pop(0) if len(left) > 1 else left[0])(request, seen)


PLAINLY = replying(rpc_result({"task": DONE}))
WORKING = sse(rpc_result({"task": task_in("WORKING")}))


@pytest.mark.parametrize("refusal", [error(-32601), error(-32600), status(415)])
async def test_a_stream_that_is_turned_away_is_tried_once_and_costs_no_task(with_card, refusal):
    caller, methods = await with_card(streams=True, SendStreamingMessage=refusal, SendMessage=PLAINLY)
    assert [text_of(await caller.send("hi")) for _ in range(2)] == ["done"] * 2
    assert methods == [a2a.STREAM, a2a.SEND, a2a.SEND]


@pytest.mark.parametrize(
    "failure", [error(-32603), error(-32004), error(-32602), status(500), streaming(b": nothing\n\n")]
)
async def test_a_stream_that_may_have_begun_work_costs_one_task_even_of_a_burst(with_card, provider, failure):
    caller, methods = await with_card(streams=True, SendStreamingMessage=failure, SendMessage=PLAINLY)
    await register(caller.gateway, "a", url=provider.url, concurrency=4)
    replies = await asyncio.gather(*(caller.try_send("hi") for _ in range(4)))
    assert sum("error" in reply for reply in replies) == 1
    assert sorted(methods) == [a2a.SEND] * 3 + [a2a.STREAM]


async def test_a_stream_is_tried_again_after_a_new_registration_but_not_after_a_renewal(with_card, provider):
    caller, methods = await with_card(streams=True, SendStreamingMessage=error(-32601), SendMessage=PLAINLY)
    for _ in range(2):
        await caller.send("hi")
        await register(caller.gateway, "a", url=provider.url)
    assert methods.count(a2a.STREAM) == 1
    await caller.gateway.request("DELETE", "/api/agents/a")
    await register(caller.gateway, "a", url=provider.url)
    await caller.send("hi")
    assert methods.count(a2a.STREAM) == 2


@pytest.mark.parametrize("code", [-32602, -32603])
async def test_the_error_of_an_agent_whose_streams_work_is_passed_on_and_changes_nothing(with_card, code):
    events = streaming(sse(rpc_result({"task": DONE})))
    caller, methods = await with_card(streams=True, SendStreamingMessage=in_turn(events, error(code), events))
    await caller.send("hi")
    assert (await caller.try_send("hi"))["error"]["code"] == code
    await caller.send("hi")
    assert methods == [a2a.STREAM] * 3


async def breaks(request, seen):
    await (response := await open_stream(request)).write(WORKING)
    await asyncio.sleep(0.1)
    request.transport.abort()
    return response


@pytest.mark.parametrize("stream", [streaming(WORKING), breaks])
async def test_a_task_whose_stream_ends_early_is_polled_to_its_end(with_card, stream):
    get = in_turn(*[replying(rpc_result(task_in("WORKING")))] * 3, replying(rpc_result(DONE)))
    caller, methods = await with_card(streams=True, SendStreamingMessage=stream, GetTask=get, SendMessage=PLAINLY)
    assert [text_of(await caller.send("hi")) for _ in range(2)] == ["done"] * 2
    assert [method for method in methods if method != a2a.GET] == [a2a.STREAM, a2a.SEND]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({}, "error"),
        ({"task": {"id": "t"}}, "error"),
        ({"message": {"parts": []}}, "error"),
        ({"task": task_in("CANCELED")}, "error"),
        ({"message": a2a.new_message("hello", "ROLE_AGENT")}, "ok"),
    ],
)
async def test_a_result_that_answers_nothing_counts_against_its_agent(with_card, streams, result, outcome):
    reply = replying(rpc_result(result))
    caller, _ = await with_card(streams=streams, SendMessage=reply, SendStreamingMessage=reply, GetTask=not_found)
    assert "result" in await caller.try_send("hi")
    assert (await caller.gateway.record()).outcome == outcome


async def test_a_message_that_is_too_large_to_be_repeated_in_an_event_is_answered(mesh, stack):
    client = await mesh_client(stack, await mesh(RealAgent("a")))
    request = message("hi")
    request.message.parts.append(types.Part(raw=b"x" * 13_000_000, media_type="text/plain"))
    (reply,) = [reply async for reply in client.send_message(request)]
    assert reply.task.status.state == types.TaskState.TASK_STATE_COMPLETED
