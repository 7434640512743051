"""A worker's own port, as the official A2A client and plain HTTP see it."""

import asyncio
import socket
import threading
import time
from types import SimpleNamespace

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils import errors

import swarmgate
from swarmgate.client.workers import jobs as worker_jobs
from swarmgate.client.workers import runs as worker_runs
from swarmgate.client.workers import server as worker_server
from swarmgate.client.workers import service as worker_service
from tests.support.agents import message, send
from tests.support.running import until

State = types.TaskState


@pytest.fixture
async def serve(start, stack, monkeypatch):
    """Serves a function, and gives clients that block, poll and stream."""
    monkeypatch.setattr(worker_service, "_LATE_ARRIVAL_SECONDS", 0)
    monkeypatch.setattr(worker_service, "POLL_GRACE_SECONDS", 0)
    gateway = await start()
    swarmgate.connect(gateway.url)
    http = await stack.enter_async_context(httpx.AsyncClient(timeout=60))

    async def serve(function, **options):
        await stack.enter_async_context(swarmgate.worker("Works", name="w", **options)(function))
        url = gateway.node.mesh.registry.agents["w"].listing.url

        def client(**settings):
            return create_client(url.rstrip("/"), ClientConfig(httpx_client=http, **settings))

        return SimpleNamespace(
            url=url,
            http=http,
            blocking=await client(streaming=False),
            polling=await client(streaming=False, polling=True),
            streaming=await client(streaming=True),
        )

    return serve


async def echo(job):
    return job.text


def get(client, task, **options):
    return client.get_task(types.GetTaskRequest(id=task.id, **options))


def cancel(client, task):
    return client.cancel_task(types.CancelTaskRequest(id=task.id))


def subscribe(client, task):
    return client.subscribe(types.SubscribeToTaskRequest(id=task.id))


def texts_in(events):
    return [part.text for event in events for part in event.artifact_update.artifact.parts]


async def test_a_task_has_a_time_and_as_much_history_as_is_asked_for(serve):
    served = await serve(echo)
    before = int(time.time())
    task = await send(served.blocking, "hi", context_id="mine")
    assert before <= task.status.timestamp.seconds <= time.time()
    assert [(each.parts[0].text, each.task_id, each.context_id) for each in task.history] == [("hi", task.id, "mine")]
    assert len((await get(served.blocking, task, history_length=5)).history) == 1
    assert not (await get(served.blocking, task, history_length=0)).history
    request = message("hi")
    request.configuration.history_length = 0
    for client in (served.blocking, served.streaming):
        events = [event async for event in client.send_message(request)]
        assert events[0].task.id
        assert not events[0].task.history
    assert not (await send(served.blocking, "x" * (worker_runs.HISTORY_BYTES_MAX + 1))).history


async def test_tasks_are_listed_by_context_and_state_in_pages(serve):
    served = await serve(lambda job: 1 / len(job.text.strip("!")))
    done = {(await send(served.blocking, "a", context_id="c")).id for _ in range(3)}
    failed = await send(served.blocking, "!")

    def listed(**options):
        return served.blocking.list_tasks(types.ListTasksRequest(**options))

    first = await listed(context_id="c", page_size=2)
    second = await listed(context_id="c", page_size=2, page_token=first.next_page_token, include_artifacts=True)
    assert {task.id for task in [*first.tasks, *second.tasks]} == done
    assert first.total_size == 3
    assert not second.next_page_token
    assert not first.tasks[0].artifacts
    assert second.tasks[0].artifacts[0].parts[0].text == "1.0"
    assert [task.id for task in (await listed(status=State.TASK_STATE_FAILED)).tasks] == [failed.id]


async def test_a_finished_or_unknown_task_takes_no_cancel_subscriber_or_message(serve):
    served = await serve(echo)
    finished = await send(served.blocking, "hi")
    with pytest.raises(errors.TaskNotCancelableError):
        await cancel(served.blocking, finished)
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(subscribe(served.streaming, finished))
    with pytest.raises(errors.UnsupportedOperationError):
        await send(served.blocking, "more", task_id=finished.id)
    with pytest.raises(errors.InvalidParamsError):
        await send(served.blocking, "more", task_id=finished.id, context_id="another")
    assert (await get(served.blocking, finished)).status.state == State.TASK_STATE_COMPLETED

    unknown = types.Task(id="unknown")
    for request in (get(served.blocking, unknown), cancel(served.blocking, unknown)):
        with pytest.raises(errors.TaskNotFoundError):
            await request
    with pytest.raises(errors.TaskNotFoundError):
        await anext(subscribe(served.streaming, unknown))
    with pytest.raises(errors.TaskNotFoundError):
        await send(served.streaming, "more", task_id="unknown")


