"""Odd but legal exchanges go to a server directly and through the gateway, and both ends must see the same."""

import random
from codecs import BOM_UTF8

import pytest

from swarmgate.server.models import replies
from tests.differential.routes import INPUT_TOKENS, OUTPUT_TOKENS, ROUTES
from tests.differential.wire import ENCODINGS, Exchange, Run

PADDING = (b" ", b"\n", b"\n\n", b"  ")
HTML = {"content_type": "text/html", "body": b"<html><script>1</script></html>"}
H2C = (("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c"), ("HTTP2-Settings", "AAMAAABkAAQAAP__"))


def stream(**options):
    return Exchange(stream=True, is_paced=True, **options)


EXCHANGES = {
    **{f"whole, {each}": Exchange(framing=each) for each in ("length", "chunked", "extended", "close")},
    **{f"stream, {each}": stream(framing=each) for each in ("length", "chunked", "extended", "close")},
    **{f"whole in {each}": Exchange(encoding=each, framing="length") for each in ENCODINGS},
    **{f"stream in {each}": stream(encoding=each) for each in ENCODINGS},
    **{f"request in {each}": Exchange(request_encoding=each) for each in ENCODINGS},
    "whole in an unknown encoding": Exchange(headers=(("Content-Encoding", "compress"),), body=b"\x1f\x9d"),
    "whole in HTTP/1.0": Exchange(version="1.0", framing="close"),
    "stream in HTTP/1.0": stream(version="1.0", framing="close"),
    "request in HTTP/1.0": Exchange(request_version="1.0", framing="length"),
    "stream to a request in HTTP/1.0": stream(request_version="1.0", framing="close"),
    "chunked request": Exchange(request_is_chunked=True),
    "chunked request in zstd": Exchange(request_is_chunked=True, request_encoding="zstd"),
    "request that expects 100": Exchange(expects_continue=True),
    "request that offers h2c": Exchange(request_headers=H2C),
    "repeated request headers": Exchange(request_headers=(("X-Tag", "a"), ("x-tag", "b"))),
    "long request header": Exchange(request_headers=(("X-Token", "t" * 20_000),)),
    "repeated headers": Exchange(headers=(("X-Tag", "a"), ("x-tag", "b"), ("X-Empty", ""))),
    "long header": Exchange(headers=(("X-Trace", "t" * 40_000),)),
    "header in UTF-8": Exchange(headers=(("Content-Disposition", 'inline; filename="é.json"'),)),
    "102s": Exchange(interim=(102, 102), expects_continue=True),
    "103 before a stream": stream(interim=(103,)),
    "201": Exchange(status=201),
    "202 with no body": Exchange(status=202, body=b"", framing="length"),
    "201 stream": stream(status=201),
    "204": Exchange(status=204, body=b"", framing="none", content_type=None),
    "304": Exchange(method="GET", status=304, body=b"", framing="none", content_type=None, headers=(("ETag", '"a"'),)),
    "HEAD": Exchange(method="HEAD", framing="length"),
    "400 in HTML": Exchange(status=400, **HTML),
    "403 in HTML to a stream": Exchange(stream=True, status=403, **HTML),
    "200 in HTML to a stream": stream(**HTML),
    "big reply": Exchange(keep_alives=(b" " * 3_000_000,), framing="length"),
    "head long before the body": Exchange(is_paced=True, framing="length"),
    "padded": Exchange(is_paced=True, keep_alives=PADDING),
    "padded in gzip": Exchange(is_paced=True, keep_alives=PADDING, encoding="gzip"),
    "whole with a byte order mark": Exchange(prefix=BOM_UTF8),
    "whole with no type": Exchange(content_type=None),
    "whole with an odd type": Exchange(content_type="Application/JSON ; Charset=UTF-8"),
    "whole to a stream": Exchange(stream=True, answers_whole=True),
    "padded whole to a stream": stream(answers_whole=True, keep_alives=PADDING),
    "whole labelled as events": Exchange(stream=True, answers_whole=True, content_type="text/event-stream"),
    "stream with no type": stream(content_type=None),
    "stream as JSON": stream(content_type="application/json"),
    "stream as text, all at once": Exchange(stream=True, content_type="text/plain", framing="length"),
    "stream with a type in capitals": stream(content_type="Text/Event-Stream;charset=UTF-8"),
    "stream with CRLF": stream(line_end=b"\r\n"),
    "stream with CR": stream(line_end=b"\r"),
    "stream with a byte order mark": stream(prefix=BOM_UTF8),
    "stream with many comments": stream(keep_alives=(b": PROCESSING\n\n",) * 50),
    "stream with comment lines and blank lines": stream(keep_alives=(b": wait\n", b"\n", b":\r\n")),
    "stream with split characters": stream(splits_characters=True),
}
# No MCP client can read this one, so the gateway adds an error for the request that went unanswered.
NOT_COMPARED = {("whole labelled as events", "mcp")}


