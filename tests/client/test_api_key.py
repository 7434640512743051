"""The provider key that a lease may carry goes to the gateway once, and shows nowhere else."""

import json
import traceback

import pytest

import swarmgate
from swarmgate.client import held_lease
from tests.support.running import until
from tests.transport.raw_server import RawServer, hang_up, reply

KEY = "sk-very-secret"


def json_reply(status, body):
    encoded = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} -\r\nx-swarmgate-pressure: 0\r\nx-swarmgate-advice: normal\r\n"
    return reply(f"{head}content-length: {len(encoded)}\r\n\r\n".encode() + encoded)


def keyed_lease(api_key=KEY):
    return swarmgate.lease("bedrock/big", input_tokens=1, api_key=api_key)


def everything_shown_by(error):
    shown = traceback.format_exception(error)
    while error:
        shown.append(repr(error))
        error = error.__cause__ or error.__context__
    return "".join(shown)


@pytest.fixture
async def gateway(stack):
    gateway = await stack.enter_async_context(RawServer())
    swarmgate.connect(gateway.url)
    return gateway


async def test_the_key_is_sent_only_with_the_request_for_the_lease(gateway, monkeypatch):
    monkeypatch.setattr(held_lease, "TTL_SECONDS", 0.15)
    gateway.script += [json_reply(200, {"id": "a", "ttl_seconds": 1})] * 100
    async with keyed_lease() as lease:
        await until(lambda: len(gateway.requests) > 1)
        assert KEY not in repr(lease) + repr(vars(lease))
    async with keyed_lease(None):
        pass
    first, *later = gateway.requests
    assert first.line == "POST /api/leases HTTP/1.1"
    assert dict(first.headers)["authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in first.body
    assert {request.line.split()[1].rpartition("/")[2] for request in later} == {"renew", "settle", "leases"}
    assert [request for request in later if "authorization" in dict(request.headers)] == []


@pytest.mark.parametrize(
    "answer",
    [hang_up, reply(b"this is not HTTP\r\n\r\n"), json_reply(401, {"error": {"message": f"Bad key {KEY}."}})],
    ids=["hang-up", "not HTTP", "quoted"],
)
async def test_the_key_shows_in_no_error_or_log(gateway, caplog, answer):
    caplog.set_level("DEBUG")
    gateway.script.append(answer)
    with pytest.raises(swarmgate.SwarmgateError) as raised:
        await keyed_lease().__aenter__()
    assert KEY not in everything_shown_by(raised.value) + caplog.text


@pytest.mark.parametrize("api_key", [f"{KEY}\n", f"{KEY}é", KEY.encode()])
def test_a_key_that_cannot_go_in_a_header_is_refused_without_being_quoted(api_key):
    with pytest.raises(swarmgate.SwarmgateError, match="api_key") as raised:
        keyed_lease(api_key)
    assert KEY not in everything_shown_by(raised.value)


async def test_a_clash_with_a_password_in_the_gateways_url_is_not_taken_for_an_outage(gateway):
    swarmgate.connect(f"http://user:word@127.0.0.1:{gateway.port}", fail_open=True)
    with pytest.raises(swarmgate.SwarmgateError, match="same header"):
        await keyed_lease().__aenter__()


async def test_a_lease_with_a_key_is_granted_by_a_gateway_and_by_embedded_gates(gates):
    async with keyed_lease() as lease:
        assert lease.model == "big"
    assert gates.records[0].outcome == "ok"
    assert KEY not in repr(gates.records)
