"""Images, audio, video, Interactions, reranking and Ollama's own API are gated, and pass unchanged."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass

import openai
import pytest

from tests.support.clouds import sending
from tests.support.provider import sse
from tests.support.reference_bills import published_dollars
from tests.support.running import HI, Caller, ours, until

# The SDK deprecates some of these calls, which other providers still serve.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

JSON = "application/json"
EVENTS = "text/event-stream"
LINES = "application/x-ndjson"
PICTURE = ("cat.png", b"\x89PNG\r\n\r\n--" + bytes(range(256)) * 40, "image/png")
RECORDING = ("talk.mp3", bytes(range(256)) * 625, "audio/mpeg")  # ten seconds at 128 kbit/s
FILM = ("cat.mp4", bytes(range(256)), "video/mp4")
SOUND = [bytes([number]) * 1_000 for number in range(5)]
SENTENCE = "Say this aloud."
FLASH = "gemini-2.5-flash"
IMAGE_USAGE = {"input_tokens": 50, "output_tokens": 1_000, "input_tokens_details": {"image_tokens": 40}}
IMAGE_PRICE = ("openai", "gpt-image-1.5", {"input_image_tokens": 40, "output_image_tokens": 1_000})
IMAGES = {"created": 1, "data": [{"b64_json": "AAAA"}]}
HEARD_USAGE = {"type": "tokens", "input_tokens": 90, "output_tokens": 5, "input_token_details": {"audio_tokens": 80}}
HEARD_PRICE = ("openai", "gpt-4o-transcribe", {"input_audio_tokens": 80})
VIDEO = {"id": "video_0123456789", "object": "video", "status": "queued", "error": None}
INTERACTION = {
    "id": "interaction-1",
    "model": FLASH,
    "status": "completed",
    "steps": [{"type": "model_output", "content": [{"type": "text", "text": "Hello"}]}],
    "usage": {"total_input_tokens": 20, "total_output_tokens": 4, "total_thought_tokens": 30},
}
INTERACTION_EVENTS = [
    {"event_type": "interaction.created", "interaction": {"id": "interaction-1", "status": "in_progress"}},
    {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "Hello"}},
    {"event_type": "interaction.completed", "interaction": INTERACTION},
]
OLLAMAS_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 20, "eval_count": 4}


@dataclass
class Case:
    """One kind of call, and the provider's reply to it."""

    call: Callable  # takes a `Clients`
    content_type: str
    pieces: list
    tokens: tuple | None = None  # the input and output that the reply reports
    price: tuple | None = None  # the price list, the model, and what is billed besides those tokens


class Refused(Exception):
    """What a plain HTTP call raises, as an SDK would."""

    def __init__(self, status_code, message):
        super().__init__(message)
        self.status_code = status_code


class Clients:
    """Of a gateway, or of the provider itself."""

    def __init__(self, caller, *, is_gateway=True):
        self._caller = caller
        self._is_gateway = is_gateway
        self.openai = caller.openai(self._path("openai", "/v1"), max_retries=0)

    async def interact(self, **options):
        client = self._caller.gemini(self._path("gemini", ""), retry_options={"attempts": 1})
        return await client.interactions.create(model=FLASH, input="hi", **options)

    async def post(self, path, **body):
        got = await self._caller.post(self._path("local", path), {"model": "m", **body})
        if got.status != 200:
            raise Refused(got.status, got.body.decode())
        return got.body

    def _path(self, provider, path):
        return f"/{provider}{path}" if self._is_gateway else path


def whole(call, reply, *expected):
    return Case(call, JSON, [json.dumps(reply).encode()], *expected)


def streamed(call, events, *expected):
    async def read_all(clients):
        return [event async for event in await call(clients)]

    return Case(read_all, EVENTS, [sse(event, event.get("type") or event["event_type"]) for event in events], *expected)


def lines(call, *events):
    return Case(call, LINES, [json.dumps(event).encode() + b"\n" for event in events], (20, 4))


def draw(**options):
    return lambda clients: clients.openai.images.generate(model="gpt-image-1.5", prompt="A cat", **options)


def transcribe(model, **options):
    return lambda clients: clients.openai.audio.transcriptions.create(model=model, file=RECORDING, **options)


def speak(model, **options):
    async def call(clients):
        speech = clients.openai.audio.speech.with_streaming_response
        async with speech.create(model=model, voice="alloy", input=SENTENCE, **options) as response:
            return await response.read()

    return call


def rerank(path):
    return lambda clients: clients.post(path, query="cats", documents=["a cat", "a dog"])


