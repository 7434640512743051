"""Callers that are slow, silent or too many. The sweep is told the time, so no test waits for a limit."""

import asyncio
import socket
import sys
import time

import pytest

from swarmgate.dialects import a2a, jsonrpc
from swarmgate.server import gateway as gateway_module
from swarmgate.server.http import acceptor
from swarmgate.server.http.connection import HANDLING, IDLE, time_of_opening
from swarmgate.transport.descriptors import DescriptorBudget
from tests.support.running import Caller, until

LIMIT = acceptor.HEADERS_SECONDS_MAX
SMALL = DescriptorBudget(96)
UNFINISHED = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = UNFINISHED + b"\r\n"
NO_BODY_YET = b"POST /openai/v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n"


class RawCaller:
    """A caller's socket, with the gateway's side of it."""

    @classmethod
    async def connected(cls, stack, gateway):
        caller, known = cls(), set(connections_of(gateway))
        caller.reader, caller.writer = await asyncio.open_connection("127.0.0.1", gateway.gateway.port)
        stack.callback(caller.writer.close)
        await until(lambda: connections_of(gateway) - known)
        (caller.other_end,) = connections_of(gateway) - known
        return caller

    async def send_part(self, data):
        held = self.other_end.held_bytes
        self.writer.write(data)
        await until(lambda: self.other_end.held_bytes == held + len(data))

    async def health(self, request=HEALTH):
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        await self.reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
        return int(head.split()[1])

    async def last_words(self):
        return await asyncio.wait_for(self.reader.read(), 20)


def connections_of(gateway):
    return gateway.gateway._acceptor._open


def sweep(gateway, at):
    gateway.gateway._acceptor.sweep(at)


@pytest.fixture
def few_descriptors(monkeypatch):
    monkeypatch.setattr(gateway_module, "budget_of_this_process", lambda: SMALL)


async def test_the_sweep_closes_a_connection_that_sends_nothing(start, stack, monkeypatch):
    for name in ("HEADERS_SECONDS_MAX", "IDLE_SECONDS_MIN", "SWEEP_SECONDS"):
        monkeypatch.setattr(acceptor, name, 0.05)
    gateway = await start()
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.gateway.port)
    stack.callback(writer.close)
    assert await asyncio.wait_for(reader.read(), 20) == b""


@pytest.mark.parametrize("earlier_requests", [0, 2])
async def test_dripping_headers_wins_no_time(start, stack, earlier_requests):
    gateway = await start()
    caller = await RawCaller.connected(stack, gateway)
    for _ in range(earlier_requests):
        assert await caller.health() == 200
    await caller.send_part(UNFINISHED)
    begun_by = time.monotonic()
    sweep(gateway, begun_by + LIMIT / 2)
    for byte in b"x-slow: 1":
        await caller.send_part(bytes([byte]))
    sweep(gateway, begun_by + LIMIT + 0.001)
    reply = await caller.last_words()
    assert reply.startswith(b"HTTP/1.1 408 ")
    assert b"The headers did not arrive within 60 s." in reply


async def test_a_later_requests_time_begins_with_its_first_byte(start, stack):
    gateway = await start()
    caller = await RawCaller.connected(stack, gateway)
    assert await caller.health(HEALTH + b"\r\n") == 200
    sweep(gateway, time.monotonic() + 50 * LIMIT)
    await asyncio.sleep(0.01)
    not_begun_at = time.monotonic()
    await caller.send_part(HEALTH[:-1])
    sweep(gateway, not_begun_at + LIMIT - 0.001)
    assert await caller.health(HEALTH[-1:]) == 200
    assert (caller.other_end.stage, caller.other_end.held_bytes) == (IDLE, 0)


async def test_the_rest_of_a_body_that_was_not_needed_begins_no_request(start, stack):
    gateway = await start()
    caller = await RawCaller.connected(stack, gateway)
    assert await caller.health(UNFINISHED + b"Content-Length: 4\r\n\r\n") == 200
    caller.writer.write(b"late")
    await until(lambda: caller.other_end._body.is_eof())
    sweep(gateway, time.monotonic() + 2 * LIMIT)
    assert await caller.health() == 200


async def test_no_sweep_cuts_a_call_that_waits_runs_or_streams(start, provider, monkeypatch):
    monkeypatch.setattr(acceptor, "CONNECTIONS_WITHOUT_REQUEST_MAX", 0)
    models = {"m": {"limits": {"concurrency": 1}}}
    gateway = await start(providers={"openai": {"base_url": provider.url, "models": models}})
    provider.hold()
    calls = [gateway.later(gateway.chat({"user": "x" * 10**6})) for _ in range(2)]
    await until(lambda: (provider.open, gateway.waiting) == (1, 1))
    async with gateway.session.get(gateway.url + "/api/pressure/events") as stream:
        sweep(gateway, time.monotonic() + 1000 * LIMIT)
        assert not any(each.transport.is_closing() for each in connections_of(gateway))
        assert await stream.content.readline() == b"event: pressure\n"
    provider.release()
    assert [(await call).status for call in calls] == [200, 200]


async def test_the_longest_idle_go_when_too_many_have_no_request(start, stack, monkeypatch):
    gateway = await start()
    callers = [await RawCaller.connected(stack, gateway) for _ in range(5)]
    for caller in callers:
        await caller.health()
    monkeypatch.setattr(acceptor, "CONNECTIONS_WITHOUT_REQUEST_MAX", 2)
    sweep(gateway, time.monotonic() + acceptor.IDLE_SECONDS_MIN + 1)
    assert [await caller.last_words() for caller in callers[:3]] == [b""] * 3
    assert [await caller.health() for caller in callers[3:]] == [200, 200]


