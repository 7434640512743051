import gzip
import itertools
import sys

import pytest

from tests.support.agents import register
from tests.support.provider import replying

CHAT = "/openai/v1/chat/completions"


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"model": "m", ', {}, 400, "not valid JSON"),
        (b"", {}, 400, "not valid JSON"),
        (b'{"model": "\xff"}', {}, 400, "not valid JSON"),
        (b"[]", {}, 400, "wrong shape"),
        (b'{"model": "m", "max_tokens": "many"}', {}, 400, "max_tokens"),
        (b"{}", {}, 400, "names no model"),
        (b'{"model": "a\\nb"}', {}, 400, "printable"),
        (b'{"model": "m", "x": ' + b"[" * 50_000 + b"]" * 50_000 + b"}", {}, 400, "nested too deeply"),
        (b" " * 300_000, {}, 413, "0.2 MB"),
        (b'{"model": "m"}', {"priority": "urgent"}, 400, "x-swarmgate-priority"),
        (b'{"model": "m"}', {"max_wait": "nan"}, 400, "x-swarmgate-max-wait"),
        (b'{"model": "m"}', {"pin": "maybe"}, 400, "x-swarmgate-pin"),
        (b'{"model": "m"}', {"agent": "a" * 201}, 400, "200"),
        (b'{"model": "m"}', {"task": "a//b"}, 400, "empty part"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_is_refused_with_its_cause(start, provider, body, headers, status, cause):
    gateway = await start(max_body_megabytes=0.2)
    got = await gateway.post(CHAT, body, **headers)
    assert got.status == status
    assert provider.seen == []
    assert cause in got.message
    assert (await gateway.chat()).status == 200


async def test_a_compressed_body_is_held_to_the_limit_as_it_unpacks(start):
    gateway = await start(max_body_megabytes=1)
    packed = gzip.compress(b" " * 50_000_000)
    assert (await gateway.request("POST", CHAT, {"content-encoding": "gzip"}, data=packed)).status == 413


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_no_depth_of_nesting_gives_a_500(start, provider, version):
    """What could just be decoded must also be encoded again, further down the stack."""
    stepped = {"steps": {"standard": [{"max_tokens": 50}]}}
    gateway = await start(stepped, tools={"kit": {"url": provider.url, "protocol": "mcp"}})
    await register(gateway, "a", url=provider.url, skills=[{"id": "echo"}])
    provider.usually, send = replying({}), "SendMessage" if version == "1.0" else "message/send"
    shapes = {
        CHAT: '{"model": "m", "stream": true, "stream_options": {"a": @}, "messages": [{"content": @}]}',
        "/tools/kit": '{"id": 1, "method": "tools/call", "params": {"_meta": @}}',
        "/mesh": '{"id": @, "method": "' + send + '", "params": {"message": {"parts": [{"data": @}]}}}',
        "/mesh/mcp": '{"id": 1, "method": "tools/call", "params": {"name": "delegate", "arguments": {"intent": @}}}',
    }
    for levels, path in itertools.product(range(sys.getrecursionlimit() - 70, sys.getrecursionlimit()), shapes):
        body = shapes[path].replace("@", "[" * levels + "]" * levels).encode()
        assert (await gateway.post(path, body, capability="echo")).status < 500, (path, levels)


async def test_bad_json_that_shows_only_when_a_step_rewrites_it_is_the_callers_mistake(start, provider):
    gateway = await start({"steps": {"standard": [{"max_tokens": 50}]}})
    got = await gateway.post(CHAT, b'{"model": "m", "\xcb": 1}')
    assert got.status == 400
    assert (await gateway.record()).outcome == "rejected"
    assert gateway.running == 0
    assert provider.seen == []
