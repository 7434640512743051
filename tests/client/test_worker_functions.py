"""What a worker's function is given and may give back, through a gateway and with none."""

import asyncio
import contextvars
import dataclasses
import pickle
import re
import subprocess
import sys
import threading

import pytest
from a2a import types
from a2a.utils.errors import TaskNotFoundError

import swarmgate
from swarmgate import File, Reply
from swarmgate.client.workers import results as worker_results
from swarmgate.client.workers import service as worker_service
from tests.support.agents import mesh_client, message, send
from tests.support.outside import ROOT
from tests.support.running import until

PICTURE = File(bytes(range(256)), "a.png")


@pytest.fixture(autouse=True)
def _quick_draining(monkeypatch):
    monkeypatch.setattr(worker_service, "_LATE_ARRIVAL_SECONDS", 0)


def worker(function, **options):
    return swarmgate.worker("Works", skill="echo", **options)(function)


def ask(text="hi", **contents):
    return swarmgate.delegate(text, capability="echo", **contents)


def contents_of(answer):
    return Reply(files=answer.files, data=answer.data)


async def test_files_and_data_go_there_and_back(gates):
    link = File(url="http://127.0.0.1:1/b.pdf")
    async with worker(lambda job: Reply(job.text, job.files, job.data), accepts=["*/*"]):
        answer = await ask(files=[PICTURE, link], data={"n": 2**60})
    assert contents_of(answer) == Reply(files=[PICTURE, link], data={"n": 2**60})


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (PICTURE, Reply(files=[PICTURE])),
        ([PICTURE, PICTURE], Reply(files=[PICTURE, PICTURE])),
        ({"a": 1}, Reply(data={"a": 1})),
        ([], Reply(data=[])),
    ],
)
async def test_a_file_is_a_file_and_a_dict_or_list_is_data(gates, returned, expected):
    async with worker(lambda job: returned):
        assert contents_of(await ask()) == expected


async def test_anything_else_is_text(gates):
    values = iter([42, None, (1, 2), [{1}], "", "a\udc80"])
    async with worker(lambda job: next(values)):
        assert [(await ask()).text for _ in range(6)] == ["42", "None", "(1, 2)", "[{1}]", "", "a?"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda job: swarmgate.Reply(data={"a": {1}}), "The data is not JSON.*set"),
        (lambda job: "x" * 3001, "The result is larger than 3,000 bytes"),
        (lambda job: ("x" * 100 for _ in iter(int, 1)), "The result is larger than 3,000 bytes"),
        (lambda job: File(b"x" * 1000, "a.bin"), "The file 'a.bin' is larger than 1,000 bytes"),
        (lambda job: "," * 501, "more than 500 commas"),
        (lambda job: sys.exit(2), "SystemExit: 2"),
        (lambda job: next(iter(())), "StopIteration"),
    ],
)
async def test_a_job_that_cannot_be_answered_fails_with_the_cause(gates, monkeypatch, function, cause):
    monkeypatch.setattr(worker_results, "RESULT_BYTES_MAX", 3000)
    monkeypatch.setattr(worker_results, "CHUNK_BYTES_MAX", 1000)
    monkeypatch.setattr(worker_results, "RESULT_VALUES_MAX", 500)
    async with worker(function):
        with pytest.raises(swarmgate.AgentFailed, match=cause):
            await ask()


async def test_a_result_near_the_limits_passes_the_gateway_whole_or_streamed(start, stack):
    gateway = await start()
    swarmgate.connect(gateway.url)
    file = File(b"x" * 11_000_000)
    text = "y" * 15_200_000
    async with worker(lambda job: Reply(text, file)):
        answer = await ask()
        chunks = [each async for each in swarmgate.delegate_stream("hi", capability="echo")]
    assert answer.files == (file,)
    assert answer.text.count("y") == len(text)
    assert next(each.files for each in chunks if each.files) == (file,)


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_progress_and_pieces_reach_the_caller_in_order_while_the_job_runs(start, stack, kind):
    gateway = await start()
    swarmgate.connect(gateway.url)
    go_on = threading.Event()

    def plain(job):
        job.report_progress("reading")
        yield "one"
        go_on.wait(60)
        yield PICTURE
        return "two"

    async def asynchronous(job):
        await asyncio.to_thread(job.report_progress, "reading")
        yield "one"
        await asyncio.to_thread(go_on.wait, 60)
        yield PICTURE
        yield "two"

    async with worker(plain if kind == "plain" else asynchronous):
        stream = (await mesh_client(stack, gateway, streaming=True)).send_message(message("hi"))
        _, progress, first = [await anext(stream) for _ in range(3)]
        go_on.set()
        rest = [event async for event in stream]
    assert progress.status_update.status.message.parts[0].text == "reading"
    assert first.artifact_update.artifact.parts[0].text == "one"
    assert not first.artifact_update.append
    assert rest[0].artifact_update.artifact.parts[0].raw == PICTURE.content
    assert rest[1].artifact_update.artifact.parts[0].text == "two"
    assert rest[-2].artifact_update.last_chunk


