"""Which endings of a guarded block count against the service."""

import asyncio
import subprocess
import sys
import urllib.request
from contextlib import asynccontextmanager, suppress

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import psycopg
import pytest
import redis
import requests
from google import genai
from redis.backoff import NoBackoff
from redis.retry import Retry

import swarmgate
from swarmgate.client.outcomes import outcome_of
from tests.support.outside import free_port
from tests.support.running import HI, until
from tests.transport.raw_server import RawServer, hang_up, reply

WAIT_SECONDS = 0.2


def call_aiohttp(port, seconds):
    async def get():
        timeout = aiohttp.ClientTimeout(sock_read=seconds)
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session:
            await session.post(f"http://127.0.0.1:{port}")

    asyncio.run(get())


def call_openai(port, seconds):
    with openai.OpenAI(base_url=f"http://127.0.0.1:{port}", api_key="k", timeout=seconds, max_retries=0) as client:
        client.responses.create(model="m", input="hi")


def call_anthropic(port, seconds):
    with anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{port}", api_key="k", timeout=seconds, max_retries=0
    ) as client:
        client.messages.create(model="m", max_tokens=9, messages=HI)


def call_gemini(port, seconds):
    options = {"base_url": f"http://127.0.0.1:{port}", "timeout": int(seconds * 1000)}
    with genai.Client(api_key="k", http_options=options) as client:
        client.models.generate_content(model="m", contents="hi")


def call_urllib(port, seconds):
    urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=seconds).close()


def call_redis(port, seconds):
    redis.Redis("127.0.0.1", port, socket_timeout=seconds, retry=Retry(NoBackoff(), 0)).ping()


def call_psycopg(port, seconds):
    psycopg.connect(host="127.0.0.1", port=port, connect_timeout=2)  # This is the shortest that it allows.


def caller_with(package):
    return lambda port, seconds: package.get(f"http://127.0.0.1:{port}", timeout=seconds).raise_for_status()


HTTP_CLIENTS = {
    "httpx": caller_with(httpx),
    "httpx2": caller_with(httpx2),
    "requests": caller_with(requests),
    "urllib": call_urllib,
    "aiohttp": call_aiohttp,
    "openai": call_openai,
    "anthropic": call_anthropic,
    "gemini": call_gemini,
}
CLIENTS = HTTP_CLIENTS | {"redis": call_redis, "psycopg": call_psycopg}
only_embedded = pytest.mark.parametrize("gates", ["embedded"], indirect=True)


def outcomes(settled):
    return [outcome for _, outcome in settled]


async def fail_in_guard(call, port, seconds=20):
    with pytest.raises(Exception):  # noqa: B017  # Each client has errors of its own.
        await asyncio.to_thread(swarmgate.guard("wide")(call), port, seconds)


@only_embedded
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_refused_connection_counts_against_the_service(settled, client):
    await fail_in_guard(CLIENTS[client], free_port())
    assert outcomes(settled) == ["error"]


@only_embedded
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_clients_own_time_out_counts_against_the_service(stack, settled, client):
    server = await stack.enter_async_context(RawServer())
    server.script.append(reply())
    await fail_in_guard(CLIENTS[client], server.port, WAIT_SECONDS)
    assert outcomes(settled) == ["timeout"]


@only_embedded
@pytest.mark.parametrize("client", HTTP_CLIENTS)
async def test_a_hang_up_and_a_5xx_count_against_the_service_and_a_4xx_does_not(stack, settled, client):
    server = await stack.enter_async_context(RawServer())
    server.script.append(hang_up)
    for status in (400, 503, 429):
        server.script.append(reply(b"HTTP/1.1 %d No\r\ncontent-length: 2\r\n\r\n{}" % status))
    for _ in range(4):
        await fail_in_guard(CLIENTS[client], server.port)
    assert outcomes(settled) == ["error", "rejected", "error", "rate-limited"]


def raised_from(error, cause):
    error.__cause__ = cause
    return error


def raised_while_handling(error, context):
    error.__context__ = context
    return error


def own_cause():
    error = KeyError()
    return raised_from(error, error)


