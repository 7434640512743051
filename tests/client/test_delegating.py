"""`delegate` and `delegate_stream` do the same through a gateway and under `embed`."""

import asyncio
import threading
from contextlib import aclosing

import pytest

import swarmgate
from swarmgate import File, Reply
from swarmgate.client import mesh_calls
from swarmgate.mesh import dispatcher
from tests.support.agents import DraftingAgent, RealAgent
from tests.support.running import until

BINARY = bytes(range(256))


def worker(function, **settings):
    return swarmgate.worker("Works", skill=function.__name__, name=function.__name__, **settings)(function)


async def streamed(*arguments, **keywords):
    return [update async for update in swarmgate.delegate_stream(*arguments, **keywords)][-1].answer


async def blocking(*arguments, **keywords):
    return await asyncio.to_thread(swarmgate.delegate_sync, *arguments, **keywords)


async def streamed_blocking(*arguments, **keywords):
    return (await asyncio.to_thread(list, swarmgate.delegate_stream_sync(*arguments, **keywords)))[-1].answer


@pytest.fixture(params=[swarmgate.delegate, blocking, streamed, streamed_blocking])
def ask(request):
    return request.param


class Waiter:
    """A worker that reports once, and then waits until it is cancelled."""

    def __init__(self):
        self.began = asyncio.Event()
        self.stopped = asyncio.Event()
        self.worker = worker(self.wait)

    async def wait(self, job):
        try:
            self.began.set()
            yield "first"
            await asyncio.Event().wait()
        finally:
            self.stopped.set()


async def test_files_and_data_go_and_come_back(gates, ask, tmp_path):
    def mirror(job):
        return Reply(f"{job.text} {job.context}", job.files, {"got": job.data})

    (tmp_path / "résumé 1.pdf").write_bytes(BINARY)
    link = File(url="https://files.example/a.png")
    async with worker(mirror):
        files = [str(tmp_path / "résumé 1.pdf"), link]
        answer = await ask("Look", files=files, data=[1, None], capability=" mirror ", context=["a,é"])
        only_data = await ask("", data=0, capability="mirror")
        only_file = await ask("", files=tmp_path / "résumé 1.pdf", capability="mirror")
    assert (answer.text, answer.agent, answer.state) == ("Look ('a,é',)", "mirror", "completed")
    assert answer.files == (File(BINARY, "résumé 1.pdf", "application/pdf"), link)
    assert answer.data == {"got": [1, None]}
    assert answer.task_id == answer.result["task"]["id"]
    assert only_data.data == {"got": 0}
    assert only_file.files[0].content == BINARY
    assert [(record.kind, record.outcome) for record in gates.records] == [("agent", "ok")] * 3


async def test_the_errors_are_the_same_every_way(open_gates, ask):
    def fail(job):
        raise KeyError("no such page")

    await open_gates(max_body_megabytes=0.5)
    async with worker(fail):
        with pytest.raises(swarmgate.AgentFailed, match=r"failed at fail: KeyError: 'no such page'"):
            await ask("Go", capability="fail")
        with pytest.raises(swarmgate.NoAgent, match=r"^No agent has the capability 'fly'"):
            await ask("Go", capability="fly")
        with pytest.raises(swarmgate.SwarmgateError, match=r"^There is no such task") as unknown:
            await ask("Go", task_id="unknown")
        with pytest.raises(swarmgate.SwarmgateError, match=r"^The capability or the context is malformed"):
            await ask("Go", capability="x" * 201)
        with pytest.raises(swarmgate.TooLarge, match=r"limit of 0.5 MB.* 12.00 MB.*File\(url=.*max_body_megabytes"):
            await ask("Go", files=[File(bytes(9_000_000))], capability="fail")
    assert type(unknown.value) is swarmgate.SwarmgateError


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"files": ["missing.txt"]}, "'missing.txt' cannot be read: No such file"),
        ({"files": "."}, "Is a directory"),
        ({"files": ["https://files.example/a.png"]}, r"File\(url="),
        ({"files": b"bytes"}, "not bytes"),
        ({"files": ["/dev/zero"]}, "1 MB"),
        ({"files": [File(bytes(999_999)), __file__]}, "With test_delegating.py, the files take more than 1 MB"),
        ({"data": {1, 2}}, "not JSON"),
        ({"intent": {"a": 1}}, "is a string, not dict"),
        ({"capability": "a\nb"}, "a skill's id or tag"),
    ],
)
async def test_a_mistake_in_the_arguments_is_named(arguments, message, monkeypatch):
    monkeypatch.setattr(mesh_calls, "FILES_BYTES_MAX", 1_000_000)
    swarmgate.embed({})
    with pytest.raises(swarmgate.SwarmgateError, match=message):
        await swarmgate.delegate(**{"intent": ""} | arguments)


