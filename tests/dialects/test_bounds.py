"""Whatever a caller or a provider sends, what the gateway keeps of it is small, and the bodies pass unchanged."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest
import redis

from swarmgate.core.knobs import INVALID_WORD, NUMBER_MAX, WORD_LENGTH_MAX
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.gemini import Gemini
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.streams import read_reply
from swarmgate.dialects.wire import SIDE_USAGES_MAX
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.provider import replying
from tests.support.running import HI, until
from tests.support.valkey import valkey

KEPT_BYTES_MAX = 2_000
CHAT = "/openai/v1/chat/completions"
RESPONSES = "/openai/v1/responses"
MESSAGES = "/anthropic/v1/messages"
GEMINI = "/gemini/v1beta/models/m:generateContent"

WORDS = {"3 MB": "x" * 3_000_000, "control characters": "low\r\nx-planted: 1\x00", "not ASCII": "h\u00f6ch\u2028"}
INTEGERS = {"huge": 10**400, "over 64 bits": 2**64, "hugely negative": -(10**30)}
FLOATS = {"huge": 1e308, "infinite": "inf", "not a number": "nan"}


def generation_config(**members):
    return {"generationConfig": members}


# Each place in a body where a knob can be: the path, the values to try, and the members that hold such a value.
KNOBS = {
    "chat effort": (CHAT, WORDS, lambda value: {"reasoning_effort": value}),
    "chat cap": (CHAT, INTEGERS, lambda value: {"max_completion_tokens": value}),
    "chat n": (CHAT, INTEGERS, lambda value: {"n": value}),
    "chat temperature": (CHAT, FLOATS, lambda value: {"temperature": value}),
    "responses effort": (RESPONSES, WORDS, lambda value: {"reasoning": {"effort": value}}),
    "responses cap": (RESPONSES, INTEGERS, lambda value: {"max_output_tokens": value}),
    "responses temperature": (RESPONSES, FLOATS, lambda value: {"temperature": value}),
    "messages effort": (MESSAGES, WORDS, lambda value: {"output_config": {"effort": value}}),
    "messages mode": (MESSAGES, WORDS, lambda value: {"thinking": {"type": value}}),
    "messages budget": (MESSAGES, INTEGERS, lambda value: {"thinking": {"type": "enabled", "budget_tokens": value}}),
    "messages cap": (MESSAGES, INTEGERS, lambda value: {"max_tokens": value}),
    "messages temperature": (MESSAGES, FLOATS, lambda value: {"temperature": value}),
    "gemini level": (GEMINI, WORDS, lambda value: generation_config(thinkingConfig={"thinkingLevel": value})),
    "gemini budget": (GEMINI, INTEGERS, lambda value: generation_config(thinkingConfig={"thinkingBudget": value})),
    "gemini cap": (GEMINI, INTEGERS, lambda value: generation_config(maxOutputTokens=value)),
    "gemini n": (GEMINI, INTEGERS, lambda value: generation_config(candidateCount=value)),
    "gemini temperature": (GEMINI, FLOATS, lambda value: generation_config(temperature=value)),
}


def body_with(members):
    return json.dumps({"model": "m", "messages": HI, **members}).encode()


def ledger_rows(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute("SELECT * FROM calls")]


@pytest.mark.parametrize(("path", "values", "members_with"), KNOBS.values(), ids=KNOBS)
async def test_an_absurd_knob_reaches_the_provider_and_is_kept_only_within_bounds(
    start, stack, provider, tmp_path, path, values, members_with
):
    store_url = stack.enter_context(valkey()).url
    gateway = await start({"steps": {"trivial": [{"model": "small"}]}}, store=store_url)
    for name, value in values.items():
        members = members_with(value)
        body = body_with(members)
        assert (await gateway.post(path, body)).status == 200, name
        arrived_unchanged = provider.seen[-1].body == body
        assert arrived_unchanged, name

        # A call that a step changes has its knobs remembered with its conversation.
        stepped = await gateway.post(path, body, priority="trivial", conversation=name)
        assert stepped.status == 200, name
        assert stepped["changed"] == "model=m>small", name
        knob_is_unchanged = members.items() <= provider.seen[-1].json.items()
        assert knob_is_unchanged, name

    await until(lambda: len(ledger_rows(tmp_path)) == 2 * len(values))
    assert max(len(repr(row)) for row in ledger_rows(tmp_path)) < KEPT_BYTES_MAX
    assert max(len(repr(record)) for record in gateway.records) < KEPT_BYTES_MAX
    with redis.Redis.from_url(store_url) as store:
        turns = store.mget(store.keys("*note:turn:*"))
    assert len(turns) >= len(values)
    assert max(map(len, turns)) < KEPT_BYTES_MAX


# A body of 3 MB would not fit the other model's context, and so would not move.
@pytest.mark.parametrize("effort", ["x" * 100_000, WORDS["control characters"]], ids=["100 kB", "control characters"])
async def test_an_absurd_effort_that_a_step_removes_is_not_repeated_in_the_header(start, provider, tmp_path, effort):
    gateway = await start({"steps": {"trivial": [{"model": "claude-haiku-4-5"}]}})
    reply = await gateway.messages({"output_config": {"effort": effort}}, priority="trivial")
    assert reply["changed"] == f"model=m>claude-haiku-4-5, effort={INVALID_WORD}>default"
    assert provider.seen[0].json["output_config"] == {}
    await until(lambda: ledger_rows(tmp_path))
    (row,) = ledger_rows(tmp_path)
    assert row["asked_effort"] == INVALID_WORD
    assert row["changed"] == reply["changed"]


async def test_a_step_lowers_a_budget_that_is_too_large_for_a_float(start, provider):
    gateway = await start({"steps": {"trivial": [{"thinking_budget": {"scale": 0.5}}]}})
    reply = await gateway.messages({"thinking": {"type": "enabled", "budget_tokens": 10**400}}, priority="trivial")
    assert reply["changed"] == f"thinking_budget={NUMBER_MAX}>{NUMBER_MAX // 2}"
    assert provider.seen[0].json["thinking"]["budget_tokens"] == NUMBER_MAX // 2


@pytest.mark.parametrize(("length", "is_kept"), [(WORD_LENGTH_MAX, True), (WORD_LENGTH_MAX + 1, False)])
def test_an_effort_that_we_do_not_know_is_kept_as_it_is_up_to_the_limit(length, is_kept):
    effort = "x" * length
    knobs = Chat().parse(body_with({"reasoning_effort": effort}), None, False).knobs
    assert knobs.effort == (effort if is_kept else INVALID_WORD)


@pytest.mark.parametrize(
    ("wire", "members"), [(Chat(), {"n": 10**30}), (Gemini(), generation_config(candidateCount=10**30))]
)
def test_the_number_of_answers_is_bounded(wire, members):
    assert wire.parse(body_with(members), "m", False).needs.answers == NUMBER_MAX


@pytest.mark.parametrize("figure", [10**30, 1e300, -5, "many"])
async def test_absurd_usage_from_a_provider_reaches_the_caller_and_counts_as_nothing(start, provider, tmp_path, figure):
    gateway = await start()
    answer = {"choices": [], "usage": {"prompt_tokens": figure, "completion_tokens": 4}}
    provider.script.append(replying(answer))
    assert (await gateway.chat()).json == answer
    await until(lambda: ledger_rows(tmp_path))
    (row,) = ledger_rows(tmp_path)
    assert row["input_tokens"] == 0
    assert row["output_tokens"] == 4


def test_only_so_many_compactions_of_one_reply_are_added_up():
    iterations = [{"type": "compaction", "input_tokens": 10}] * (SIDE_USAGES_MAX + 1)
    reply = msgspec.json.encode({"type": "message", "usage": {"iterations": iterations}})
    sides = read_reply(AnthropicMessages(), reply).side_usages
    assert sum(side.usage.input for side in sides) == 10 * SIDE_USAGES_MAX
