"""Connections that are silent, slow or too many."""

import asyncio
from contextlib import suppress

import psutil

from benchmarks.limits.cases import CHAT, MEGABYTE, case, fill
from tests.support.provider import replying
from tests.support.running import Got, until

UNFINISHED = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
NO_BODY_YET = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n".encode()
LARGE_HEADERS = UNFINISHED + b"".join(b"x-%d: %b\r\n" % (number, b"x" * 30_000) for number in range(100))
CLOSED = 0  # The status of a connection that was closed with no reply.
PASSES = "A critical call gets its 200"


async def last_reply(reader):
    """What comes before the gateway closes the connection."""
    data = b""
    with suppress(ConnectionError):
        async with asyncio.timeout(120):
            while chunk := await reader.read(4096):
                data += chunk
    return Got(int(data.split()[1]) if data else CLOSED, {}, data)


async def drip(writer):
    for _ in range(120):
        if writer.is_closing():
            return
        writer.write(b"x")
        await asyncio.sleep(1)


@case("A connection that sends nothing", CLOSED, "It is closed", mostly_waits=True)
async def _(gateway):
    reader, _ = await gateway.connect()
    return last_reply(reader)


@case("Headers that come at a byte a second", 408, mostly_waits=True)
async def _(gateway):
    reader, writer = await gateway.connect(UNFINISHED)
    gateway.later(drip(writer))
    return last_reply(reader)


@case("Headers that come at a byte a second, on a connection that was kept alive", 408, mostly_waits=True)
async def _(gateway):
    reader, writer = await gateway.connect(UNFINISHED.replace(b"GET", b"HEAD") + b"\r\n")
    await reader.readuntil(b"\r\n\r\n")
    await asyncio.sleep(70)
    writer.write(UNFINISHED)
    gateway.later(drip(writer))
    return last_reply(reader)


@case("Unfinished headers of 3 MB, on each of 300 connections", 200, "Most are closed, and a call gets its 200")
async def _(gateway):
    async def send(_):
        reader, writer = await gateway.connect(LARGE_HEADERS)
        endings.append(gateway.later(last_reply(reader)))
        with suppress(ConnectionError):
            await writer.drain()

    endings = []
    await fill(300, send)
    await until(lambda: sum(ending.done() for ending in endings) >= 280, 30)
    return gateway.chat()


def crowd_sending(sent):
    async def prepare(gateway):
        await fill(4000, lambda _: gateway.connect(sent))
        return gateway.chat(priority="critical")

    return prepare


case("4,000 silent connections, with room for 528", 200, PASSES, descriptors=1024)(crowd_sending(b""))
case("4,000 connections with unfinished headers, with room for 528", 200, PASSES, descriptors=1024)(
    crowd_sending(UNFINISHED)
)
case("4,000 connections with no body yet, with room for 528", 200, PASSES, descriptors=1024)(crowd_sending(NO_BODY_YET))
case("4,000 connections that follow pressure, with room for 528", 200, PASSES, descriptors=1024)(
    crowd_sending(UNFINISHED.replace(b"/healthz", b"/api/pressure/events") + b"\r\n")
)


@case("15,000 idle connections", 200, PASSES)
async def _(gateway):
    await fill(15_000, lambda _: gateway.connect(UNFINISHED + b"\r\n"))
    await until(lambda: psutil.Process(gateway.process.pid).num_fds() < 10_100, 60)
    return gateway.chat(priority="critical")


@case("Whole headers of 3 MB, on each of 300 connections", 431)
async def _(gateway):
    async def send(_):
        reader, _ = await gateway.connect(LARGE_HEADERS + b"\r\n")
        return await last_reply(reader)

    await fill(299, send, at_once=1)
    return send(299)


@case("1,000 idle connections, each after a reply of 1 MB", 200, mostly_waits=True)
async def _(gateway):
    request = NO_BODY_YET + b'{"model":"m","messages":[]}'.ljust(1000)
    gateway.peer.usually = replying({"id": MEGABYTE.decode()})
    for _ in range(1000):
        reader, _ = await gateway.connect(request)
        await reader.readexactly(len(MEGABYTE))
        await asyncio.sleep(0.03)  # A reply is kept for up to 7 s, so the pace sets the peak.
    return gateway.chat()