async def test_subscribers_get_the_same_events_and_one_that_leaves_stops_nobody(serve):
    go_on = asyncio.Event()

    async def write(job):
        yield "one "
        await go_on.wait()
        job.report_progress("half")
        yield "two "
        yield "three"

    served = await serve(write)
    task = await send(served.polling, "hi")
    streams = [subscribe(served.streaming, task) for _ in range(3)]
    for stream in streams:
        assert (await anext(stream)).task.artifacts[0].parts[0].text == "one "
    await streams.pop().aclose()
    go_on.set()
    first, second = [[event async for event in stream] for stream in streams]
    assert first == second
    assert first[0].status_update.status.message.parts[0].text == "half"
    assert texts_in(first) == ["two ", "three", ""]
    assert [event.artifact_update.append for event in first[1:4]] == [True, True, True]
    assert [event.artifact_update.last_chunk for event in first[1:4]] == [False, False, True]
    assert first[4].status_update.status.state == State.TASK_STATE_COMPLETED
    assert [part.text for part in (await get(served.blocking, task)).artifacts[0].parts] == ["one two three"]


@pytest.mark.parametrize("kind", ["function", "generator"])
async def test_a_job_in_a_thread_is_cancelled_at_once_and_stops_at_its_next_word(serve, kind):
    started, go_on, endings = threading.Event(), threading.Event(), []

    def function(job):
        started.set()
        go_on.wait(60)
        try:
            job.report_progress("still here")
        except swarmgate.Cancelled as error:
            endings.append(error)
            raise

    def generator(job):
        started.set()
        go_on.wait(60)
        try:
            yield "late"
        except GeneratorExit as error:
            endings.append(error)
            raise

    served = await serve(function if kind == "function" else generator)
    stream = served.streaming.send_message(message("hi"))
    task = (await anext(stream)).task
    await until(started.is_set)
    assert (await cancel(served.blocking, task)).status.state == State.TASK_STATE_CANCELED
    assert [event.status_update.status.state async for event in stream] == [State.TASK_STATE_CANCELED]
    go_on.set()
    await until(lambda: endings)
    task = await get(served.blocking, task)
    assert task.status.state == State.TASK_STATE_CANCELED
    assert not task.artifacts


async def test_the_threads_of_cancelled_jobs_are_bounded(serve, monkeypatch):
    monkeypatch.setattr(worker_jobs, "SPARE_THREADS", 0)
    started, go_on = threading.Event(), threading.Event()
    served = await serve(lambda job: started.set() or go_on.wait(60))
    task = await send(served.polling, "hi")
    await until(started.is_set)
    await cancel(served.blocking, task)
    refused = await send(served.blocking, "hi")
    go_on.set()
    assert "still running in this worker's threads" in refused.status.message.parts[0].text

    async def works_again():
        return (await send(served.blocking, "hi")).status.state == State.TASK_STATE_COMPLETED

    await until(works_again)


@pytest.mark.parametrize(("limit", "value"), [("RUNS_KEPT", 2), ("RUNS_KEPT_BYTES", 50_000)])
async def test_the_oldest_finished_tasks_make_room_and_a_running_one_never_does(serve, monkeypatch, limit, value):
    monkeypatch.setattr(worker_runs, limit, value)

    async def work(job):
        return await asyncio.Event().wait() if job.text == "slow" else "x" * 20_000

    served = await serve(work)
    running = await send(served.polling, "slow")
    finished = [await send(served.blocking, "hi") for _ in range(4)]
    listed = await served.blocking.list_tasks(types.ListTasksRequest())
    await cancel(served.blocking, running)
    assert {task.id for task in listed.tasks} == {running.id, finished[2].id, finished[3].id}


