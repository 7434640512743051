import gzip

import pytest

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
    assert (got.status, provider.seen) == (status, [])
    assert cause in got.message
    assert (await gateway.chat()).status == 200


async def test_a_compressed_body_is_held_to_the_limit_as_it_unpacks(start):
    gateway = await start(max_body_megabytes=1)
    assert (
        await gateway.request("POST", CHAT, {"content-encoding": "gzip"}, data=gzip.compress(b" " * 50_000_000))
    ).status == 413
