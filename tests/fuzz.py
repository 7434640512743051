"""Coverage-guided fuzzing of our own parsers, with atheris: `make fuzz`, or `python -m tests.fuzz TARGET SECONDS`.

Each target gets raw bytes, grown from a few real samples, and asserts what must hold of any input.
"""

import itertools
import json
import math
import sys
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris
from msgspec.structs import replace

with atheris.instrument_imports(include=["swarmgate"]):
    from swarmgate import config
    from swarmgate.core.cost import Usage
    from swarmgate.core.health.attempts import AttemptLog
    from swarmgate.core.limits.learning import LimitLearner
    from swarmgate.core.refusal import BadCall
    from swarmgate.dialects import a2a, mcp, ratelimits
    from swarmgate.dialects.aws_events import AWS_EVENTS
    from swarmgate.dialects.bodies import as_object, decode_or_none, encode
    from swarmgate.dialects.chat import Chat
    from swarmgate.dialects.converse import Converse
    from swarmgate.dialects.framing import LINES, SERVER_SENT, Reframer
    from swarmgate.dialects.gemini import Gemini
    from swarmgate.dialects.interactions import Interactions
    from swarmgate.dialects.invoke import Invoke
    from swarmgate.dialects.media import Images, Prediction, Rerank, Transcription
    from swarmgate.dialects.messages import AnthropicMessages
    from swarmgate.dialects.ollama import Ollama
    from swarmgate.dialects.responses import Responses
    from swarmgate.dialects.streams import StreamReader, read_reply, usage_of
    from swarmgate.dialects.wire import ReplySummary
    from swarmgate.mesh.listings import read_card

from tests.support import clouds, provider
from tests.support.outside import ROOT
from tests.support.strategies import WORDS

WIRES = [Chat(), Responses(), AnthropicMessages(), Gemini()]
OTHER_WIRES = [Converse(), Invoke(), Interactions(), Ollama("api/chat")]
OTHER_WIRES += [Images("images/edits"), Transcription("audio/transcriptions"), Rerank("rerank"), Prediction("predict")]
_SEEN = provider.Seen("POST", "", {}, b'{"model": "m", "stream_options": {"include_usage": true}}')
_SAYS = provider.Says(("Hi",), cached=8, signature="0123456789")
_ANSWERS = [speak(_SEEN, _SAYS) for speak in (provider.chat, provider.responses, provider.messages, provider.gemini)]


def check_usage(outcome):
    usage = usage_of(outcome, Usage())
    assert 0 <= usage.cached <= usage.input and usage.output >= 0 and usage.reasoning >= 0
    assert 400 <= ratelimits.status_of(outcome.error or {}) < 600


def _blocks(framer, data):
    size = 1 + len(data) % 61
    return [framer.feed(data[at : at + size]) for at in range(0, len(data), size)]


def framing(data):
    """The bytes come out whole, however they are cut."""
    readers = [StreamReader(wire, hides_usage=False, collects_signatures=True) for wire in [*WIRES, Interactions()]]
    readers.append(StreamReader(Ollama("api/chat"), LINES, hides_usage=False, collects_signatures=True))
    hiding = StreamReader(Chat(), hides_usage=True, collects_signatures=True)
    for reader in [*readers, hiding]:
        framer = reader.framing.framer()
        blocks = [*_blocks(framer, data), framer.rest()]
        relayed = b"".join(reader.relay_block(block) for block in blocks if block)
        assert relayed == data or (reader is hiding and b'"prompt_tokens"' in data)
        reader.framing.is_whole(blocks[-1])
        check_usage(reader.summary())
    mcp.answered_in(data)


