"""What the `delegate` tool gives to an agent, and what an MCP host gets back."""

import base64
import json

import pytest
from mcp import Client

from swarmgate.mesh.tasks import blocking_answer
from tests.support.agents import DraftingAgent, RealAgent, rpc_result, task_in, update_to
from tests.support.provider import hang, replying, sse, streaming

TASK = {"intent": "hi", "capability": "echo"}
BYTES = b"\x89\xff\xfe\xfb"
LETTERS = base64.b64encode(BYTES).decode()
MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])


def completed(*parts):
    return replying(rpc_result({"task": task_in("COMPLETED") | {"artifacts": [{"artifactId": "1", "parts": parts}]}}))


def saying(state, text):
    update = update_to(state)
    update["statusUpdate"]["status"]["message"] = {"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}]}
    return update


def chunk(artifact_id, part, append=False):
    artifact = {"artifactId": artifact_id, "parts": [part]}
    return {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "append": append}}


def events(*results):
    return [sse(rpc_result(result)) for result in results]


async def delegate(gateway, mode="auto", progress=None, **arguments):
    async def note(count, total, message):
        progress.append((count, message))

    async with Client(f"{gateway.url}/mesh/mcp", mode=mode) as host:
        return await host.call_tool("delegate", TASK | arguments, progress_callback=None if progress is None else note)


@MODES
async def test_each_kind_of_file_comes_as_the_content_that_fits_it(scripted_mesh, provider, mode):
    provider.usually = completed(
        {"text": "Here."},
        {"raw": LETTERS, "mediaType": "image/png", "filename": "chart.png"},
        {"raw": base64.urlsafe_b64encode(BYTES).decode().rstrip("="), "mediaType": "Audio/WAV; rate=8000"},
        {"raw": LETTERS, "mediaType": "application/pdf", "filename": "../a b.pdf"},
        {"raw": base64.b64encode("a,é".encode()).decode(), "mediaType": "text/csv"},
        {"raw": LETTERS, "mediaType": "text/plain"},
        {"url": "https://files.example/big.zip", "filename": "big.zip"},
    )
    result = await delegate(scripted_mesh, mode)
    text, image, audio, pdf, table, not_utf8, link = result.content
    assert text.text == result.structured_content["text"]
    assert (image.type, image.data, image.mime_type) == ("image", LETTERS, "image/png")
    assert (audio.type, audio.data, audio.mime_type) == ("audio", LETTERS, "audio/wav")
    assert (pdf.resource.blob, pdf.resource.mime_type) == (LETTERS, "application/pdf")
    assert pdf.resource.uri.endswith("/files/3/..%2Fa%20b.pdf")
    assert table.resource.text == "a,é"
    assert not_utf8.resource.blob == LETTERS
    assert (link.type, link.uri, link.name) == ("resource_link", "https://files.example/big.zip", "big.zip")
    files = result.structured_content["files"]
    assert files[0] == {"name": "chart.png", "media_type": "image/png"}
    assert files[-1] == {"name": "big.zip", "url": "https://files.example/big.zip"}


async def test_a_malformed_file_does_not_cost_the_rest_of_the_answer(scripted_mesh, provider):
    provider.usually = completed({"text": "Here."}, {"raw": "é!", "filename": "x"}, {"url": "no link", "mediaType": 5})
    answer, note = (await delegate(scripted_mesh)).content
    assert answer.text == "Here.\nx\n\nno link"
    assert "not base64" in note.text


async def test_the_oldest_version_gets_a_link_only_as_text(scripted_mesh, provider):
    provider.usually = completed({"url": "https://files.example/a"})
    call = {"id": 1, "method": "tools/call", "params": {"name": "delegate", "arguments": TASK}}
    got = await scripted_mesh.post("/mesh/mcp", call)
    assert got.json["result"]["content"] == [{"type": "text", "text": "https://files.example/a"}]


