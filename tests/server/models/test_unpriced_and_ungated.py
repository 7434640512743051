import logging

import pytest
from typer.testing import CliRunner

from swarmgate.cli import build_app
from swarmgate.runtime.ungated_posts import PATHS_MAX
from tests.support.provider import Says, answer, replying

BUDGETS = [{"per": "day", "usd": 100}]
TOO_NEW = {"model": "claude-too-new-9"}


def warnings_in(caplog):
    return [entry.getMessage() for entry in caplog.records if entry.levelno == logging.WARNING]


async def test_a_model_too_new_for_the_price_list_is_warned_about_and_its_refusal_gives_the_line_to_add(start, caplog):
    gateway = await start(budgets=BUDGETS)
    assert any("providers.anthropic: has no `default_price`" in each for each in warnings_in(caplog))
    got = await gateway.messages(TOO_NEW)
    assert "Add `default_price: {input: 8, output: 40}` under providers.anthropic" in got.message


async def test_a_default_price_applies_only_to_models_that_the_list_lacks(start, provider, caplog):
    provider.usually = answer(Says(input=1000, output=100))
    default = {"default_price": {"input": 8, "output": 40}}
    gateway = await start(budgets=BUDGETS, provider_settings=default)
    assert (await gateway.messages(TOO_NEW)).status == 200
    await gateway.messages({"model": "claude-sonnet-4-6"})
    await gateway.record(2)
    assert [record.dollars for record in gateway.records] == pytest.approx([0.012, 0.0045])
    assert warnings_in(caplog) == []


MEDIA = [
    ("/openai/v1/videos", "sora-2"),
    ("/openai/v1/images/generations", "dall-e-3"),
    ("/gemini/v1beta/models/veo-4:predictLongRunning", "veo-4"),
]


@pytest.mark.parametrize(("path", "model"), MEDIA)
async def test_no_price_for_tokens_covers_media_that_reports_none(start, provider, path, model):
    provider.usually = replying({"id": "made"})
    default = {"default_price": {"input": 8, "output": 40}}
    gateway = await start(budgets=BUDGETS, provider_settings=default)
    assert "Add `price: {per_call: 0.5}` under providers." in (await gateway.post(path, {"model": model})).message
    for models, dollars in ((None, None), ({model: {"price": {"per_call": 2}}}, 2)):
        gateway = await start(models=models, provider_settings=default)
        await gateway.post(path, {"model": model})
        record = await gateway.record()
        assert (record.dollars, record.unpriced) == (dollars, dollars is None)


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("images/generations", {"data": [{}]}),
        ("responses", {"status": "queued"}),
        ("responses", {"status": "completed", "output": [{"type": "image_generation_call"}]}),
    ],
    ids=["an image with no usage", "in the background with no cap", "a tool's image with no usage"],
)
async def test_a_reply_that_shows_work_and_not_its_size_is_marked_unpriced(start, provider, path, reply):
    provider.usually = replying(reply)
    gateway = await start({"price": {"input": 1, "output": 5}})
    await gateway.post(f"/openai/v1/{path}", {"model": "m", "input": "Draw."})
    assert (await gateway.record()).unpriced


def test_check_warns_of_a_budget_that_could_refuse_a_new_model(tmp_path):
    file = tmp_path / "swarmgate.yaml"
    file.write_text(
        "providers: {anthropic: {}, local: {api: compatible, base_url: 'http://a'}}\nbudgets: [{per: day, usd: 5}]\n"
    )
    result = CliRunner().invoke(build_app(), ["check", str(file)])
    assert result.exit_code == 0 and "providers.anthropic: has no `default_price`" in result.output
    assert "providers.local: has no prices" in result.output


async def test_an_ungated_post_is_counted_by_its_path_and_warned_about_once(start, caplog):
    gateway = await start()
    for path in ("batches", "batches", "batches/batch_1/cancel", "batches/batch_2/cancel", "responses/input_tokens"):
        assert (await gateway.post(f"/openai/v1/{path}", {"model": "m"})).status == 200
    await gateway.get("/openai/v1/files")
    counts = {each["path"]: each["calls"] for each in (await gateway.status())["ungated"]}
    assert counts == {"/batches": 2, "/batches/{id}/cancel": 2, "/responses/input_tokens": 1}
    assert [each.split()[1] for each in warnings_in(caplog)] == ["/batches", "/batches/{id}/cancel"]


async def test_a_gemini_path_with_no_version_is_gated_too(start, provider):
    gateway = await start()
    got = await gateway.post("/gemini/models/m:generateContent", {"contents": []})
    assert (got["served-by"], provider.seen[0].path) == ("gemini/m", "/models/m:generateContent")


async def test_made_up_paths_fill_neither_status_nor_the_log(start, caplog):
    gateway = await start()
    for length in range(1, PATHS_MAX + 11):
        await gateway.post(f"/openai/v1/{'x' * length}")
        await gateway.post(f"/openai/v1/{'y' * length}")
    ungated = (await gateway.status())["ungated"]
    assert len(ungated) == len(warnings_in(caplog)) == PATHS_MAX + 1
    assert sum(each["calls"] for each in ungated) == 2 * (PATHS_MAX + 10)


async def test_an_sdk_fetches_a_batchs_results_through_the_gateway(start, provider):
    batch = {"id": "b1", "results_url": f"{provider.url}/v1/messages/batches/b1/results"}
    provider.script.extend([replying(batch), replying({"custom_id": "a"}), replying(batch)])
    gateway = await start(api_key="stored", provider_settings={"pass_paths": ["v1/messages/batches*"]})
    results = await gateway.anthropic().messages.batches.results("b1")
    assert [result.custom_id async for result in results] == ["a"]
    assert [seen.headers["authorization"] for seen in provider.seen] == ["Bearer stored"] * 2
    assert (await gateway.get("/anthropic/v1/messages/batches/b1")).json == batch