async def test_a_job_runs_on_the_loop_that_serves_with_its_variables_but_outside_its_task(gates):
    setting = contextvars.ContextVar("setting")
    setting.set("mine")
    seen = []

    async def look(job):
        seen.extend([asyncio.get_running_loop(), setting.get(), swarmgate.task("inner").name.count("outer")])

    with swarmgate.task("outer"):
        async with worker(look):
            await ask()
    assert seen == [asyncio.get_running_loop(), "mine", 1]


async def test_more_plain_functions_run_at_once_than_a_pool_has_threads(gates):
    everyone = threading.Barrier(40, timeout=60)
    async with worker(lambda job: everyone.wait(), concurrency=40):
        answers = await asyncio.gather(*(ask() for _ in range(40)))
    assert sorted(int(answer.text) for answer in answers) == list(range(40))


async def test_a_plain_block_joins_drains_and_can_be_entered_again(gates):
    agents = gates.node.mesh.registry.agents
    shout = worker(lambda job: job.text.upper())

    def program():
        for _ in range(2):
            with shout:
                with pytest.raises(swarmgate.SwarmgateError, match="serving already"), shout:
                    pass
                assert swarmgate.delegate_sync("hi", capability="echo").text == "HI"
            assert not agents

    await asyncio.to_thread(program)


async def test_a_block_does_not_begin_if_the_worker_cannot_join(gates):
    with pytest.raises(swarmgate.SwarmgateError, match="concurrency"):
        await worker(str, concurrency=0).__aenter__()
    with pytest.raises(swarmgate.SwarmgateError, match="concurrency"):
        await asyncio.to_thread(worker(str, concurrency=0).__enter__)


async def test_the_end_of_a_block_waits_for_the_jobs_that_it_has(gates):
    started, go_on = asyncio.Event(), asyncio.Event()

    async def slow(job):
        started.set()
        await go_on.wait()
        return "done"

    async with worker(slow):
        answer = asyncio.create_task(ask())
        await started.wait()
        asyncio.get_running_loop().call_later(0.05, go_on.set)
    assert go_on.is_set()
    assert (await answer).text == "done"


async def test_a_second_cancellation_ends_the_jobs_that_are_left(gates):
    agents = gates.node.mesh.registry.agents
    started = asyncio.Event()

    async def endless(job):
        started.set()
        await asyncio.Event().wait()

    serving = asyncio.create_task(worker(endless, name="w", tags="one tag").serve())
    await until(lambda: agents)
    assert agents["w"].listing.profile.skills[0].tags == ["one tag"]
    answer = asyncio.create_task(ask())
    await started.wait()
    serving.cancel()
    await until(lambda: agents["w"].listing.draining)
    serving.cancel()
    with pytest.raises(swarmgate.AgentFailed, match="canceled"):
        await answer
    await until(serving.done)
    assert not agents


async def test_a_job_is_still_plain_data(gates):
    job = swarmgate.Job("hi", ())
    job.report_progress("Nobody listens, as in a unit test of the function.")
    async with worker(lambda given: dataclasses.asdict(pickle.loads(pickle.dumps(given)))):
        assert (await ask()).data == {"text": "hi", "context": [], "files": [], "data": None}


def test_accepts_names_what_is_no_media_type():
    with pytest.raises(ValueError, match=r"not '\.png'"):
        swarmgate.worker("Works", accepts=[".png"])


async def test_one_caller_cannot_list_or_read_what_another_gave_a_worker(start, stack):
    keys = [{"name": name, "key": f"sg-{name}-0123456789abcdef", "scopes": ["call", "register"]} for name in "ab"]
    gateway = await start(keys=keys)
    swarmgate.connect(gateway.url, key=keys[0]["key"])
    mine, theirs = [await mesh_client(stack, gateway, headers={"x-swarmgate-key": k["key"]}) for k in keys]
    async with worker(lambda job: job.text):
        task = await send(mine, "private")
        assert [each.id for each in (await mine.list_tasks(types.ListTasksRequest())).tasks] == [task.id]
        assert not (await theirs.list_tasks(types.ListTasksRequest())).tasks
        with pytest.raises(TaskNotFoundError):
            await theirs.get_task(types.GetTaskRequest(id=task.id))


PAGES = "".join((ROOT / "docs" / name).read_text() for name in ("workers.md", "delegating.md", "mesh.md"))
RECIPES = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize(("program", "output"), RECIPES, ids=lambda _: "")
def test_a_recipe_prints_what_its_page_says(program, output, tmp_path):
    (tmp_path / "sales.csv").write_text("city,cups\nOslo,120\nLima,35\nPune,400\n")
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.stdout == output, ran.stderr