def event_stream(data):
    """Bedrock's framing. Random bytes never have a good checksum, so they are also tried inside frames that do."""
    lines = data.split(b"\n", 10)
    pieces = [line.partition(b"|") for line in lines]
    framed = b"".join(clouds.frame_around(headers, payload) for headers, _, payload in pieces)
    chunked = b"".join(clouds.frame({"bytes": b64encode(each).decode()}, event_type="chunk") for each in lines)
    for stream, is_sound in ((data, False), (framed, True), (chunked, True)):
        framer = AWS_EVENTS.framer()
        blocks = list(filter(None, _blocks(framer, stream)))
        relayed = b"".join(blocks)
        assert relayed == stream if is_sound else stream.startswith(relayed)
        for wire in (Converse(), Invoke(), AnthropicMessages()):
            reader = StreamReader(wire, AWS_EVENTS, hides_usage=False, collects_signatures=True)
            assert b"".join(map(reader.relay_block, blocks)) == relayed
            check_usage(reader.summary())
        server_sent = b"".join(_blocks(Reframer(AWS_EVENTS, SERVER_SENT), stream))
        assert all(len(event.split(b"\n")) == 2 for event in SERVER_SENT.events(server_sent))
    reframed = b"".join(_blocks(Reframer(SERVER_SENT, AWS_EVENTS), data))
    assert AWS_EVENTS.framer().feed(reframed) == reframed


def usage(data):
    for wire in WIRES + OTHER_WIRES:
        check_usage(read_reply(wire, data))
        wire.read(as_object(decode_or_none(data)), outcome := ReplySummary(Usage(10, 10, 5, 2)))
        check_usage(outcome)


def rate_limits(data):
    """Lines of headers, then a blank one and a refusal's body."""
    head, _, body = data.partition(b"\n\n")
    headers = dict(line.partition(": ")[::2] for line in head.decode(errors="surrogateescape").split("\n"))
    error = as_object(decode_or_none(body))
    learner = LimitLearner((), AttemptLog(), from_latency=False)
    for reading in ratelimits.readings(headers, 1) + ratelimits.violated_quotas(error):
        if watch := learner.watch_for(reading, sent_at=0):
            assert math.isfinite(reading.remaining + reading.refill_per_second)
            watch.note_accepted(reading, 1, now=1, was_held=False)
            learner.note_reading(reading, watch, now=1)
    assert all(1 <= limit.size < math.inf and limit.refill_per_second > 0 for limit in learner.limits)
    assert (ratelimits.retry_after_seconds(headers, error) or 0) >= 0
    ratelimits.ending_of(ratelimits.status_of(error), error)


def prefixes(data):
    """A body is refused, or it is read, and a step leaves its conversation as it was."""
    for wire in WIRES:
        with suppress(BadCall):
            request = wire.parse(data, "m" if isinstance(wire, Gemini) else None, False)
            prompt, knobs = request.prompt, request.knobs
            assert all(
                0 < length < prompt.length and prompt.prefix_hash(length) >= 0 for length in prompt.earlier_lengths()
            )
            assert prompt.addition(0).media_tokens >= 0 and len(prompt.opening_text()) <= 2000
            stepped = wire.rewrite(data, knobs, replace(knobs, model="small", effort="low", max_tokens=16))
            if request.lacks_stream_usage:
                stepped = wire.with_usage(stepped)
            again = wire.parse(stepped, "small", False).prompt
            assert again.prefix_hash(again.length) == prompt.prefix_hash(prompt.length)


def requests(data):
    """A body of any other format is read or refused, whether it is sent as JSON or as a form."""
    for wire, content_type in itertools.product(OTHER_WIRES, ("application/json", "multipart/form-data; boundary=b")):
        with suppress(BadCall):
            sent = wire.as_sent(data, content_type)
            request = sent.parse(data, "m", False)
            assert request.prompt.addition(0).media_tokens >= 0 and all(each >= 0 for each in request.units.values())
            sent.rewrite(data, request.knobs, replace(request.knobs, model="small"))


def agents(data):
    with suppress(BadCall):
        read_card(data, "http://127.0.0.1:1/card.json")
    with suppress(BadCall):
        parsed = mcp.parse(data)
        assert all(isinstance(each.trace_context, dict) for each in (parsed if isinstance(parsed, list) else [parsed]))
    value = as_object(decode_or_none(data))
    for version in ("1.0", "0.3"):
        encode([a2a.translate_params(version, a2a.SEND, value), a2a.translate_result(version, a2a.SEND, value)])
    assert isinstance(a2a.answer_of(value) + a2a.progress_of(value).task_id, str)


def configs(data):
    with suppress(config.ConfigError):
        assert config.parse(data).providers