async def test_updates_come_while_the_agent_works(gates):
    seen = asyncio.Queue()

    async def write(job):
        job.report_progress("Reading")
        for piece in ("One. ", "Two.", File(BINARY, "a.bin"), {"words": 2}):
            await seen.get()
            yield piece

    updates = []
    async with worker(write):
        async for update in swarmgate.delegate_stream("Go", capability="write"):
            updates.append(update)
            if update.progress or update.text or update.files:
                seen.put_nowait(None)
    news = [update.progress or update.text or update.files or update.data for update in updates]
    assert news == [None, "Reading", "One. ", "Two.", (File(BINARY, "a.bin"),), {"words": 2}, None]
    answer = updates[-1].answer
    assert (answer.text, answer.files, answer.data) == ("One. Two.", (File(BINARY, "a.bin"),), {"words": 2})
    assert {(update.task_id, update.agent) for update in updates} == {(answer.task_id, "write")}
    assert [update.answer for update in updates[:-1]] == [None] * 6


@pytest.mark.parametrize("leaving", ["cancel", "break", "close", "break in a thread"])
async def test_a_caller_that_leaves_stops_the_agents_task(gates, leaving):
    def in_a_thread():
        for _ in swarmgate.delegate_stream_sync("Go", capability="wait"):
            break

    waiter = Waiter()
    async with waiter.worker:
        if leaving == "cancel":
            waiting = asyncio.create_task(swarmgate.delegate("Go", capability="wait", cancel_on_leave=True))
            await waiter.began.wait()
            waiting.cancel()
        elif leaving == "break":
            async for _ in swarmgate.delegate_stream("Go", capability="wait"):
                break
        elif leaving == "close":
            async with aclosing(swarmgate.delegate_stream("Go", capability="wait")) as updates:
                await anext(updates)
        else:
            await asyncio.to_thread(in_a_thread)
        await until(lambda: gates.records and waiter.stopped.is_set())
    assert gates.records[0].outcome == "cancelled"


async def test_unless_it_asks_for_that_a_blocking_caller_that_leaves_lets_the_task_finish(gates):
    began = asyncio.Event()
    go_on = asyncio.Event()

    async def finish(job):
        began.set()
        await go_on.wait()
        return "Done"

    async with worker(finish):
        waiting = asyncio.create_task(swarmgate.delegate("Go", capability="finish"))
        await began.wait()
        waiting.cancel()
        await asyncio.sleep(0.1)
        go_on.set()
        await until(lambda: gates.records)
    assert gates.records[0].outcome == "ok"


async def test_a_task_that_is_cancelled_in_mid_stream_raises_the_refusal(gates):
    waiter = Waiter()
    async with waiter.worker:
        with swarmgate.task("job") as job, pytest.raises(swarmgate.Cancelled, match=r"^Task job was cancelled"):
            async for update in swarmgate.delegate_stream("Go", capability="wait"):
                if update.text:
                    await asyncio.to_thread(job.cancel)
        await until(waiter.stopped.is_set)


