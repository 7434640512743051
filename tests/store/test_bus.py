import asyncio

import msgspec
import pytest

from swarmgate.store.bus import Bus
from swarmgate.store.pipeline import PREFIX, Pipeline
from tests.support.running import until
from tests.support.valkey import valkey

STREAM_KEY = f"{PREFIX}{{bus}}:stream"
KEPT_KEY = f"{PREFIX}{{bus}}:kept"
WELL_FORMED = {"node": "other", "subject": "news:odd", "value": "text", "keep": "0"}
FAR_FUTURE = 1e11


@pytest.fixture
async def pipeline(stack):
    pipeline = Pipeline(stack.enter_context(valkey()).url)
    stack.push_async_callback(pipeline.close)
    assert await pipeline.connect()
    return pipeline


def subscribed_bus(pipeline):
    bus = Bus(pipeline, "listener")
    received = []
    bus.subscribe("news", lambda name, value, seconds_left: received.append((name, value)))
    return bus, received


@pytest.mark.parametrize(
    "fields",
    [
        {"unknown": "field"},
        {"node": "other", "subject": "news:odd", "keep": "0"},
        WELL_FORMED | {"node": b"\xff"},
        WELL_FORMED | {"subject": b"news:\xff"},
        WELL_FORMED | {"keep": "for ever"},
    ],
)
async def test_a_malformed_message_in_the_stream_is_logged_and_later_ones_arrive(pipeline, caplog, fields):
    bus, received = subscribed_bus(pipeline)
    await pipeline.client.xadd(STREAM_KEY, fields)
    Bus(pipeline, "other").publish("news", "later", b"text", 0)
    listening = asyncio.create_task(bus.listen())
    try:
        await until(lambda: received or listening.done())
        assert received == [("later", b"text")]
    finally:
        listening.cancel()
        await asyncio.wait([listening])
    assert caplog.text.count("malformed message") == 1


@pytest.mark.parametrize(
    ("subject", "packed"),
    [
        (b"news:\xff", msgspec.msgpack.encode([FAR_FUTURE, "text"])),
        (b"news:odd", b"\xc1"),
        (b"news:odd", b""),
        (b"news:odd", msgspec.msgpack.encode(7)),
        (b"news:odd", msgspec.msgpack.encode(["soon", "text"])),
        (b"news:odd", msgspec.msgpack.encode([FAR_FUTURE])),
    ],
)
async def test_a_malformed_kept_message_is_logged_and_the_others_are_caught_up_on(pipeline, caplog, subject, packed):
    bus, received = subscribed_bus(pipeline)
    await pipeline.client.hset(KEPT_KEY, subject, packed)
    Bus(pipeline, "other").publish("news", "kept", b"text", 60)
    await bus.catch_up()
    assert received == [("kept", b"text")]
    assert pipeline.healthy
    assert caplog.text.count("malformed message") == 1


async def test_a_listener_that_raises_is_logged_and_the_next_one_gets_the_message(pipeline, caplog):
    bus = Bus(pipeline, "listener")
    received = []
    bus.subscribe("news", lambda name, value, seconds_left: 1 / 0)
    bus.subscribe("news", lambda name, value, seconds_left: received.append(name))
    Bus(pipeline, "other").publish("news", "kept", b"text", 60)
    await bus.catch_up()
    assert received == ["kept"]
    assert "ZeroDivisionError" in caplog.text