def _talk(member, *messages, **more):
    return {"model": "m", "stream": True, member: [*messages, *messages[:1]], **more}


_IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
_THINKING = {"type": "thinking", "signature": "0123456789"}
_PARTS = [{"text": "a"}, {"kind": "file", "file": {"uri": "b"}}, {"data": [1], "metadata": {}}]
SAMPLES = {
    framing: [b"".join(events) for _, events in _ANSWERS],
    event_stream: [
        b"".join(clouds.converse(_SAYS)[1]),
        b"".join(map(clouds.chunk, clouds.claude(_SAYS)[1])) + clouds.exception("throttlingException"),
        b"\n".join(b"|".join(clouds.pieces_of(each)) for each in [*clouds.converse(_SAYS)[1], clouds.exception("a")]),
        b"\n".join(map(encode, clouds.claude(_SAYS)[1])),
        b"".join(_ANSWERS[2][1]),
    ],
    requests: [
        _talk("messages", {"role": "user", "content": [{"image": {"source": {"bytes": "AA"}}}]}, inferenceConfig={}),
        _talk("input", {"type": "user_input", "content": [{"type": "text", "text": "a"}]}, generation_config={}),
        _talk("documents", "a", query="b", n=2, prompt="c", instances=[{}], parameters={"sampleCount": 2}, options={}),
        b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n--b--\r\n',
    ],
    usage: [whole for whole, _ in _ANSWERS] + [event.partition(b"data: ")[2] for _, each in _ANSWERS for event in each],
    rate_limits: [
        b"x-ratelimit-limit-tokens: 900\nx-ratelimit-remaining-tokens: 80\nx-ratelimit-reset-tokens: 1m3.5s\n"
        b"retry-after: Fri, 25 Dec 2026 10:00:00 GMT",
        b"anthropic-ratelimit-requests-limit: 50\nanthropic-ratelimit-requests-remaining: 4\n"
        b"anthropic-ratelimit-requests-reset: 2026-12-25T10:00:00+01:00\nretry-after-ms: 20",
        b'\n\n{"error":{"details":[{"retryDelay":"3s","violations":[{"quotaId":"PerMinute","quotaValue":9}]}]}}',
    ],
    prefixes: [
        _talk("messages", {"role": "user", "content": [_IMAGE]}, {"role": "assistant", "content": [_THINKING]}),
        _talk("messages", {"role": "user", "content": "a"}, thinking={"type": "enabled"}, output_config={}),
        _talk("input", {"role": "user", "content": "a"}, {"type": "reasoning", "id": "rs_1"}, reasoning={}),
        _talk("contents", {"parts": [{"inlineData": {"mimeType": "audio/"}}]}, generationConfig={"thinkingConfig": {}}),
    ],
    agents: [
        a2a.card("a", "b", "1", "http://127.0.0.1:1/", [{"id": "c"}], ("1.0", "0.3")),
        {"task": {"id": "1", "status": {"state": "x", "message": {"parts": _PARTS}}, "artifacts": [{"parts": _PARTS}]}},
        {"message": {"role": "user", "parts": _PARTS}, "configuration": {"blocking": False}},
        {"id": 1, "method": "tools/call", "params": {"_meta": {"traceparent": "a"}}},
    ],
    configs: [path.read_bytes() for path in ROOT.glob("[de]*/*.yaml") if b"providers" in path.read_bytes()],
}


def main(name, seconds):
    (target,) = (each for each in SAMPLES if each.__name__ == name)
    with TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, sample in enumerate(SAMPLES[target]):
            (corpus / str(number)).write_bytes(sample if isinstance(sample, bytes) else json.dumps(sample).encode())
        words = [*(f'\\"{word}\\"' for word in WORDS), "null", "[]", "{}", "1e999", "-1", "\\x0d\\x0a", "\\\\ud800"]
        (dictionary := Path(folder, "words")).write_text("".join(f'"{word}"\n' for word in words))
        options = [f"-max_total_time={seconds}", "-seed=1", "-timeout=5", f"-dict={dictionary}", "-verbosity=0"]
        atheris.Setup([sys.argv[0], *options, "-print_final_stats=1", str(corpus)], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