async def test_waiting_tasks_go_by_priority_and_one_that_is_given_up_never_runs(gates):
    order = []
    go_on = asyncio.Event()

    async def note(job):
        order.append(job.text)
        await go_on.wait()
        return ""

    def send(text, priority):
        return asyncio.create_task(swarmgate.task(priority=priority)(swarmgate.delegate)(text, capability="note"))

    async with worker(note):
        calls = [send("first", "standard")]
        await until(lambda: order)
        for text, priority in (("low", "trivial"), ("high", "critical"), ("given up", "critical")):
            calls.append(send(text, priority))
            await until(lambda: gates.waiting == len(calls) - 1)
        calls.pop().cancel()
        await until(lambda: gates.waiting == 2)
        with swarmgate.task(max_wait_seconds=0.01), pytest.raises(swarmgate.WaitedTooLong) as refused:
            await swarmgate.delegate("impatient", capability="note")
        go_on.set()
        await asyncio.gather(*calls)
    assert order == ["first", "high", "low"]
    assert refused.value.retry_after_seconds > 0


async def test_workers_with_one_slot_delegate_to_themselves_and_to_each_other(gates):
    threads = set()

    def plain(job):
        return swarmgate.delegate_sync("", data=job.data, capability="fork").text

    async def fork(job):
        threads.add(threading.current_thread())
        if not job.data:
            return "."
        halves = [await swarmgate.delegate("", data=job.data - 1, capability=skill) for skill in ("fork", "plain")]
        return "".join(answer.text for answer in halves)

    async with worker(plain), worker(fork):
        with swarmgate.task("job", priority="trivial", max_wait_seconds=20):
            assert (await swarmgate.delegate("", data=3, capability="fork")).text == "." * 8
    assert threads == {threading.current_thread()}
    assert {(str(record.priority), record.caller.task[:3]) for record in gates.records} == {("trivial", "job")}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_an_agent_in_the_config_answers_and_asks_for_more(open_gates, stack, ask, version):
    agent = await RealAgent("sdk", version=version).start(stack)
    await open_gates(agents=[{"url": agent.url}])
    question = await ask("ask", capability="echo")
    answer = await ask("more", task_id=question.task_id)
    assert question.state == "input-required"
    assert (answer.text, answer.agent, answer.task_id) == ("sdk: more", "sdk", question.task_id)


async def test_the_answer_to_a_follow_up_has_what_earlier_turns_gave(open_gates, stack, ask):
    agent = await DraftingAgent("sdk").start(stack)
    await open_gates(agents=[{"url": agent.url}])
    question = await ask("Begin", capability="echo")
    assert (await ask("Go on", task_id=question.task_id)).text == "a draft and more\nthe end"


async def test_a_disconnection_ends_the_wait_with_an_error_and_stops_the_task(gates, ask):
    waiter = Waiter()
    async with waiter.worker:
        settings = {"cancel_on_leave": True} if ask in (swarmgate.delegate, blocking) else {}
        waiting = asyncio.create_task(ask("Go", capability="wait", **settings))
        await waiter.began.wait()
        await asyncio.to_thread(swarmgate.disconnect)
        with pytest.raises(swarmgate.SwarmgateError):
            await waiting
        await until(waiter.stopped.is_set)


async def test_a_message_with_only_a_file_goes_to_the_worker_that_accepts_it(gates):
    def see(job):
        return "seen"

    def hear(job):
        return "heard"

    async with worker(see, accepts="image/*"), worker(hear, accepts="audio/*"):
        assert (await swarmgate.delegate("", files=File(BINARY, "a.png"))).text == "seen"


async def test_a_stream_that_waits_long_still_names_its_agent_and_its_refusal(gates, monkeypatch):
    monkeypatch.setattr(dispatcher, "ANNOUNCE_SECONDS", 0.01)
    go_on = asyncio.Event()
    hooks = []

    async def note(job):
        await go_on.wait()
        return job.text

    def on_park():
        hooks.append("parked")
        go_on.set()

    async with worker(note):
        first = asyncio.create_task(swarmgate.delegate("first", capability="note"))
        await until(lambda: not gates.node.mesh.registry.agents["note"].gate.is_idle)
        try:
            with swarmgate.task(max_wait_seconds=0.1), pytest.raises(swarmgate.WaitedTooLong):
                await streamed("impatient", capability="note")
            with swarmgate.task(on_park=on_park, on_resume=lambda _: hooks.append("resumed"), park_after_seconds=0.1):
                async for update in swarmgate.delegate_stream("patient", capability="note"):
                    assert (update.agent, hooks) == ("note", ["parked", "resumed"])
        finally:
            go_on.set()
        await first
