import asyncio
import gzip
import logging

import pytest

from tests.support.running import HI

CHAT = "/openai/v1/chat/completions"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://pages.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "rebound.example"},
        {"sec-fetch-site": "cross-site"},
    ],
)
async def test_a_foreign_origin_or_host_is_refused(start, provider, headers):
    gateway = await start()
    for path in (CHAT, "/api/status"):
        assert (await gateway.request("POST" if path is CHAT else "GET", path, headers)).status == 403
    assert not provider.seen


async def test_its_own_origin_and_its_public_name_are_welcome(start):
    gateway = await start(public_url="https://gate.example/llm")
    for headers in (
        {"origin": gateway.url},
        {"host": "localhost:1"},
        {"host": "gate.example", "origin": "https://gate.example"},
    ):
        assert (await gateway.request("GET", "/api/status", headers)).status == 200


@pytest.mark.parametrize("climb", ["..", "%2e%2e", "%252e%252e", "x/..%2f..", "..%5c", "..;", ".", "%00"])
async def test_a_path_cannot_climb(start, provider, climb):
    assert (await (await start()).get(f"/openai/v1/models/{climb}/admin")).status == 400
    assert not provider.seen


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


async def test_an_unknown_provider_is_told_the_near_name(start):
    got = await (await start()).chat(provider="opnai")
    assert (got.status, "did you mean 'openai'" in got.message) == (404, True)


async def test_no_key_or_prompt_is_logged_or_stored(start, stack, provider, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "swarmgate")
    gateway = await start(providers={"gone": {"api": "gemini", "base_url": "http://127.0.0.1:9"}})
    await gateway.openai(api_key="sk-SECRET").chat.completions.create(
        model="m", messages=[{**HI[0], "content": "SECRET"}]
    )
    failed = await gateway.post("/gone/v1/models/m:generateContent?key=SECRET", max_wait=0)
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.gateway.port)
    writer.write(b"POST / HTTP/1.1\r\nauthorization : Bearer sk-SECRET\r\n\r\n")
    await reader.read()
    writer.close()
    status = await gateway.get("/api/status")
    await stack.aclose()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (failed.status, b"openai/m" in stored) == (502, True)
    assert b"SECRET" not in stored + caplog.text.encode() + failed.body + status.body
