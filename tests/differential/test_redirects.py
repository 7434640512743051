"""A redirect works as it does directly, and no key follows it elsewhere."""

import aiohttp
import pytest

from swarmgate.transport import downloads
from tests.differential.routes import ROUTES
from tests.transport.raw_server import RawServer, reply

KEYS = [{"name": "ci", "key": "secret-of-the-gateway"}]
SIGNED = "/blob/a%2Fb?sig=x%2By%3D"
STORED = {"api_key": "secret-of-the-provider", "pass_paths": ["files/*"]}
DOWNLOADS = ["/openai/v1/files/f/content", "/tools/db/f"]


def redirect(location, status=307):
    return reply(f"HTTP/1.1 {status} Moved\r\nlocation: {location}\r\ncontent-length: 0\r\n\r\n".encode())


def secrets_in(request):
    return [text for text in (request.line, *(value for _, value in request.headers)) if "secret" in text]


@pytest.fixture
async def elsewhere(stack):
    return await stack.enter_async_context(RawServer())


@pytest.fixture
def guarded(start, server):
    tools = {"db": {"url": f"{server.url}/base?token=secret-in-the-url", "headers": {"x-token": "secret-of-the-tool"}}}
    return lambda keys=KEYS, **settings: start(STORED, keys=keys, tools=tools, **settings)


@pytest.mark.parametrize(("configured", "wanted"), [("/mcp/", "/mcp"), ("/mcp", "/mcp/")])
async def test_an_mcp_server_may_respell_its_url(start, server, configured, wanted):
    tool = {"url": server.url + configured, "protocol": "mcp", "headers": {"x-token": "t"}}
    gateway = await start(tools={"kit": tool})
    server.script.append(redirect(server.url + wanted))
    assert (await gateway.post("/tools/kit", ROUTES["mcp"].asked)).body == b"ok"
    first, second = server.requests
    assert second.line == f"POST {wanted} HTTP/1.1"
    assert second.headers == first.headers
    assert second.body == first.body


@pytest.mark.parametrize("keys", [KEYS, []])
@pytest.mark.parametrize("path", DOWNLOADS)
async def test_a_download_from_another_host_arrives_and_takes_no_key_there(guarded, server, elsewhere, path, keys):
    gateway = await guarded(keys)
    repeated_query = "&token=secret-in-the-url" if "tools" in path else ""
    server.script.append(redirect(elsewhere.url + SIGNED + repeated_query, 302))
    headers = {"range": "bytes=0-1"} | {name: key["key"] for key in keys for name in ("x-swarmgate-key", "x-api-key")}
    async with (
        aiohttp.ClientSession(requote_redirect_url=False) as session,
        session.get(gateway.url + path, headers=headers) as response,
    ):
        assert await response.read() == b"ok"
    (request,) = elsewhere.requests
    assert request.line == f"GET {SIGNED} HTTP/1.1"
    assert ("range", "bytes=0-1") in request.headers
    assert secrets_in(server.requests[0])
    assert not secrets_in(request)


async def test_a_redirect_within_a_provider_stays_one_gated_call(guarded, server):
    gateway = await guarded()
    server.script.append(redirect("/v1/eu/chat/completions", 308))
    assert (await gateway.chat(key=KEYS[0]["key"])).body == b"ok"
    assert server.requests[1].line == "POST /v1/eu/chat/completions HTTP/1.1"
    assert secrets_in(server.requests[1]) == ["Bearer secret-of-the-provider"]


@pytest.mark.parametrize("location", ["/admin", "/base/../admin", "/base/%2e%2e/admin", "/basement", "ftp://a", "//["])
async def test_a_redirect_does_not_climb_out_of_a_tools_url(guarded, server, location):
    server.script.append(redirect(location))
    got = await (await guarded()).get("/tools/db/f", key=KEYS[0]["key"])
    assert got.status == 307
    assert "location" not in got.headers
    assert len(server.requests) == 1


async def test_another_host_cannot_redirect_back_to_the_credential(guarded, server, elsewhere):
    server.script.append(redirect(elsewhere.url))
    elsewhere.script.append(redirect(f"{server.url}/v1/batches"))
    assert (await (await guarded()).get(DOWNLOADS[0], key=KEYS[0]["key"])).status == 307
    assert len(server.requests) == 1


@pytest.mark.parametrize("case", ["outside mesh.allow", "from a public server", "the gateway itself"])
async def test_a_forbidden_address_is_not_fetched(guarded, server, elsewhere, monkeypatch, case):
    async def is_private(host):
        return case != "from a public server"

    monkeypatch.setattr(downloads, "_is_private", is_private)
    gateway = await guarded(mesh={"allow": ["10.0.0.0/8" if case == "outside mesh.allow" else "127.0.0.0/8"]})
    server.script.append(redirect(f"{gateway.url}/healthz" if case == "the gateway itself" else elsewhere.url))
    got = await gateway.get("/tools/db/f", key=KEYS[0]["key"])
    assert got.status == 502
    assert "may not reach" in got.message
    assert not elsewhere.requests


async def test_a_loop_of_redirects_ends(start, server):
    server.script += [redirect("/v1/models")] * 10
    assert "redirected more than 5 times" in (await (await start()).get("/openai/v1/models")).message
    assert len(server.requests) == 6
