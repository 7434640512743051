"""What cannot work through the gateway fails with its reason."""

import ssl
import subprocess

import pytest

from swarmgate.transport.connections import _warn_once
from tests.differential.routes import ROUTES
from tests.differential.wire import ENCODINGS, pack
from tests.support.outside import program
from tests.transport.raw_server import RawServer

UPGRADE = {"connection": "Upgrade", "upgrade": "WebSocket", "sec-websocket-version": "13"}


@pytest.mark.parametrize("provider", [{}, {"api_key": "sk-stored"}])
async def test_a_websocket_gets_426_on_every_path_and_http_then_works(start, server, provider):
    gateway = await start(provider)
    for path in ["/critical/openai/v1/realtime", *(route.prefix + route.path for route in ROUTES.values())]:
        got = await gateway.request("GET", path, UPGRADE)
        assert got.status == 426
        assert "WebSockets are not relayed" in got.message
    assert not server.requests
    assert (await gateway.chat()).status == 200


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_a_packed_body_is_held_to_the_limit_once_unpacked(start, server, encoding):
    gateway = await start(max_body_megabytes=1)
    headers = {"content-encoding": encoding}
    assert (await gateway.request("POST", "/tools/db", headers, data=pack(encoding, b" " * 999_000))).status == 200
    assert (await gateway.request("POST", "/tools/db", headers, data=pack(encoding, b" " * 50_000_000))).status == 413
    assert [len(request.body) for request in server.requests] == [999_000]


async def test_a_body_in_an_unknown_encoding_is_left_for_its_server_to_judge(start, server):
    await (await start()).request("POST", "/tools/db", {"content-encoding": "snappy"}, data=b"\x01\x00a")
    assert ("content-encoding", "snappy") in server.requests[0].headers
    assert server.requests[0].body == b"\x01\x00a"


@pytest.mark.parametrize("name", ["chat", "ungated", "tool", "mcp"])
async def test_an_untrusted_certificate_is_named_in_the_reply_and_the_log(stack, start, tmp_path, caplog, name):
    _warn_once.cache_clear()
    path = tmp_path / "server.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a.test -keyout - -out -"
    path.write_bytes(subprocess.run([program("openssl"), *options.split()], check=True, capture_output=True).stdout)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(path)
    server = await stack.enter_async_context(RawServer(tls))
    gateway = await start(url=f"https://127.0.0.1:{server.port}")
    route = ROUTES[name]
    got = await gateway.post(route.prefix + route.path, route.asked)
    assert b"certificate is not trusted: self" in got.body
    assert "certificate is not trusted: self" in caplog.text