@pytest.fixture(autouse=True)
def _short_wait(monkeypatch):
    monkeypatch.setattr(replies, "BODY_WAIT_SECONDS", 0.02)


async def compare(gateway, server, exchange, route):
    seen = []
    records_before = len(gateway.records)
    for base_url in (server.url, gateway.url + route.prefix):
        run = Run(exchange, route)
        server.script[:] = [run.answer]
        seen.append(await run.call(base_url + route.path_for(exchange.stream)))
    direct, relayed = seen
    assert direct.status == exchange.status
    assert relayed == direct
    if route.is_model and exchange.method == "POST" and exchange.body is None:
        record = await gateway.record(records_before + 1)
        assert record.outcome == "ok"
        assert record.usage.input == INPUT_TOKENS
        assert record.usage.output == OUTPUT_TOKENS


@pytest.mark.parametrize(
    ("name", "route"), [(name, route) for name in EXCHANGES for route in ROUTES if (name, route) not in NOT_COMPARED]
)
async def test_an_exchange_is_the_same_through_the_gateway(start, server, name, route):
    await compare(await start(), server, EXCHANGES[name], ROUTES[route])


def draw_exchange(rng):
    is_stream = rng.random() < 0.5
    answers_whole = is_stream and rng.random() < 0.2
    is_events = is_stream and not answers_whole
    framing = rng.choice(["length", "chunked", "extended", "close"])
    keep_alives = (b": wait\n\n", b":\n", b"\n") if is_events else PADDING
    return Exchange(
        stream=is_stream,
        request_encoding=rng.choice(["", "", *ENCODINGS]),
        request_is_chunked=rng.random() < 0.3,
        expects_continue=rng.random() < 0.3,
        interim=tuple(rng.choices([102, 103], k=rng.randrange(3))),
        status=rng.choice([200, 200, 201]),
        version=rng.choice(["1.0", "1.1"]) if framing in ("length", "close") else "1.1",
        framing=framing,
        encoding=rng.choice(["", "", *ENCODINGS]),
        content_type=rng.choice(["usual", "usual", None, "text/plain", "APPLICATION/JSON"]),
        answers_whole=answers_whole,
        line_end=rng.choice([b"\n", b"\r\n", b"\r"]),
        keep_alives=tuple(rng.choices(keep_alives, k=rng.randrange(4))),
        splits_characters=rng.random() < 0.5,
        is_paced=rng.random() < 0.7,
    )


@pytest.mark.parametrize("seed", range(20))
async def test_oddities_in_combination_are_the_same_through_the_gateway(start, server, seed):
    rng = random.Random(seed)
    gateway = await start()
    for route in ROUTES.values():
        calls_before = len(gateway.records)
        await compare(gateway, server, draw_exchange(rng), route)
        if route is not ROUTES["ungated"]:
            await gateway.record(calls_before + 1)
