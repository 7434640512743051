"""Growing conversations at two real llama.cpp servers, beside round robin: cached tokens and time to first token.

Both ways get fresh servers with llama.cpp's default caches, the same questions and the same pauses. Round robin is
done by the callers themselves, so it pays for no proxy. The model's answers mean nothing, and have a fixed length.
"""

import argparse
import asyncio
import itertools
import random
import statistics
import time
from contextlib import AsyncExitStack, ExitStack
from typing import NamedTuple

import openai

from benchmarks.common import quantile, show
from tests.support.llama import DISTILGPT2, llama_server
from tests.support.processes import served

REPLICAS = 2
SLOTS = 4
CONVERSATIONS = 6
TURNS = 7
# A conversation must end within the model's context of 1,024 tokens.
OPENING_WORDS = 250
QUESTION_WORDS = 70
ANSWER_TOKENS = 12
PAUSE_SECONDS_MAX = 1.5  # Without pauses, conversations keep in step, and round robin is always right or always wrong.
RUN_SECONDS_MAX = 90
WORDS = ["river", "stone", "market", "engine", "letter", "garden", "window", "signal", "bridge", "winter", "paper"]


class Question(NamedTuple):
    pause_seconds: float
    text: str


class Turn(NamedTuple):
    is_first: bool
    first_token_seconds: float
    prompt_tokens: int
    cached_tokens: int


def script_of(seed):
    """The questions of each conversation."""
    rng = random.Random(seed)
    lengths = [OPENING_WORDS, *[QUESTION_WORDS] * (TURNS - 1)]
    return [
        [Question(rng.uniform(0, PAUSE_SECONDS_MAX), " ".join(rng.choices(WORDS, k=length))) for length in lengths]
        for _ in range(CONVERSATIONS)
    ]


async def take_turn(client, messages):
    """Adds the answer to the messages."""
    began_at = time.perf_counter()
    stream = await client.chat.completions.create(
        model=DISTILGPT2,
        messages=messages,
        max_tokens=ANSWER_TOKENS,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    )
    first_token_seconds = None
    answer = ""
    async for chunk in stream:
        if chunk.choices and chunk.choices[0].delta.content:
            first_token_seconds = first_token_seconds or time.perf_counter() - began_at
            answer += chunk.choices[0].delta.content
    usage = chunk.usage
    turn = Turn(len(messages) == 1, first_token_seconds, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens)
    messages.append({"role": "assistant", "content": answer})
    return turn


async def converse(clients, questions):
    messages = []
    turns = []
    for question in questions:
        await asyncio.sleep(question.pause_seconds)
        messages.append({"role": "user", "content": question.text})
        turns.append(await take_turn(next(clients), messages))
    return turns


async def play(script, base_urls):
    """Each call goes to the next of the URLs. Returns all turns, and the seconds that they took together."""
    async with AsyncExitStack() as stack, asyncio.timeout(RUN_SECONDS_MAX):
        clients = [openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) for url in base_urls]
        rotation = itertools.cycle([await stack.enter_async_context(client) for client in clients])
        began_at = time.perf_counter()
        conversations = await asyncio.gather(*(converse(rotation, questions) for questions in script))
        return [turn for turns in conversations for turn in turns], time.perf_counter() - began_at


def run(seed, *, through_gateway):
    with ExitStack() as stack:
        servers = [llama_server(DISTILGPT2, SLOTS, threads=1, options=["--metrics"]) for _ in range(REPLICAS)]
        urls = [stack.enter_context(server) for server in servers]
        if through_gateway:
            local = {"api": "compatible", "base_url": urls, "server": "llama.cpp", "models": {DISTILGPT2: {}}}
            gateway = stack.enter_context(served({"providers": {"local": local}}))
            urls = [f"{gateway.url}/local/v1"]
        return asyncio.run(play(script_of(seed), urls))


def figures(runs):
    """A conversation's first turn can find nothing in a cache, so its time is given apart."""
    turns = [turn for its_turns, _ in runs for turn in its_turns]
    prompt_tokens = sum(turn.prompt_tokens for turn in turns)
    cached_tokens = sum(turn.cached_tokens for turn in turns)
    first_seconds = [turn.first_token_seconds for turn in turns if turn.is_first]
    later_seconds = [turn.first_token_seconds for turn in turns if not turn.is_first]
    return {
        "Cached": f"{cached_tokens / prompt_tokens:.0%}",
        "Tokens read a run": f"{(prompt_tokens - cached_tokens) / len(runs):,.0f}",
        "First token, first turn": f"{statistics.median(first_seconds):.2f} s",
        "Later turns, p50": f"{statistics.median(later_seconds):.2f} s",
        "p95": f"{quantile(later_seconds, 95):.2f} s",
        "All done": f"{statistics.median(seconds for _, seconds in runs):.1f} s",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 11), metavar="1..10")
    runs = {"Round robin": [], "Swarmgate": []}
    for seed in range(parser.parse_args().seeds):
        for name in sorted(runs, reverse=bool(seed % 2)):  # They take turns to go first.
            runs[name].append(run(seed, through_gateway=name == "Swarmgate"))
    show(f"{CONVERSATIONS} conversations of {TURNS} turns", {name: figures(its) for name, its in runs.items()})


if __name__ == "__main__":
    main()
