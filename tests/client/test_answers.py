"""Answers and updates are read from whatever A2A lets an agent send, and from what released gateways send."""

import json

import pytest
from aiohttp import test_utils, web

import swarmgate
from swarmgate.client.answers import UpdateReader, answer_in
from swarmgate.client.parts import REPLY_METADATA
from tests.support.agents import rpc_result, task_in, update_to


def artifact(artifact_id, *parts):
    return {"artifactId": artifact_id, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def piece(artifact_id, *parts, append=False):
    return {"artifactUpdate": {"taskId": "t", "artifact": artifact(artifact_id, *parts), "append": append}}


def saying(state, text):
    update = update_to(state)
    update["statusUpdate"]["status"]["message"] = {"parts": [{"text": text}]}
    return update


def done(*artifacts):
    return {"task": task_in("COMPLETED") | {"artifacts": list(artifacts)}}


@pytest.mark.parametrize(
    ("results", "text"),
    [
        ([{"message": {"parts": [{"text": "a"}]}}], "a"),
        ([done(artifact("1", "a"), artifact("2", "b"))], "a\nb"),
        ([piece("1", "a"), piece("1", "b", append=True), done(artifact("1", "abc"))], "abc"),
        ([piece("1", "a"), piece("1", "ab"), saying("COMPLETED", "Done")], "ab"),
        ([saying("WORKING", "Thinking"), saying("COMPLETED", "a")], "a"),
        ([piece("1", "a"), saying("INPUT_REQUIRED", "Which?")], "a\nWhich?"),
    ],
)
def test_the_pieces_of_text_add_up_to_the_answer(results, text):
    reader = UpdateReader("agent")
    pieces = [update.text for result in results for update in reader.read(result)]
    assert "".join(pieces) == reader.last_update().answer.text == text


def test_an_answer_without_text_shows_its_data_and_files_as_text():
    answer = answer_in(done(artifact("1", {"data": {"a": 1}})), "agent")
    assert json.loads(answer.text) == answer.data == {"a": 1}
    assert swarmgate.Answer("text", "agent", "completed", "t", {}).files == ()


def test_the_text_shows_all_that_an_agent_answered_unless_a_worker_said_what_its_text_is():
    mixed = artifact("1", "Found:", {"data": {"a": 1}})
    assert answer_in(done(mixed), "agent").text == 'Found:\n{"a":1}'
    assert answer_in(done(mixed | {"metadata": REPLY_METADATA}), "agent").text == "Found:"


def test_a_malformed_file_does_not_cost_the_rest_of_the_answer(caplog):
    answer = answer_in(done(artifact("1", "a", {"raw": "?"}, {"raw": "YQ=="})), "agent")
    assert answer.text.startswith("a\n")
    assert [file.content for file in answer.files] == [b"a"]
    assert "not base64" in caplog.text


async def connect_to_stream(stack, *replies):
    async def mesh(request):
        body = "".join(f": keep-alive\n\ndata: {json.dumps(reply)}\n\n" for reply in replies)
        return web.Response(text=body, content_type="text/event-stream", headers={"x-swarmgate-served-by": "agent"})

    app = web.Application()
    app.router.add_post("/mesh", mesh)
    server = await stack.enter_async_context(test_utils.TestServer(app))
    swarmgate.connect(str(server.make_url("")))


@pytest.mark.parametrize(
    ("prefix", "error_class"), [("Swarmgate: ", swarmgate.Unavailable), ("", swarmgate.AgentFailed)]
)
async def test_a_released_gateways_refusal_in_mid_stream_is_told_from_an_agents_error(stack, prefix, error_class):
    error = {"code": 503, "message": f"{prefix}Busy.", "data": {"reason": "unavailable", "retry_after_seconds": 2}}
    await connect_to_stream(stack, rpc_result({"task": task_in("WORKING")}), {"error": error})
    with pytest.raises(error_class, match=r"^Busy\.$") as raised:
        [update async for update in swarmgate.delegate_stream("Go")]
    assert getattr(raised.value, "retry_after_seconds", 2) == 2


async def test_an_event_past_the_framers_limit_arrives_whole(stack):
    await connect_to_stream(stack, rpc_result(done(artifact("1", "a" * 17_000_000))))
    assert len([update async for update in swarmgate.delegate_stream("Go")][-1].answer.text) == 17_000_000