CASES = {
    "image": whole(draw(), IMAGES | {"usage": IMAGE_USAGE}, (50, 1_000), IMAGE_PRICE),
    "streamed image": streamed(
        draw(stream=True),
        [
            {"type": "image_generation.partial_image", "b64_json": "A" * 100_000},
            {"type": "image_generation.completed", "b64_json": "B" * 100_000, "usage": IMAGE_USAGE},
        ],
        (50, 1_000),
        IMAGE_PRICE,
    ),
    "image edit": whole(
        lambda clients: clients.openai.images.edit(model="gpt-image-1.5", image=[PICTURE, PICTURE], prompt="A hat"),
        IMAGES | {"usage": IMAGE_USAGE},
        (50, 1_000),
        IMAGE_PRICE,
    ),
    "image variation": whole(lambda clients: clients.openai.images.create_variation(image=PICTURE), IMAGES),
    "transcript by tokens": whole(
        transcribe("gpt-4o-transcribe"), {"text": "Hello", "usage": HEARD_USAGE}, (90, 5), HEARD_PRICE
    ),
    "streamed transcript": streamed(
        transcribe("gpt-4o-transcribe", stream=True),
        [
            {"type": "transcript.text.delta", "delta": "Hello"},
            {"type": "transcript.text.done", "text": "Hello", "usage": HEARD_USAGE},
        ],
        (90, 5),
        HEARD_PRICE,
    ),
    "transcript by seconds": whole(
        transcribe("whisper-1"),
        {"text": "Hello", "usage": {"type": "duration", "seconds": 60}},
        (0, 0),
        ("openai", "whisper-1", {"audio_seconds": 60, "input_audio_seconds": 60}),
    ),
    "translation as plain text": Case(
        lambda clients: clients.openai.audio.translations.create(
            model="whisper-1", file=RECORDING, response_format="text"
        ),
        "text/plain",
        [b"Hello\n"],
        price=("openai", "whisper-1", {"audio_seconds": 10, "input_audio_seconds": 10}),
    ),
    "speech": Case(speak("tts-1"), "audio/mpeg", SOUND, price=("openai", "tts-1", {"input_characters": len(SENTENCE)})),
    "speech as events": Case(
        speak("gpt-4o-mini-tts", stream_format="sse"),
        EVENTS,
        [
            sse({"type": "speech.audio.delta", "audio": "AAAA"}),
            sse({"type": "speech.audio.done", "usage": {"input_tokens": 5, "output_tokens": 60, "total_tokens": 65}}),
        ],
        (5, 60),
        ("openai", "gpt-4o-mini-tts", {}),
    ),
    "video": whole(lambda clients: clients.openai.videos.create(model="sora-2", prompt="A cat"), VIDEO),
    "video from a picture": whole(
        lambda clients: clients.openai.videos.create(model="sora-2", prompt="A cat", input_reference=PICTURE), VIDEO
    ),
    "video edit": whole(lambda clients: clients.openai.videos.edit(prompt="A hat", video=FILM), VIDEO),
    "video extension": whole(
        lambda clients: clients.openai.videos.extend(prompt="More", seconds="4", video=FILM), VIDEO
    ),
    "video remix": whole(lambda clients: clients.openai.videos.remix("video_Ab", prompt="A hat"), VIDEO),
    "decision": whole(
        lambda clients: clients.openai.decisions.create(
            model="gpt-6-luna", input="hi", questions=[{"type": "predicate", "instructions": "It is a greeting."}]
        ),
        {"model": "gpt-6-luna", "answers": [], "usage": {"input_tokens": 30, "output_tokens": 1}},
        (30, 0),
        ("openai-decisions", "gpt-6-luna", {}),
    ),
    "interaction": whole(Clients.interact, INTERACTION, (20, 34), ("google", FLASH, {})),
    "streamed interaction": streamed(
        lambda clients: clients.interact(stream=True), INTERACTION_EVENTS, (20, 34), ("google", FLASH, {})
    ),
    "rerank by total tokens": whole(rerank("/v1/rerank"), {"results": [], "usage": {"total_tokens": 30}}, (30, 0)),
    "rerank by billed tokens": whole(rerank("/v2/rerank"), {"meta": {"billed_units": {"input_tokens": 30}}}, (30, 0)),
    "rerank by searches": whole(rerank("/v2/rerank"), {"meta": {"billed_units": {"search_units": 1}}}),
    "ollama chat": lines(
        lambda clients: clients.post("/api/chat", messages=HI), {"message": {"content": "Hello"}}, OLLAMAS_END
    ),
    "ollama generate": lines(
        lambda clients: clients.post("/api/generate", prompt="hi"), {"response": "Hello"}, OLLAMAS_END
    ),
    "ollama chat, whole": whole(
        lambda clients: clients.post("/api/chat", messages=HI, stream=False), OLLAMAS_END, (20, 4)
    ),
    "ollama embed": whole(
        lambda clients: clients.post("/api/embed", input="hi"), {"embeddings": [[0.5]], "prompt_eval_count": 3}, (3, 0)
    ),
}


