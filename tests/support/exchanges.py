"""Replays recorded exchanges with real providers through a gateway, on loopback. Their URLs are never called."""

import asyncio
import base64
import gzip
import json
import random
import struct
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote, urlsplit

from aiohttp import web

from swarmgate.core.record import CallRecord
from tests.support.provider import FakeProvider
from tests.support.running import Got, Running

RECORDINGS = ("exchanges/exchanges.jsonl.gz", "exchanges/more_providers.jsonl.gz")
# By a word in its host: a provider's name in the gateway, its API, and the path of its base URL.
_PROVIDERS = {
    "api.openai.com": ("openai", "openai", "/v1"),
    "api.anthropic.com": ("anthropic", "anthropic", ""),
    "generativelanguage": ("gemini", "gemini", ""),
    "aiplatform": ("vertex", "vertex", ""),
    "bedrock": ("bedrock", "bedrock", ""),
    "openrouter": ("openrouter", "compatible", "/api/v1"),
    "groq": ("groq", "compatible", "/openai/v1"),
    "mistral": ("mistral", "compatible", "/v1"),
    "cerebras": ("cerebras", "compatible", "/v1"),
    "deepseek": ("deepseek", "compatible", ""),
}
_COUNTING_PATHS = ("count_tokens", "count-tokens", "countTokens")
_PIECES_OF_A_LONG_BODY = 200


@dataclass
class Exchange:
    """One request and its reply, read with no code of the gateway's."""

    name: str
    url: str
    request: dict
    status: int
    headers: dict
    body: bytes

    @property
    def provider(self):
        return self._settings[0]

    @property
    def path(self):
        """With its query, as the provider saw it."""
        return "/" + self.url.partition("#")[0].split("/", 3)[3]

    @property
    def gateway_path(self):
        return f"/{self.provider}{self.path.removeprefix(self._settings[2])}"

    @property
    def only_counts(self):
        return self.path.endswith(_COUNTING_PATHS)

    @property
    def is_answered(self):
        return self.status == 200 and not self.only_counts and not any(event.get("error") for event in self.events)

    @property
    def asked_model(self):
        path = urlsplit(self.url).path
        if path.startswith("/model/"):
            return unquote(path.split("/")[2])
        return self.request.get("model") or path.rpartition("/")[2].partition(":")[0]

    @property
    def streams(self):
        return "stream" in self.headers["content-type"].replace("octet-stream", "")

    @cached_property
    def events(self):
        """A whole reply counts as one event."""
        if "amazon.eventstream" in self.headers["content-type"]:
            return list(_amazon_events(self.body))
        if not self.streams:
            return [json.loads(self.body)]
        lines = [line[5:].strip() for line in self.body.splitlines() if line.startswith(b"data:")]
        return [json.loads(line) for line in lines if line != b"[DONE]"]

    @property
    def _settings(self):
        return next(settings for word, settings in _PROVIDERS.items() if word in urlsplit(self.url).hostname)


@dataclass
class Replayed:
    """An exchange, and what became of it on its way through the gateway."""

    exchange: Exchange
    got: Got
    seen: list  # the requests that reached the provider
    record: CallRecord | None

    @property
    def sent(self):
        return json.dumps(self.exchange.request).encode()

    @property
    def is_gated(self):
        return self.record is not None and bool(self.record.gate)

    def changes(self):
        """The names of the parts that did not pass as they were."""
        exchange = self.exchange
        is_same = {
            "status": self.got.status == exchange.status,
            "reply": self.got.body == exchange.body,
            "path": [unquote(each.path) for each in self.seen] == [unquote(exchange.path)],
            "request": all(each.body == self.sent or self._only_asks_for_usage(each) for each in self.seen),
        }
        return [part for part, same in is_same.items() if not same]

    def _only_asks_for_usage(self, seen):
        """The one change that the gateway makes on purpose, since these streams otherwise omit their usage."""
        is_chat_stream = self.exchange.request.get("stream") and seen.path.endswith("chat/completions")
        return is_chat_stream and seen.json == self.exchange.request | {"stream_options": {"include_usage": True}}


def load(path):
    exchanges = []
    for number, line in enumerate(gzip.decompress(path.read_bytes()).splitlines(), 1):
        entry = json.loads(line)
        body = base64.b64decode(entry["body_base64"]) if "body_base64" in entry else entry["body"].encode()
        name = f"{path.name}:{number}"
        exchanges.append(Exchange(name, entry["url"], entry["request"], entry["status"], entry["headers"], body))
    return exchanges


async def replay(exchanges, data_dir):
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(FakeProvider())
        providers = {name: {"api": api, "base_url": provider.url + root} for name, api, root in _PROVIDERS.values()}
        gateway = await Running.start(stack, {"data_dir": str(data_dir), "providers": providers})
        return [await _replay_one(exchange, gateway, provider) for exchange in exchanges]


async def _replay_one(exchange, gateway, provider):
    provider.usually = _in_pieces(exchange)
    provider.seen = []
    gateway.records.clear()
    # Each has an account of its own, so that one's recorded limits and refusals do not hold up the next.
    headers = {"authorization": f"Bearer {exchange.name}", "content-type": "application/json"}
    got = await gateway.request("POST", exchange.gateway_path, headers, data=json.dumps(exchange.request).encode())
    record = None if exchange.only_counts else await gateway.record()
    return Replayed(exchange, got, provider.seen, record)


def _in_pieces(exchange):
    async def behave(request, seen):
        chance = random.Random(exchange.name)
        no_retry = {"x-should-retry": "false"} if exchange.status == 429 else {}
        response = web.StreamResponse(status=exchange.status, headers=exchange.headers | no_retry)
        await response.prepare(request)
        longest = max(64, len(exchange.body) // _PIECES_OF_A_LONG_BODY)
        at = 0
        while at < len(exchange.body):
            size = chance.randint(1, chance.choice((4, longest, longest)))
            await response.write(exchange.body[at : at + size])
            at += size
            await asyncio.sleep(0)  # Otherwise the gateway would read all the pieces at once.
        return response

    return behave


def _amazon_events(body):
    at = 0
    while at < len(body):
        length, headers_length = struct.unpack_from(">II", body, at)
        payload = json.loads(body[at + 12 + headers_length : at + length - 4])
        yield json.loads(base64.b64decode(payload["bytes"])) if "bytes" in payload else payload
        at += length