@pytest.mark.parametrize("opening", [b"", b"\r\n\r\n"])
async def test_the_largest_unfinished_headers_go_when_all_take_too_much(start, stack, monkeypatch, opening):
    monkeypatch.setattr(acceptor, "HELD_BYTES_MAX", 20_000)
    gateway = await start()
    ordinary, large = [await RawCaller.connected(stack, gateway) for _ in range(2)]
    await ordinary.send_part(UNFINISHED)
    assert (await gateway.chat({"user": "x" * 10**6})).status == 200  # A body is not counted.
    large.writer.write(opening + UNFINISHED + b"x-large: " + b"x" * 20_000)
    assert (await large.last_words()).startswith(b"HTTP/1.1 431 ")
    assert await ordinary.health(b"\r\n") == 200
    assert gateway.gateway._acceptor._held_bytes == 0


@pytest.mark.parametrize("before", [b"", HEALTH], ids=["alone", "behind another request"])
@pytest.mark.parametrize(("count", "status"), [(4, 200), (5, 431)])
async def test_a_requests_headers_are_bounded_together(start, stack, before, count, status):
    caller = await RawCaller.connected(stack, await start())
    headers = b"".join(b"x-%d: %b\r\n" % (number, b"x" * 30_000) for number in range(count))
    caller.writer.write(before + UNFINISHED + headers + b"\r\n")
    if before:
        assert await caller.health(b"") == 200
    assert await caller.health(b"") == status


async def test_headers_that_began_behind_another_request_count_whole_when_they_end_later(start, stack):
    caller = await RawCaller.connected(stack, await start())
    headers = [b"x-%d: %b\r\n" % (number, b"x" * 30_000) for number in range(5)]
    assert await caller.health(HEALTH + UNFINISHED + headers[0]) == 200
    assert await caller.health(b"".join(headers[1:]) + b"\r\n") == 431


async def test_an_idle_connection_lets_go_of_its_last_reply(start, stack):
    gateway = await start()
    caller = await RawCaller.connected(stack, gateway)
    await caller.health()
    reply = caller.other_end.last_reply
    assert reply.body
    sweep(gateway, time.monotonic() + acceptor.IDLE_SECONDS_MIN + 1)
    assert reply.body is None
    assert await caller.health() == 200


async def test_requests_that_are_piled_behind_a_stream_count_as_unfinished(start, stack, monkeypatch):
    monkeypatch.setattr(acceptor, "HELD_BYTES_MAX", 20_000)
    gateway = await start()
    caller = await RawCaller.connected(stack, gateway)
    caller.writer.write(HEALTH.replace(b"/healthz", b"/api/pressure/events"))
    await until(lambda: caller.other_end.stage is HANDLING)
    caller.writer.write(HEALTH * 10 + UNFINISHED + b"x-large: " + b"x" * 20_000)
    await until(lambda: not connections_of(gateway))


@pytest.mark.parametrize("sent", [b"", UNFINISHED, NO_BODY_YET], ids=["nothing", "some headers", "no body"])
async def test_slow_callers_make_way_for_a_critical_call(few_descriptors, start, stack, provider, monkeypatch, sent):
    monkeypatch.setattr(acceptor, "IDLE_SECONDS_MIN", 600)
    gateway = await start()
    provider.hold()
    running = gateway.later(gateway.chat())
    await until(lambda: provider.open == 1)
    for _ in range(3 * SMALL.callers):
        _, writer = await asyncio.open_connection("127.0.0.1", gateway.gateway.port)
        stack.callback(writer.close)
        writer.write(sent)
    await until(lambda: len(connections_of(gateway)) == SMALL.callers)
    critical = gateway.later(Caller(stack, gateway.url).chat(priority="critical"))
    monkeypatch.setattr(acceptor, "FIRST_REQUEST_SECONDS_MIN", 0.5)
    await until(lambda: provider.open == 2)
    provider.release()
    assert [(await call).status for call in (running, critical)] == [200, 200]


async def test_a_body_that_keeps_coming_is_not_slow(start, stack):
    gateway = await start()
    caller = await RawCaller.connected(stack, gateway)
    caller.writer.write(NO_BODY_YET + b" " * 500_000)
    await until(lambda: caller.other_end.stage is HANDLING and caller.other_end._body.total_bytes == 500_000)
    assert not caller.other_end.waits_for_caller(caller.other_end.since + 49)
    assert caller.other_end.waits_for_caller(caller.other_end.since + 51)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a connection's age")
def test_time_in_the_backlog_counts():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        before = time.monotonic()
        with socket.create_connection(listener.getsockname()) as caller:
            time.sleep(0.2)
            caller.sendall(b"G")
            accepted, _ = listener.accept()
            with accepted:
                assert before - 0.05 < time_of_opening(accepted) < time.monotonic() - 0.15


async def test_subscribers_leave_room_for_a_critical_call(few_descriptors, start, stack):
    gateway = await start()
    statuses = []
    for _ in range(SMALL.callers + 5):
        stream = await stack.enter_async_context(gateway.session.get(gateway.url + "/api/pressure/events"))
        statuses.append(stream.status)
    assert set(statuses) == {200, 429}
    subscription = await gateway.post("/mesh", jsonrpc.request(a2a.SUBSCRIBE, {"id": "a-task"}))
    assert subscription.json["error"]["code"] == 429
    assert (await gateway.chat(priority="critical")).status == 200