@pytest.fixture(params=CASES)
def case(request, provider):
    case = CASES[request.param]
    provider.usually = sending(*case.pieces, content_type=case.content_type)
    return case


def without_boundary(seen):
    """The SDK makes up a new one for each form."""
    boundary = seen.headers["content-type"].partition("boundary=")[2]
    return seen.body.replace(boundary.encode(), b"") if boundary else seen.body


async def test_a_call_passes_as_it_would_without_the_gateway_and_is_recorded(start, stack, provider, case):
    gateway = await start()
    directly = await case.call(Clients(Caller(stack, provider.url), is_gateway=False))
    assert await case.call(Clients(gateway)) == directly
    direct, relayed = provider.seen
    assert relayed.path == direct.path
    assert without_boundary(relayed) == without_boundary(direct)

    record = await gateway.record()
    usage = record.usage
    assert record.outcome == "ok"
    assert record.gate
    assert (None if usage.estimated else (usage.input, usage.output)) == case.tokens
    assert usage.input or case.tokens
    if case.price:
        price_list, model, units = case.price
        tokens = {"input_tokens": usage.input, "output_tokens": usage.output}
        assert record.dollars == published_dollars(price_list, model, **tokens, **units)
    else:
        assert (record.dollars, record.unpriced) == (None, True)


async def test_a_spent_budget_refuses_it(start, provider, case):
    gateway = await start(budgets=[{"calls": 1, "per": "day"}])
    clients = Clients(gateway)
    await case.call(clients)
    with pytest.raises(Exception, match="Swarmgate: The budget") as refused:
        await case.call(clients)
    assert refused.value.status_code == 429
    assert len(provider.seen) == 1
    assert (await gateway.record(2)).outcome == "budget"


async def test_what_images_cost_spends_a_budget_in_dollars(start, provider):
    provider.usually = sending(*CASES["image"].pieces, content_type=JSON)
    clients = Clients(await start(budgets=[{"usd": 0.03, "per": "day"}]))
    await draw()(clients)
    with pytest.raises(openai.RateLimitError, match="The budget"):
        await draw()(clients)


async def test_the_model_that_writes_an_svg_is_billed_too(start, provider):
    tokens = {"input_tokens": 300, "output_tokens": 2_000}
    reply = IMAGES | {"usage": IMAGE_USAGE, "svg_usage": {"model": "gpt-6.2-sol", **tokens}}
    provider.usually = sending(*CASES["image"].pieces, content_type=JSON)
    provider.script.append(sending(json.dumps(reply).encode(), content_type=JSON))
    gateway = await start()
    await draw(output_format="svg")(Clients(gateway))
    await draw()(Clients(gateway))
    difference = (await gateway.record(1)).dollars - (await gateway.record(2)).dollars
    assert difference == published_dollars("openai", "gpt-6.2-sol", **tokens)


async def test_speech_is_heard_as_it_arrives_and_holds_its_slot_until_it_ends(start, provider):
    may_end = asyncio.Event()

    async def speak_slowly(request, seen):
        response = await sending(SOUND[0], content_type="audio/mpeg")(request, seen)
        await may_end.wait()
        await response.write(SOUND[1])
        return response

    provider.usually = speak_slowly
    gateway = await start({"limits": {"concurrency": 1}})
    clients = Clients(gateway)
    speech = clients.openai.audio.speech.with_streaming_response
    async with speech.create(model="m", voice="alloy", input=SENTENCE) as response:
        pieces = response.iter_bytes(len(SOUND[0]))
        assert await anext(pieces) == SOUND[0]
        with pytest.raises(openai.APIStatusError, match="Swarmgate"):
            await speak("m", extra_headers=ours(max_wait=0))(clients)
        may_end.set()
        assert [piece async for piece in pieces] == [SOUND[1]]
    await until(lambda: gateway.running == 0)
    assert len(provider.seen) == 1


async def test_a_video_that_was_made_with_the_gateways_key_can_be_fetched_with_it(start, provider):
    provider.usually = sending(json.dumps(VIDEO).encode(), content_type=JSON)
    videos = (await start(api_key="sk-gateway")).openai().videos
    video = await videos.create(model="sora-2", prompt="A cat")
    await videos.retrieve(video.id)
    await videos.download_content(video.id)
    assert [seen.headers["authorization"] for seen in provider.seen] == ["Bearer sk-gateway"] * 3