async def test_a_part_that_is_not_accepted_is_refused_before_the_function_runs(serve):
    jobs = []
    served = await serve(jobs.append, accepts="Image/*, application/pdf")

    async def send_with(part):
        request = message("look")
        request.message.parts.append(part)
        return [event async for event in served.blocking.send_message(request)]

    data = types.Part()
    data.data.number_value = 1
    for part in (types.Part(raw=b"x", media_type="audio/wav"), types.Part(raw=b"x"), data):
        with pytest.raises(errors.ContentTypeNotSupportedError, match=r"accepts text and image/\*, application/pdf"):
            await send_with(part)
    assert not jobs
    await send_with(types.Part(raw=b"x", media_type="IMAGE/png; q=1"))
    await send_with(types.Part(url="http://127.0.0.1:1/a.pdf"))
    await send_with(types.Part(raw=b"y", filename="a.png", media_type="application/octet-stream"))
    assert [job.files[0].content for job in jobs] == [b"x", None, b"y"]


async def test_the_card_has_what_a_skill_requires_and_can_be_cached(serve):
    served = await serve(echo, accepts=["image/*"])
    url = served.url + ".well-known/agent-card.json"
    response = await served.http.get(url)
    skill = response.json()["skills"][0]
    assert all(skill[member] for member in ("id", "name", "description", "tags"))
    assert skill["inputModes"] == ["text/plain", "image/*"]
    assert "max-age" in response.headers["cache-control"]
    assert (await served.http.get(url, headers={"if-none-match": response.headers["etag"]})).status_code == 304


async def test_a_wrong_request_gets_the_error_that_names_it(serve, monkeypatch):
    monkeypatch.setattr(worker_server, "BODY_BYTES_MAX", 1000)
    served = await serve(echo)

    async def reason_for(method, params, version="1.0"):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        reply = await served.http.post(served.url, json=body, headers={"a2a-version": version})
        return reply.json()["error"]["data"][0]["reason"]

    assert await reason_for("GetTask", {"id": "x"}) == "TASK_NOT_FOUND"
    assert await reason_for("GetTask", {"id": "x"}, "9.9") == "VERSION_NOT_SUPPORTED"
    assert await reason_for("GetTask", {}) == "INVALID_PARAMS"
    assert await reason_for("Nothing", {}) == "METHOD_NOT_FOUND"
    assert await reason_for("GetExtendedAgentCard", {}) == "UNSUPPORTED_OPERATION"
    assert await reason_for("SendMessage", {"message": {"parts": [{"raw": "!"}]}}) == "INVALID_PARAMS"
    assert await reason_for("SendMessage", {"message": {"parts": [{"file": {"bytes": "eA=="}}]}}) == "INVALID_PARAMS"
    assert await reason_for("SendMessage", {"message": {"parts": [{"text": "x" * 1000}]}}) == "INVALID_REQUEST"
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await served.blocking.create_task_push_notification_config(types.TaskPushNotificationConfig(task_id="x"))
    assert (await served.http.post(served.url, content=b"{")).json()["error"]["code"] == -32700
    assert (await served.http.post(served.url, headers={"origin": "http://localhost"})).status_code == 403
    response = await served.http.get(served.url)
    assert response.status_code == 405
    assert response.headers["allow"] == "POST"


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    ("host", "machine_name", "registered"),
    [
        ("0.0.0.0", "127.0.0.3", "127.0.0.3"),
        ("0.0.0.0", "127.0.0.2", "127.0.0.1"),
        ("", "127.0.0.2", "127.0.0.1"),
        ("::", "127.0.0.2", "127.0.0.1"),
        ("::1", "", "[::1]"),
        ("[::1]", "", "[::1]"),
    ],
)
async def test_any_host_gives_a_url_that_the_gateway_reaches(start, monkeypatch, host, machine_name, registered):
    if ":" in host and not has_ipv6():
        pytest.skip("This machine has no IPv6.")
    monkeypatch.setattr(socket, "gethostname", lambda: machine_name)
    gateway = await start(mesh={"allow": ["127.0.0.1/32", "127.0.0.3/32", "::1/128"]})
    swarmgate.connect(gateway.url)
    serving = gateway.later(swarmgate.worker("Works", name="w")(echo).serve(host=host))
    agents = gateway.node.mesh.registry.agents
    await until(lambda: agents or serving.done())
    assert agents["w"].listing.url.startswith(f"http://{registered}:")
    assert (await swarmgate.delegate("hi", capability="echo")).text == "hi"
    serving.cancel()
    await until(serving.done)
