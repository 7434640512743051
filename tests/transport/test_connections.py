"""What `Connections` promises, over real sockets, with each of its two senders."""

import asyncio
import base64
import gzip
import socket
import ssl
import subprocess
import time

import aiohttp
import pytest
from aiohttp.abc import AbstractResolver
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from swarmgate import config
from swarmgate.transport.addresses import CheckedResolver
from swarmgate.transport.connections import NETWORK_ERRORS, ReplyTooLarge, describe
from tests.support import provider as fake_provider
from tests.support.outside import free_port, program
from tests.support.running import until
from tests.transport.raw_server import OK, RawServer, hang_up, never_read, reply, reset

METHODS = ["GET", "HEAD", "OPTIONS", "DELETE", "POST", "PUT", "PATCH"]
CHUNKED = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
CHUNK = b"1\r\nx\r\n"
LAST_CHUNK = b"0\r\n\r\n"
EARLY_HINTS = b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"
MORE_THAN_SOCKETS_HOLD = 32_000_000


@pytest.fixture
async def server(stack):
    return await stack.enter_async_context(RawServer())


async def send(connections, url, method="GET", headers=(), body=b"", silence_seconds=20, **options):
    async with asyncio.timeout(30) as limit:
        try:
            return await connections.send(method, url, CIMultiDict(headers), body, silence_seconds, **options)
        finally:
            assert not limit.expired(), "The call hung."


async def fetch(connections, url, *arguments, **options):
    response = await send(connections, url, *arguments, **options)
    return await response.read()


async def test_each_run_of_this_suite_uses_the_sender_that_it_names(connections, sender):
    assert type(connections._sender).__name__.lower() == f"{sender}sender"


@pytest.mark.parametrize("body", [b"", b"data"])
@pytest.mark.parametrize("method", METHODS)
async def test_only_the_host_and_the_length_are_added_to_the_headers(connections, server, method, body):
    given = [("X-Twice", "1"), ("x-twice", "2"), ("cookie", "a=b;  c"), ("expect", "100-continue")]
    server.script.append(reply(b"HTTP/1.1 204 No Content\r\n\r\n"))
    await fetch(connections, server.url, method, given, body)
    expected = [(name.lower(), value) for name, value in given]
    expected.append(("host", f"127.0.0.1:{server.port}"))
    if body or method in ("POST", "PUT", "PATCH"):
        expected.append(("content-length", str(len(body))))
    (request,) = server.requests
    assert request.line == f"{method} / HTTP/1.1"
    assert request.headers == expected
    assert request.body == body


@pytest.mark.parametrize(
    "target", ["/a%2Fb%2fc%7E%zz", "/a/../b/./c", "//a//b", "/a?", "/a?x=%26&y=a+b&x&z=%2f", "/a:b;c=[d]|e", "/a#b"]
)
async def test_an_encoded_url_passes_byte_for_byte(connections, server, target):
    await fetch(connections, server.url + target)
    assert server.requests[0].line == f"GET {target} HTTP/1.1"


async def test_a_large_body_arrives_whole_and_its_connection_is_used_again(connections, server):
    body = bytes(range(256)) * 20_000
    await fetch(connections, server.url, "POST", body=body)
    await fetch(connections, server.url)
    assert server.requests[0].body == body
    assert server.connection_numbers == [0, 0]


async def test_a_redirect_is_not_followed_and_a_cookie_is_not_kept(connections, server):
    url = f"http://localhost:{server.port}"  # A session keeps no cookies from a bare address anyway.
    server.script.append(reply(b"HTTP/1.1 307 Moved\r\nlocation: /b\r\nset-cookie: a=b\r\ncontent-length: 0\r\n\r\n"))
    response = await send(connections, url)
    assert response.status == 307
    assert response.headers["set-cookie"] == "a=b"
    assert len(server.requests) == 1
    await fetch(connections, url)
    assert "cookie" not in dict(server.requests[1].headers)


async def test_credentials_in_the_url_replace_the_authorization_header(connections, server):
    await fetch(connections, f"http://us%40er:p%3Aw@127.0.0.1:{server.port}/a", headers={"authorization": "Bearer k"})
    assert server.requests[0].line == "GET /a HTTP/1.1"
    assert server.requests[0].headers == [
        ("authorization", "Basic " + base64.b64encode(b"us@er:p:w").decode()),
        ("host", f"127.0.0.1:{server.port}"),
    ]


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("failure", "error_class"), [(hang_up, aiohttp.ServerDisconnectedError), (reset, aiohttp.ClientOSError)]
)
async def test_a_request_that_may_have_arrived_is_not_sent_again(
    connections, server, method, is_reused, failure, error_class
):
    if is_reused:
        await fetch(connections, server.url)
        server.requests.clear()
    server.script.append(failure)
    with pytest.raises(error_class):
        await send(connections, server.url, method)
    assert server.connection_numbers == [0]


