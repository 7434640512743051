"""How a worker's block, its drain and its jobs end."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest

import swarmgate
from tests.client.test_delegating import Waiter, worker
from tests.support.running import until


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_a_block_that_is_left_by_an_exception_cancels_its_jobs(gates, kind):
    began, stopped = threading.Event(), threading.Event()

    async def hang(job):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async def ask():
        await until(lambda: gates.node.mesh.registry.agents)
        await swarmgate.delegate("x", capability="hang")

    def plain_block():
        with worker(hang):
            began.wait(60)
            raise KeyError

    async def async_block():
        async with worker(hang):
            await until(began.is_set)
            raise KeyError

    answer = asyncio.create_task(ask())
    with pytest.raises(KeyError):
        await (async_block() if kind == "async" else asyncio.to_thread(plain_block))
    assert stopped.is_set()
    with pytest.raises(swarmgate.AgentFailed, match=r"canceled at hang\.$"):
        await answer


async def test_the_end_of_a_block_closes_the_streams_that_it_left_open(gates):
    def plain_block():
        with Waiter().worker:
            updates = swarmgate.delegate_stream_sync("x", capability="wait")
            next(updates)
        with pytest.raises(swarmgate.Cancelled, match="inside the block"):
            next(updates)

    await asyncio.to_thread(plain_block)
    async with Waiter().worker:
        updates = swarmgate.delegate_stream("x", capability="wait")
        await anext(updates)
    with pytest.raises(swarmgate.Cancelled, match="inside the block"):
        await anext(updates)


async def test_a_stream_that_another_task_reads_is_drained(gates):
    has_read, go_on = asyncio.Event(), asyncio.Event()

    async def slow(job):
        await go_on.wait()
        return "done"

    async def read():
        async for update in swarmgate.delegate_stream("x", capability="slow"):
            has_read.set()
            await go_on.wait()
            answer = update.answer
        return answer.text

    async with worker(slow):
        reading = asyncio.create_task(read())
        await has_read.wait()
        asyncio.get_running_loop().call_later(0.05, go_on.set)
    assert await reading == "done"


PROGRAM = """
import asyncio, signal, threading, time, swarmgate
signal.signal(signal.SIGINT, signal.default_int_handler)
swarmgate.embed({})
began = threading.Event()

@swarmgate.worker("Hangs")
def hang(job):
    began.set()
    time.sleep(600)

def begin():
    asking = threading.Thread(target=lambda: swarmgate.delegate_sync("x", capability="hang"), daemon=True)
    asking.start()
    began.wait()

async def main():
    async with hang:
        await asyncio.to_thread(begin)
"""


@pytest.mark.parametrize("ending", ["with hang: begin()", "asyncio.run(main())", "with hang: begin(); 1 / 0"])
def test_a_long_wait_says_so_and_one_ctrl_c_ends_the_program(ending):
    with subprocess.Popen([sys.executable, "-c", PROGRAM + ending], stderr=subprocess.PIPE, text=True) as program:
        try:
            assert "1 job(s)" in next(line for line in program.stderr if "Press Ctrl-C" in line)
            program.send_signal(signal.SIGINT)
            program.communicate(timeout=30)
        finally:
            program.kill()


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_the_tasks_that_a_job_has_delegated_are_cancelled_with_it(gates, kind):
    async def asynchronous(job):
        return await swarmgate.delegate("x", capability="wait")

    def plain(job):
        return swarmgate.delegate_sync("x", capability="wait")

    inner = Waiter()
    function = plain if kind == "plain" else asynchronous
    async with inner.worker, worker(function):
        answer = asyncio.create_task(swarmgate.delegate("x", capability=function.__name__, cancel_on_leave=True))
        await inner.began.wait()
        answer.cancel()
        await until(inner.stopped.is_set)


@pytest.mark.parametrize("error", [KeyboardInterrupt, asyncio.CancelledError, TimeoutError])
async def test_whatever_a_job_raises_fails_it_alone_and_comes_before_its_pieces(gates, error):
    def plain(job):
        yield "begun"
        raise error

    async def asynchronous(job):
        raise error

    async with worker(plain), worker(asynchronous):
        with pytest.raises(swarmgate.AgentFailed, match=f"failed at plain: {error.__name__}\n.*: begun$"):
            await swarmgate.delegate("x", capability="plain")
        with pytest.raises(swarmgate.AgentFailed, match=f"failed at asynchronous: {error.__name__}$"):
            await swarmgate.delegate("x", capability="asynchronous")
