"""`connect` wraps the HTTP clients, and `disconnect` undoes that."""

import asyncio
import functools
import inspect
import subprocess
import sys

import aiohttp
import httpx
import httpx2
import pytest

import swarmgate
from tests.transport.raw_server import RawServer, reply

METHODS = [
    (httpx.HTTPTransport, "handle_request"),
    (httpx.AsyncHTTPTransport, "handle_async_request"),
    (httpx2.HTTPTransport, "handle_request"),
    (httpx2.AsyncHTTPTransport, "handle_async_request"),
    (aiohttp.ClientRequest, "send"),
    (aiohttp.ClientResponse, "start"),
]
CLIENT_COUNT = 5


def installed_methods():
    return [vars(owner)[name] for owner, name in METHODS]


@pytest.fixture
async def gateway(stack):
    return await stack.enter_async_context(RawServer())


async def keys_sent_by_every_client(server):
    server.requests.clear()
    for package in (httpx, httpx2):
        await asyncio.to_thread(package.get, server.url)
        async with package.AsyncClient() as client:
            await client.get(server.url)
    async with aiohttp.ClientSession() as session:
        await session.get(server.url)
    return [dict(request.headers).get("x-swarmgate-key") for request in server.requests]


async def test_disconnect_puts_the_original_methods_back_every_time(gateway):
    originals = installed_methods()
    for key in ("first", "second"):
        swarmgate.connect(gateway.url, key="replaced at once")
        swarmgate.connect(gateway.url, key=key)
        for wrapper, original in zip(installed_methods(), originals, strict=True):
            assert wrapper.__wrapped__ is original
            assert inspect.iscoroutinefunction(wrapper) == inspect.iscoroutinefunction(original)
        assert await keys_sent_by_every_client(gateway) == [key] * CLIENT_COUNT
        swarmgate.disconnect()
        assert installed_methods() == originals
        assert await keys_sent_by_every_client(gateway) == [None] * CLIENT_COUNT
    swarmgate.connect(gateway.url)
    swarmgate.embed({})
    assert installed_methods() == originals


async def test_another_librarys_wrapper_stays_and_ours_beneath_it_does_nothing(gateway, monkeypatch):
    calls = []

    def wrap(method):
        @functools.wraps(method)
        def their_wrapper(*arguments, **keywords):
            calls.append(method.__name__)
            return method(*arguments, **keywords)

        return their_wrapper

    for owner, name in METHODS:
        monkeypatch.setattr(owner, name, vars(owner)[name])  # This restores the originals after the test.
    swarmgate.connect(gateway.url, key="first")
    for owner, name in METHODS:
        setattr(owner, name, wrap(vars(owner)[name]))
    theirs = installed_methods()
    swarmgate.disconnect()
    assert installed_methods() == theirs
    assert await keys_sent_by_every_client(gateway) == [None] * CLIENT_COUNT
    assert len(calls) == len(METHODS)

    swarmgate.connect(gateway.url, key="second")
    assert await keys_sent_by_every_client(gateway) == ["second"] * CLIENT_COUNT
    for (owner, name), their_wrapper in zip(METHODS, theirs, strict=True):
        setattr(owner, name, their_wrapper)
    # Only the first wrapper is left, and it must not wake up for a later connection.
    assert await keys_sent_by_every_client(gateway) == [None] * CLIENT_COUNT


async def test_a_forked_child_is_wrapped_once_and_its_disconnect_leaves_the_parent_alone(gateway):
    program = """
import os, sys, httpx, swarmgate
original = httpx.HTTPTransport.handle_request
swarmgate.connect(sys.argv[1], key="k")
if os.fork() == 0:
    assert httpx.HTTPTransport.handle_request.__wrapped__ is original
    httpx.get(sys.argv[1])
    swarmgate.disconnect()
    assert httpx.HTTPTransport.handle_request is original
    httpx.get(sys.argv[1])
    os._exit(0)
assert os.wait()[1] == 0
httpx.get(sys.argv[1])
"""
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, gateway.url], check=True, timeout=60)
    assert [dict(request.headers).get("x-swarmgate-key") for request in gateway.requests] == ["k", None, "k"]


async def test_a_version_that_lacks_a_method_is_left_alone_with_a_warning(gateway, monkeypatch, caplog):
    with monkeypatch.context() as other_version:
        other_version.delattr(aiohttp.ClientRequest, "send")
        swarmgate.connect(gateway.url, key="k")
        assert not hasattr(aiohttp.ClientRequest, "send")
    assert "aiohttp has no ClientRequest.send" in caplog.text
    assert await keys_sent_by_every_client(gateway) == ["k", "k", "k", "k", None]


async def test_an_open_aiohttp_session_keeps_its_middleware_and_a_redirect_carries_nothing_away(gateway, stack):
    elsewhere = await stack.enter_async_context(RawServer())
    gateway.script.append(reply(f"HTTP/1.1 307 -\r\nlocation: {elsewhere.url}\r\ncontent-length: 0\r\n\r\n".encode()))

    async def middleware(request, send):
        request.headers["x-own"] = "yes"
        return await send(request)

    async with aiohttp.ClientSession(gateway.url, middlewares=[middleware]) as session:
        swarmgate.connect(gateway.url, key="k")
        with swarmgate.task("job"):
            await session.get("/relative")
    at_gateway = dict(gateway.requests[0].headers)
    assert at_gateway["x-swarmgate-task"] == "job"
    assert at_gateway["x-own"] == "yes"
    assert [name for name, _ in elsewhere.requests[0].headers if "swarmgate" in name] == []


async def test_the_advice_in_a_reply_to_aiohttp_reaches_the_task(gateway):
    gateway.script.append(reply(b"HTTP/1.1 204 -\r\nx-swarmgate-pressure: 1\r\nx-swarmgate-advice: prune\r\n\r\n"))
    swarmgate.connect(gateway.url)
    advised = []
    async with aiohttp.ClientSession() as session, swarmgate.task(on_advice=advised.append):
        await session.get(gateway.url)
    assert advised == ["prune"]