@pytest.mark.parametrize("failure", [hang_up, reset])
async def test_may_repeat_sends_again_when_a_reused_connection_closes_at_once(connections, server, failure):
    await fetch(connections, server.url)
    server.script.append(failure)
    assert await fetch(connections, server.url, "POST", body=b"data", may_repeat=True) == b"ok"
    assert server.connection_numbers == [0, 0, 1]
    assert server.requests[2].body == b"data"


async def test_may_repeat_sends_again_only_once(connections, server):
    server.script += [reply(OK, pause_seconds=0.05)] * 3
    await asyncio.gather(*(fetch(connections, server.url) for _ in range(3)))
    server.script += [hang_up] * 3
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await send(connections, server.url, may_repeat=True)
    assert len(server.requests) == 3 + 2


async def test_may_repeat_does_not_cover_a_new_connection(connections, server):
    server.script.append(hang_up)
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await send(connections, server.url, may_repeat=True)
    assert len(server.requests) == 1


async def test_may_repeat_does_not_cover_a_server_that_worked_on_the_request(connections, server):
    await fetch(connections, server.url)
    server.script.append(reply(b"", pause_seconds=1.1, then_close=True))
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await send(connections, server.url, may_repeat=True)
    assert len(server.requests) == 2


async def test_a_connection_that_the_provider_was_just_closing_costs_no_retry(sender, start, provider):
    gateway = await start()
    await gateway.chat()
    provider.script.append(fake_provider.reset)
    assert (await gateway.chat()).status == 200
    assert gateway.records[1].attempts == 1


@pytest.mark.parametrize(
    ("answer", "body_bytes"),
    [(reply(), 0), (never_read, MORE_THAN_SOCKETS_HOLD), (reply(EARLY_HINTS), 0), (reply(b"HTTP/1.1 200 OK\r\n"), 0)],
    ids=["no reply", "request not read", "only an interim reply", "half a head"],
)
async def test_silence_before_the_reply_is_a_time_out(connections, server, answer, body_bytes):
    server.script.append(answer)
    with pytest.raises(aiohttp.SocketTimeoutError) as raised:
        await send(connections, server.url, "PUT", body=bytes(body_bytes), silence_seconds=0.2, may_repeat=True)
    assert describe(raised.value, "It")[1:] == (504, "It did not answer in time.")
    await until(lambda: server.requests)
    assert len(server.requests) == 1


async def test_silence_within_the_body_is_a_time_out(connections, server):
    server.script.append(reply(CHUNKED + CHUNK))
    response = await send(connections, server.url, silence_seconds=0.5)
    with pytest.raises(aiohttp.SocketTimeoutError):
        await response.read()
    await until(lambda: server.connections_closed)


async def test_a_stream_may_last_longer_than_the_silence_time_out(connections, server):
    server.script.append(reply(CHUNKED, *[CHUNK] * 15, LAST_CHUNK, pause_seconds=0.05))
    response = await send(connections, server.url, silence_seconds=0.6)
    assert response.is_events
    assert await response.read() == b"x" * 15


async def test_silence_is_counted_from_the_latest_chunk(connections, server):
    server.script.append(reply(CHUNKED, *[CHUNK] * 15, pause_seconds=0.05))
    response = await send(connections, server.url, silence_seconds=0.6)
    with pytest.raises(aiohttp.SocketTimeoutError):
        async with asyncio.timeout(30):
            await response.read()
    assert response.content.total_bytes == 15


async def test_each_call_on_a_connection_has_its_own_silence_time_out(connections, server):
    server.script += [reply(OK), reply()]
    await fetch(connections, server.url, silence_seconds=600)
    with pytest.raises(aiohttp.SocketTimeoutError):
        await send(connections, server.url, silence_seconds=0.2)
    assert server.connection_numbers == [0, 0]


@pytest.mark.parametrize("kind", ["large", "many chunks", "compressed"])
async def test_a_reply_that_outruns_its_reader_arrives_whole(connections, server, kind):
    text = b"x" * (40_000 if kind == "many chunks" else 5_000_000)
    if kind == "many chunks":
        server.script.append(reply(CHUNKED + CHUNK * len(text) + LAST_CHUNK))
    else:
        body, encoding = (gzip.compress(text), b"gzip") if kind == "compressed" else (text, b"identity")
        head = b"HTTP/1.1 200 OK\r\ncontent-encoding: %s\r\ncontent-length: %d\r\n\r\n" % (encoding, len(body))
        server.script.append(reply(head + body))
    response = await send(connections, server.url)
    await asyncio.sleep(0.1)  # The reply fills its buffer meanwhile, and reading pauses.
    assert await response.read() == text
    assert await fetch(connections, server.url) == b"ok"
    assert server.connection_numbers == [0, 0]


