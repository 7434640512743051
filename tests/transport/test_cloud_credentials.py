"""In virtual time. A chain's thread is replaced by a timer, so that a fetch takes as long as a test says."""

import asyncio
from types import SimpleNamespace

import pytest

from swarmgate.transport import cloud_credentials
from swarmgate.transport.cloud_credentials import NoCredential, RenewedCredential
from tests.support.virtual import in_virtual_time, now


class Source:
    """It gives credentials that last 1,000 s, and that say when they were made."""

    def __init__(self):
        self.seconds_to_answer = 1.0
        self.is_failing = False
        self.asked_at = []

    def thread(self, target, args, **_):
        def start():
            self.asked_at.append(now())
            asyncio.get_running_loop().call_later(self.seconds_to_answer, target, *args)

        return SimpleNamespace(start=start)

    def chain(self):
        if self.is_failing:
            raise OSError("The role\nis gone.")
        return SimpleNamespace(life_seconds=1000, made_at=now())


@pytest.fixture
def source(monkeypatch):
    source = Source()
    monkeypatch.setattr(cloud_credentials, "threading", SimpleNamespace(Thread=source.thread))
    source.credential = RenewedCredential("aws", lambda: source.chain)
    return source


@in_virtual_time
async def test_under_steady_calls_only_the_first_waits_and_none_gets_an_old_credential(source):
    await source.credential.get()
    for _ in range(500):
        await asyncio.sleep(10)
        began_at = now()
        assert began_at - (await source.credential.get()).made_at <= 520
        assert now() == began_at
    assert len(source.asked_at) == 10


@in_virtual_time
async def test_a_failing_source_is_not_hurried_and_the_old_credential_serves_while_it_lasts(source):
    first = await source.credential.get()
    source.is_failing = True
    await asyncio.sleep(900)
    for _ in range(300):
        assert await source.credential.get() is first
        await asyncio.sleep(0.1)
    assert len(source.asked_at) <= 1 + 30 / (source.seconds_to_answer + cloud_credentials.RETRY_SECONDS) + 1
    await asyncio.sleep(100)
    with pytest.raises(NoCredential, match=r"OSError: The role is gone\."):
        await source.credential.get()
    source.is_failing = False
    await asyncio.sleep(cloud_credentials.RETRY_SECONDS)
    assert await source.credential.get() is not first and source.credential.error is None


@in_virtual_time
async def test_a_source_that_hangs_holds_calls_for_ten_seconds_in_all_and_is_asked_again_later(source):
    source.seconds_to_answer = 10_000
    began_at = now()
    for _ in range(3):
        with pytest.raises(NoCredential, match="not answered within 10 s"):
            await source.credential.get()
    assert now() - began_at == pytest.approx(10) and len(source.asked_at) == 1
    source.seconds_to_answer = 1
    await asyncio.sleep(cloud_credentials.FETCH_SECONDS_MAX)
    assert await source.credential.get()


@in_virtual_time
async def test_a_caller_that_leaves_does_not_cancel_the_fetch_for_the_others(source):
    leaving, staying = (asyncio.ensure_future(source.credential.get()) for _ in range(2))
    await asyncio.sleep(0.5)
    leaving.cancel()
    assert await staying and len(source.asked_at) == 1
