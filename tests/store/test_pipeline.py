import asyncio

import pytest

from swarmgate.store.pipeline import FAILED, Pipeline
from tests.support.running import until
from tests.support.valkey import valkey

COUNT = ("INCR", "counter")


@pytest.fixture
async def pipeline(stack):
    pipeline = Pipeline(stack.enter_context(valkey()).url)
    stack.push_async_callback(pipeline.close)
    assert await pipeline.connect()
    return pipeline


def fail(*arguments, **options):
    raise KeyError("planted")


def logged_errors(caplog):
    return [type(entry.exc_info[1]) for entry in caplog.records if entry.exc_info]


async def test_a_callback_that_raises_is_logged_and_every_other_gets_its_reply(pipeline, caplog):
    replies = []

    def send_another_and_fail(reply):
        pipeline.send(COUNT, replies.append)
        fail()

    for on_reply in (replies.append, send_another_and_fail, replies.append):
        pipeline.send(COUNT, on_reply)
    await until(lambda: len(replies) == 3)
    assert replies == [1, 3, 4]
    assert logged_errors(caplog) == [KeyError]
    assert pipeline.outages == 0


async def test_a_batch_is_sent_though_the_hook_before_it_raises(pipeline, caplog):
    pipeline.before_batch = fail
    async with asyncio.timeout(20):
        assert await pipeline.ask(COUNT) == 1
        assert await pipeline.ask(COUNT) == 2
    assert set(logged_errors(caplog)) == {KeyError}


@pytest.mark.parametrize("method", ["execute_command", "execute"])
async def test_an_unexpected_error_from_the_client_is_an_outage_that_ends(pipeline, caplog, monkeypatch, method):
    replies = []
    with monkeypatch.context() as patch:
        patch.setattr(type(pipeline.client.pipeline()), method, fail)
        pipeline.send(COUNT, replies.append)
        pipeline.send(COUNT, replies.append)
        await until(lambda: len(replies) == 2)
    assert replies == [FAILED, FAILED]
    assert logged_errors(caplog) == [KeyError]
    assert pipeline.outages == 1
    assert await pipeline.connect()
    assert await pipeline.ask(COUNT) == 1


async def test_a_callback_that_raises_on_a_failed_batch_does_not_keep_the_failure_from_the_others(pipeline, caplog):
    replies = []
    pipeline.send(("NO-SUCH-COMMAND",), fail)
    pipeline.send(COUNT, replies.append)
    await until(lambda: replies)
    assert replies == [FAILED]
    assert logged_errors(caplog) == [KeyError]


async def test_a_reply_that_nobody_waits_for_any_more_is_no_error(pipeline, caplog):
    abandoned = asyncio.create_task(pipeline.ask(COUNT))
    await asyncio.sleep(0)
    abandoned.cancel()
    assert await pipeline.ask(COUNT) == 2
    assert logged_errors(caplog) == []
