"""Each piece of work in a ledger counts once, however often it failed."""

import openai
import pytest

from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.sim.replay import notes, recordings, unanswered
from tests.support.provider import error
from tests.support.replays import MIDNIGHT, answered, recorded, replayed, throttled


def tried(at, prompt, retries=0, *, ok=False, task="", **fields):
    caller = {"earlier_attempts": retries, "task": task}
    return (answered if ok else throttled)(at, request_hash=prompt, caller=caller, **fields)


def arrivals(recording):
    return [(call.at - MIDNIGHT, call.outcome) for call in recording.calls]


async def test_the_retries_of_a_real_sdk_are_folded_and_work_that_was_never_answered_is_kept(
    start, stack, provider, tmp_path
):
    gateway = await start(queue={"max_wait_seconds": 0})  # So that the gateway passes each 429 on.
    client = gateway.openai()
    refusal = error(429, {"retry-after-ms": "1"})

    async def ask(text):
        return await client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])

    provider.script += [refusal] * 2
    await ask("Answered at the third try.")
    provider.script += [refusal] * 3
    with pytest.raises(openai.RateLimitError):
        await ask("Never answered. " * 100)
    await stack.aclose()
    recording = recordings.read(tmp_path, None)
    assert (recording.rows, recording.folded, recording.estimated) == (6, 4, 1)
    first, second = recording.calls
    assert second.input_tokens > 10 * first.input_tokens
    assert second.output_tokens == first.output_tokens


@pytest.mark.parametrize("numbers", [(0, 1, 2), (0, 0, 0), (0, 1, 0)], ids=["sdk", "unnumbered", "own loop"])
def test_a_back_off_is_not_taken_for_a_pause(tmp_path, numbers):
    first_turn = [tried(10 * n, 1, numbers[n], ok=n == 2, conversation=f"try-{n}") for n in range(3)]
    recording = recorded(tmp_path, [*first_turn, tried(23, 2, ok=True, conversation="try-2")])
    assert arrivals(recording) == [(0, "ok"), (23, "ok")]
    assert replayed(recording).figures()["mean_task_seconds"] == pytest.approx(1 + 2 + 1)


def test_nor_is_it_between_the_conversations_of_a_task(tmp_path):
    planning = [tried(0, 1, task="t"), tried(30, 1, 1, ok=True, task="t")]
    fan_out = [tried(33, prompt, ok=True, task=f"t/{prompt}") for prompt in (2, 3)]
    assert replayed(recorded(tmp_path, planning + fan_out)).figures()["mean_task_seconds"] == pytest.approx(1 + 2 + 1)


def test_a_new_call_with_the_same_prompt_does_not_pass_for_a_numbered_retry(tmp_path):
    recording = recorded(tmp_path, [tried(0, 1), tried(1, 1, ok=True), tried(2, 1, 1, ok=True)])
    assert [(call.at - MIDNIGHT, call.sdk_retries) for call in recording.calls] == [(0, 1), (1, 0)]


def test_another_prompt_or_a_much_later_call_is_no_retry(tmp_path):
    recording = recorded(tmp_path, [tried(0, 1), tried(1, 2, ok=True), tried(500, 1, ok=True)])
    assert arrivals(recording) == [(0, "error"), (1, "ok"), (500, "ok")]


def test_without_hashes_the_callers_next_call_is_the_retry_unless_the_refusal_was_final(tmp_path):
    rows = [
        throttled(0),
        answered(1, caller={"agent": "other"}),
        answered(2),
        throttled(5, outcome="budget"),
        answered(6),
    ]
    assert arrivals(recorded(tmp_path, rows)) == [(0, "ok"), (1, "ok"), (5, "budget"), (6, "ok")]


def test_a_refused_call_is_sized_by_its_own_agents_calls(tmp_path):
    rows = [
        answered(0, caller={"agent": "brief"}, usage=Usage(100, 10)),
        answered(1, caller={"agent": "wordy"}, usage=Usage(5000, 900)),
        throttled(2, caller={"agent": "wordy"}, request_hash=1),
        throttled(3, caller={"agent": "wordy"}, request_hash=2, forecast_tokens=70, asked_cap=50),
    ]
    sizes = [(call.input_tokens, call.output_tokens) for call in recorded(tmp_path, rows).calls[2:]]
    assert sizes == [(5000, 900), (70, 50)]


def test_every_row_is_accounted_for(tmp_path):
    rows = [
        tried(0, 1),
        tried(1, 1, 1, ok=True),
        tried(2, 2, outcome="rejected", status=400),
        tried(3, 3, outcome="cancelled", attempts=0),
        tried(4, 4, outcome="broken", usage=Usage(1000, 7)),
        tried(5, 5, outcome="left", usage=NO_USAGE, attempts=0),
    ]
    recording = recorded(tmp_path, rows)
    assert (recording.rows, recording.folded, recording.estimated, recording.unfinished) == (6, 1, 1, 1)
    assert recording.left_out == {unanswered.INVALID: 1, unanswered.CANCELLED: 1}
    assert len(notes.on_recording(recording)) == 5
    assert replayed(recording).figures()["dollars"] == pytest.approx(0.003 + 0.00207 + 0.003)


def test_a_ledger_in_which_nothing_was_answered_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no answered model call"):
        recorded(tmp_path, [throttled(0)])