@pytest.mark.parametrize(("values", "expected"), [([{"a": 1}], {"a": 1}), ([{"a": 1}, [2]], [{"a": 1}, [2]])])
async def test_data_goes_to_the_agent_and_comes_back(scripted_mesh, provider, values, expected):
    provider.usually = completed(*({"data": value} for value in values))
    result = (await delegate(scripted_mesh, data={"rows": [1, 2]})).structured_content
    text, data = provider.seen[0].json["params"]["message"]["parts"]
    assert (text, data["data"]) == ({"text": "hi"}, {"rows": [1, 2]})
    assert result["data"] == expected
    assert set(result) == {"agent", "state", "task_id", "text", "data"}


@MODES
async def test_status_messages_come_as_progress_and_chunks_as_one_answer(scripted_mesh, provider, mode):
    updates = events(
        {"task": task_in("SUBMITTED")},
        saying("WORKING", "reading"),
        chunk("1", {"text": "a draft"}),
        chunk("1", {"text": "Hel"}),
        chunk("2", {"data": {"a": 1}}),
        saying("WORKING", "writing"),
        chunk("1", {"text": "lo"}, append=True),
        saying("COMPLETED", "done"),
    )
    provider.usually = streaming(*updates)
    progress = []
    result = (await delegate(scripted_mesh, mode, progress)).structured_content
    assert progress == [(1, "reading"), (2, "writing")]
    assert (result["state"], result["text"], result["data"]) == ("completed", 'Hello\n{"a":1}', {"a": 1})


async def test_progress_arrives_while_the_task_runs_with_the_calls_id(scripted_mesh, provider):
    provider.usually = streaming(*events({"task": task_in("WORKING")}, saying("WORKING", "reading")), then=hang)
    params = {"name": "delegate", "arguments": TASK, "_meta": {"progressToken": 0}}
    call = {"id": 1, "method": "tools/call", "params": params}
    url = f"{scripted_mesh.url}/mesh/mcp"
    async with scripted_mesh.session.post(url, json=call, headers={"accept": "text/event-stream"}) as response:
        first = await response.content.readuntil(b"\n\n")
        assert response.headers["x-swarmgate-call"]
    assert json.loads(first.partition(b"data:")[2])["params"] == {
        "progressToken": 0,
        "progress": 1,
        "message": "reading",
    }


async def test_a_task_that_waits_for_a_sign_in_is_answered_though_its_stream_stays_open(scripted_mesh, provider):
    provider.usually = streaming(*events({"task": task_in("WORKING")}, saying("AUTH_REQUIRED", "Sign in.")), then=hang)
    result = (await delegate(scripted_mesh, progress=[])).structured_content
    assert (result["state"], result["text"]) == ("auth-required", "Sign in.")


async def test_a_streamed_answer_is_bounded(scripted_mesh, provider, monkeypatch):
    monkeypatch.setattr(blocking_answer, "REPLY_BYTES_MAX", 1000)
    chunks = [chunk("1", {"text": "x" * 400}, append=True)] * 3
    provider.usually = streaming(*events({"task": task_in("WORKING")}, *chunks), then=hang)
    result = await delegate(scripted_mesh, progress=[])
    assert result.is_error
    assert "larger than the limit" in result.content[0].text


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_asking_for_progress_changes_no_answer_of_a_real_agent(mesh, version):
    gateway = await mesh(RealAgent("a", version=version))
    assert (await delegate(gateway, progress=[], intent="fail")).is_error
    asking = (await delegate(gateway, progress=[], intent="ask")).structured_content
    assert asking["state"] == "input-required"
    done = (await delegate(gateway, progress=[], intent="more", task_id=asking["task_id"])).structured_content
    assert done == {"agent": "a", "state": "completed", "task_id": asking["task_id"], "text": "a: more"}


@pytest.mark.parametrize("progress", [None, []])
async def test_the_answer_to_a_follow_up_has_what_earlier_turns_gave(mesh, progress):
    gateway = await mesh(DraftingAgent("a"))
    question = await delegate(gateway, progress=progress)
    answer = await delegate(gateway, progress=progress, task_id=question.structured_content["task_id"])
    assert answer.content[0].text == "a draft and more\nthe end"
