"""What the cases share. Each fills a gateway up to a limit, if it has to, and returns the call that goes past it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from swarmgate.dialects import a2a, jsonrpc

CHAT = "/openai/v1/chat/completions"
MEGABYTE = b"x" * 10**6
CASES = {}


@dataclass
class Case:
    prepare: Callable
    expected: int | str  # The status, or words of the reply.
    answer: str  # What the table shows if it was as expected.
    mostly_waits: bool  # It takes a minute or more and little CPU, so it runs beside the others.
    settings: dict  # For `Capped.started`.


def case(name, expected, answer="", mostly_waits=False, **settings):
    answer = answer or (str(expected) if isinstance(expected, int) else "An A2A error")
    return lambda prepare: CASES.setdefault(name, Case(prepare, expected, answer, mostly_waits, settings))


def task(**members):
    return jsonrpc.request(a2a.SEND, {"message": a2a.new_message("hi") | members})


def nested(levels):
    return b"[" * levels + b"]" * levels


async def fill(count, call, at_once=50):
    async def caller():
        for number in numbers:
            await call(number)

    numbers = iter(range(count))
    await asyncio.gather(*(caller() for _ in range(at_once)))


async def gigabyte():
    for _ in range(1000):
        yield MEGABYTE


def flood(content_type, opening=b"", pause_seconds=0, status=200):
    async def reply(request, seen):
        response = web.StreamResponse(status=status, headers={"content-type": content_type})
        await response.prepare(request)
        await response.write(opening)
        await asyncio.sleep(pause_seconds)
        async for chunk in gigabyte():
            await response.write(chunk)
        return response

    return reply
