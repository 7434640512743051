import asyncio

from swarmgate.background import RESTART_SECONDS, keep_running
from swarmgate.sim.kit import virtual_time


def test_work_that_raises_is_logged_and_started_again_until_it_returns(caplog):
    started_at = []

    async def work():
        started_at.append(virtual_time.now())
        if len(started_at) < 3:
            raise KeyError(f"failure {len(started_at)}")

    async def main():
        await keep_running("Reading cards", work)

    virtual_time.run(main())
    assert started_at == [0, RESTART_SECONDS, 2 * RESTART_SECONDS]
    assert [entry.exc_info[1].args[0] for entry in caplog.records] == ["failure 1", "failure 2"]
    assert all(entry.getMessage().startswith("Reading cards failed") for entry in caplog.records)


def test_work_that_is_cancelled_is_not_started_again_and_logs_nothing(caplog):
    started_at = []

    async def work():
        started_at.append(virtual_time.now())
        await asyncio.Event().wait()

    async def main():
        task = keep_running("Listening", work)
        await asyncio.sleep(5)
        task.cancel()
        await asyncio.sleep(10 * RESTART_SECONDS)
        assert task.cancelled()

    virtual_time.run(main())
    assert started_at == [0]
    assert caplog.records == []


def test_work_can_be_cancelled_while_it_waits_to_start_again():
    started_at = []

    async def work():
        started_at.append(virtual_time.now())
        raise TimeoutError

    async def main():
        task = keep_running("Beating", work)
        await asyncio.sleep(1.5 * RESTART_SECONDS)
        task.cancel()
        await asyncio.sleep(10 * RESTART_SECONDS)
        assert task.cancelled()

    virtual_time.run(main())
    assert started_at == [0, RESTART_SECONDS]