async def test_a_finished_calls_time_out_does_not_spoil_its_idle_connection(connections, server):
    server.script.append(reply(EARLY_HINTS + OK))
    await fetch(connections, server.url, "POST", body=b"data", silence_seconds=0.4)
    await asyncio.sleep(0.5)
    assert await fetch(connections, server.url, silence_seconds=None) == b"ok"
    assert server.connection_numbers == [0, 0]


async def test_interim_replies_are_skipped(connections, server):
    server.script.append(reply(b"HTTP/1.1 100 Continue\r\n\r\n", EARLY_HINTS, OK, pause_seconds=0.01))
    response = await send(connections, server.url)
    assert response.status == 200
    assert "link" not in response.headers
    assert await response.read() == b"ok"


async def test_a_switch_of_protocols_is_a_network_error(connections, server):
    switch = b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"
    server.script.append(reply(switch, then_close=True))
    with pytest.raises(NETWORK_ERRORS):
        await send(connections, server.url)


async def test_a_reply_to_head_has_a_length_and_no_body(connections, server):
    server.script.append(reply(b"HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n"))
    response = await send(connections, server.url, "HEAD")
    assert response.headers["content-length"] == "500"
    assert await response.read() == b""
    assert await fetch(connections, server.url) == b"ok"
    assert server.connection_numbers == [0, 0]


async def test_a_body_may_end_with_its_connection_or_be_compressed(connections, server):
    packed = gzip.compress(b"text")
    server.script.append(reply(b"HTTP/1.1 200 OK\r\n\r\ntext", then_close=True))
    server.script.append(reply(b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + packed, then_close=True))
    assert await fetch(connections, server.url) == b"text"
    assert await fetch(connections, server.url) == b"text"


async def test_a_connection_is_not_reused_after_a_reply_that_came_before_the_request_was_read(connections, server):
    async def refuse_early(request):
        request.writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno")
        await never_read(request)

    server.script.append(refuse_early)
    response = await send(connections, server.url, "POST", body=bytes(MORE_THAN_SOCKETS_HOLD))
    assert response.status == 413
    assert await response.read() == b"no"
    await asyncio.sleep(0.05)  # A sender may return a connection to the pool a moment after the reply.
    assert await fetch(connections, server.url, silence_seconds=5) == b"ok"
    assert server.connection_numbers == [0, 1]


async def test_closing_in_mid_stream_hangs_up(connections, server):
    server.script.append(reply(CHUNKED + CHUNK))
    response = await send(connections, server.url)
    assert await response.content.readany() == b"x"
    response.close()
    response.close()
    await until(lambda: server.connections_closed)
    assert await fetch(connections, server.url) == b"ok"


async def test_closing_after_the_end_keeps_the_body_and_spares_the_connections_next_call(connections, server):
    first = await send(connections, server.url)
    await until(first.content.is_eof)
    server.script.append(reply(CHUNKED, CHUNK, LAST_CHUNK, pause_seconds=0.02))
    second = await send(connections, server.url)
    first.close()
    assert first.content.read_nowait() == b"ok"
    assert await second.read() == b"x"
    assert server.connection_numbers == [0, 0]


async def test_a_cancelled_call_hangs_up(connections, server):
    server.script.append(reply())
    call = asyncio.create_task(send(connections, server.url))
    await until(lambda: server.requests)
    call.cancel()
    await until(lambda: server.connections_closed)
    assert call.cancelled()


async def test_a_reply_that_is_too_large_is_dropped(connections, server):
    server.script.append(reply(CHUNKED + CHUNK * 11))
    response = await send(connections, server.url)
    with pytest.raises(ReplyTooLarge):
        await response.read(10)
    await until(lambda: server.connections_closed)


@pytest.mark.parametrize(
    ("sent", "error_class"),
    [(b"this is not HTTP\r\n\r\n", HttpProcessingError), (CHUNKED + CHUNK, aiohttp.ClientPayloadError)],
)
async def test_a_broken_reply_is_a_network_error(connections, server, sent, error_class):
    server.script.append(reply(sent, then_close=True))
    with pytest.raises(error_class) as raised:
        await fetch(connections, server.url)
    assert describe(raised.value, "It")[1:] == (502, "It broke off its answer.")


async def test_a_closed_port_could_not_be_reached(connections):
    with pytest.raises(aiohttp.ClientConnectorError) as raised:
        await send(connections, f"http://127.0.0.1:{free_port()}/?key=secret")
    assert describe(raised.value, "It")[1:] == (502, "It could not be reached.")


async def test_a_url_without_a_host_and_a_closed_pool_give_network_errors(connections, server):
    with pytest.raises(aiohttp.InvalidURL):
        await send(connections, "nowhere")
    await connections.close()
    with pytest.raises(aiohttp.ClientConnectionError):
        await send(connections, server.url)