class BrokenProperty(Exception):
    @property
    def response(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (psycopg.errors.SyntaxError(), "rejected"),
        (psycopg.errors.DeadlockDetected(), "rejected"),
        (psycopg.errors.TooManyColumns(), "rejected"),
        (psycopg.errors.TooManyConnections(), "error"),
        (psycopg.errors.AdminShutdown(), "error"),
        (psycopg.errors.QueryCanceled(), "timeout"),
        (redis.ResponseError(), "rejected"),
        (redis.AuthenticationError(), "rejected"),
        (redis.BusyLoadingError(), "error"),
        (httpx.UnsupportedProtocol(""), "rejected"),
        (requests.exceptions.MissingSchema(), "rejected"),
        (aiohttp.InvalidURL(""), "rejected"),
        (FileNotFoundError(), "rejected"),
        (subprocess.TimeoutExpired("", 1), "timeout"),
        (raised_from(RuntimeError(), raised_from(KeyError(), httpx.ConnectError(""))), "error"),
        (raised_while_handling(KeyError(), httpx.ConnectError("")), "rejected"),
        (ExceptionGroup("", [KeyError(), ExceptionGroup("", [raised_from(KeyError(), TimeoutError())])]), "timeout"),
        (ExceptionGroup("", [KeyError(), ValueError()]), "rejected"),
        (BaseExceptionGroup("", [asyncio.CancelledError(), ConnectionError()]), "error"),
        (BaseExceptionGroup("", [asyncio.CancelledError(), swarmgate.Pruned("")]), "cancelled"),
        (raised_from(swarmgate.GatewayUnreachable(), ConnectionError()), "rejected"),
        (swarmgate.Cancelled(""), "cancelled"),
        (KeyboardInterrupt(), "cancelled"),
        (own_cause(), "rejected"),
        (BrokenProperty(), "rejected"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_outcome_of_an_error(error, outcome):
    assert outcome_of(error, ()) == outcome


def test_errors_are_recognised_without_importing_their_libraries():
    program = """
import sys
import urllib.request
from swarmgate.client.outcomes import outcome_of
outcome_of(KeyError(), ())
assert not {"httpx", "httpx2", "aiohttp", "requests", "redis", "psycopg", "openai"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class IndexOffline(Exception):
    pass


@pytest.mark.parametrize("errors", [IndexOffline, (ValueError, IndexOffline)])
@pytest.mark.parametrize("kind", ["guard", "lease"])
async def test_a_programs_own_error_classes_count_besides_the_built_in_ones(settled, kind, errors):
    if kind == "guard":
        gated = swarmgate.guard("wide", errors=errors)
    else:
        gated = swarmgate.lease("bedrock/big", input_tokens=1, errors=errors)
    for error in (IndexOffline(), KeyError(), raised_from(KeyError(), IndexOffline()), TimeoutError()):
        with pytest.raises(type(error)):
            async with gated:
                raise error
    assert outcomes(settled) == ["error", "rejected", "error", "timeout"]


@pytest.mark.parametrize("errors", [[KeyError], KeyError(), "KeyError", (KeyError, None), KeyboardInterrupt])
def test_a_mistake_in_errors_shows_at_once(errors):
    with pytest.raises(TypeError, match="`errors`"):
        swarmgate.guard("db", errors=errors)
    with pytest.raises(TypeError, match="`errors`"):
        swarmgate.lease("bedrock/big", input_tokens=1, errors=errors)


async def hang(started=None):
    async with swarmgate.guard("db"):
        if started:
            started.set()
        await asyncio.Event().wait()


async def wait_for_inside():
    async with swarmgate.guard("db"):
        await asyncio.wait_for(asyncio.Event().wait(), 0.01)


async def timeout_inside():
    async with swarmgate.guard("db"), asyncio.timeout(0.01):
        await asyncio.Event().wait()


async def wait_for_around():
    await asyncio.wait_for(hang(), 0.5)


async def timeout_around():
    async with asyncio.timeout(None) as limit, asyncio.timeout(60), swarmgate.guard("db"):
        limit.reschedule(0)
        await asyncio.Event().wait()


async def timeout_around_a_generator():
    async def rows(limit):
        async with swarmgate.guard("db"):
            yield 1
            limit.reschedule(0)
            await asyncio.Event().wait()

    async with asyncio.timeout(None) as limit:
        async for _ in rows(limit):
            pass


async def timeout_around_a_wrapper():
    @asynccontextmanager
    async def wrapper():
        async with swarmgate.lease("bedrock/big", input_tokens=1):
            yield

    async with asyncio.timeout(None) as limit, wrapper():
        limit.reschedule(0)
        await asyncio.Event().wait()


@pytest.mark.parametrize(
    "call",
    [
        wait_for_inside,
        timeout_inside,
        wait_for_around,
        timeout_around,
        timeout_around_a_generator,
        timeout_around_a_wrapper,
    ],
)
async def test_an_asyncio_time_out_inside_or_around_the_block_counts_against_the_service(settled, call):
    with pytest.raises(TimeoutError):
        await call()
    assert outcomes(settled) == ["timeout"]


async def within_wait_for(started):
    await asyncio.wait_for(hang(started), 60)


async def within_timeout(started):
    async with asyncio.timeout(60):
        await hang(started)


async def after_an_earlier_time_out(started):
    with suppress(TimeoutError):
        async with asyncio.timeout(0) as earlier:
            await asyncio.Event().wait()
    assert earlier.expired()
    await hang(started)


@pytest.mark.parametrize("call", [hang, within_wait_for, within_timeout, after_an_earlier_time_out])
async def test_a_plain_cancellation_is_no_evidence(settled, call):
    started = asyncio.Event()
    running = asyncio.create_task(call(started))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    assert outcomes(settled) == ["cancelled"]


async def test_a_second_cancellation_does_not_keep_the_slot(gates, settled):
    started = asyncio.Event()
    running = asyncio.create_task(hang(started))
    await started.wait()
    while not running.done():
        running.cancel()
        await asyncio.sleep(0)
    await until(lambda: settled)
    assert outcomes(settled) == ["cancelled"]
    assert gates.is_idle("db")


async def test_a_pruned_branch_is_no_evidence(gates, settled):
    started = asyncio.Event()

    async def overload():
        await started.wait()
        gates.press(1)

    branches = await swarmgate.fan_out([overload], {"guess": lambda: hang(started)}, watch=["wide"])
    assert branches.pruned == ["guess"]
    assert outcomes(settled) == ["cancelled"]


async def test_a_time_out_while_waiting_at_the_gate_is_no_evidence(gates, settled):
    async with swarmgate.guard("db"):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hang(), 0.1)
        await until(lambda: not gates.waiting)
    assert set(outcomes(settled)) <= {"ok", "cancelled"}