class LoopbackResolver(AbstractResolver):
    """Says that every name is this machine, after a delay."""

    def __init__(self, delay_seconds=0.0):
        self.delay_seconds = delay_seconds
        self.lookups = 0

    async def resolve(self, host, port=0, family=socket.AF_INET):
        self.lookups += 1
        await asyncio.sleep(self.delay_seconds)
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass


async def test_connecting_has_a_time_out_of_its_own(open_connections, server):
    url = f"http://agent.test:{server.port}"
    began_at = time.monotonic()
    with pytest.raises(aiohttp.ConnectionTimeoutError):
        await send(open_connections(LoopbackResolver(20), 0.1), url)
    assert time.monotonic() - began_at < 5
    assert await fetch(open_connections(LoopbackResolver(0.6)), url, silence_seconds=0.5) == b"ok"


async def test_the_resolver_is_asked_for_every_new_connection(open_connections, server):
    resolver = LoopbackResolver()
    connections = open_connections(resolver)
    server.script += [reply(b"HTTP/1.1 200 OK\r\n\r\n", then_close=True)] * 2
    for _ in range(2):
        await fetch(connections, f"http://agent.test:{server.port}")
    assert resolver.lookups == 2


async def test_the_checked_resolver_keeps_a_request_from_a_forbidden_address(open_connections, server):
    url = f"http://localhost:{server.port}"
    loopback = config.from_mapping({"mesh": {"allow": ["127.0.0.0/8", "::1/128"]}})
    elsewhere = config.from_mapping({"mesh": {"allow": ["192.0.2.0/24"]}})
    for resolver in (CheckedResolver(lambda: elsewhere, 0), CheckedResolver(lambda: loopback, server.port)):
        with pytest.raises(aiohttp.ClientConnectorError) as raised:
            await send(open_connections(resolver), url)
        assert isinstance(raised.value.os_error, PermissionError)
    assert server.requests == []
    assert await fetch(open_connections(CheckedResolver(lambda: loopback, 0)), url) == b"ok"


@pytest.fixture
async def proxy(stack, monkeypatch):
    proxy = await stack.enter_async_context(RawServer())
    monkeypatch.setenv("https_proxy", f"http://user:word@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "exempt.test")
    return proxy


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A file that holds a key, and a certificate for provider.test that is signed with it."""
    path = tmp_path_factory.mktemp("tls") / "provider.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=provider.test"
    options += " -addext subjectAltName=DNS:provider.test -keyout - -out -"
    path.write_bytes(subprocess.run([program("openssl"), *options.split()], check=True, capture_output=True).stdout)
    return path


async def test_https_goes_through_the_proxys_tunnel_which_sees_no_secrets(connections, proxy, certificate, monkeypatch):
    server_tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_tls.load_cert_chain(certificate)
    client_tls = ssl.create_default_context(cafile=certificate)
    monkeypatch.setattr(aiohttp.TCPConnector, "_get_ssl_context", lambda _, request: request.is_ssl() and client_tls)

    async def become_the_provider(request):
        request.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await request.writer.start_tls(server_tls)

    proxy.script.append(become_the_provider)
    for _ in range(2):
        assert await fetch(connections, "https://provider.test/a?", headers={"authorization": "Bearer k"}) == b"ok"
    tunnel, *inside = proxy.requests
    assert tunnel.line == "CONNECT provider.test:443 HTTP/1.1"
    assert dict(tunnel.headers)["proxy-authorization"] == "Basic " + base64.b64encode(b"user:word").decode()
    assert "authorization" not in dict(tunnel.headers)
    assert [request.line for request in inside] == ["GET /a? HTTP/1.1"] * 2
    assert [request.headers for request in inside] == [[("authorization", "Bearer k"), ("host", "provider.test")]] * 2


async def test_a_proxys_refusal_means_that_the_server_was_not_reached(connections, proxy):
    proxy.script.append(reply(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n"))
    with pytest.raises(aiohttp.ClientHttpProxyError) as raised:
        await send(connections, "https://provider.test/")
    assert describe(raised.value, "It")[1:] == (502, "It could not be reached.")


async def test_what_must_not_go_through_the_proxy_does_not(open_connections, proxy, server, monkeypatch):
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", lambda **_: LoopbackResolver())
    plain = open_connections()
    checked = open_connections(LoopbackResolver())
    assert await fetch(plain, f"http://provider.test:{server.port}") == b"ok"
    for connections, host in [(plain, "127.0.0.1"), (plain, "exempt.test"), (checked, "provider.test")]:
        with pytest.raises(aiohttp.ClientConnectorError):
            await send(connections, f"https://{host}:{free_port()}")
    assert proxy.requests == []
