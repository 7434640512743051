from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.telemetry.stories import story_of
from tests.support.provider import error


def test_a_story_says_how_much_of_a_call_could_not_be_priced():
    record = CallRecord("model", Caller(), "a/m", 0, outcome="ok", usage=Usage(100, 10), unpriced=True)
    assert story_of(record)[-1] == "It could not be priced, so its cost is in no total."
    record.dollars = 0.5
    assert story_of(record)[-1].startswith("Part of what it used could not be priced")


async def test_a_story_says_that_flex_refused_the_call(start, provider):
    models = {"m": {"steps": {"trivial": [{"service_tier": "flex"}]}}}
    gateway = await start(providers={"openai": {"base_url": f"{provider.url}/v1", "models": models}})
    provider.script.append(error(429, code="resource_unavailable"))
    await gateway.chat(priority="trivial")
    story = " ".join(story_of(await gateway.record()))
    assert "The load called for step 1, but flex had no room." in story
    assert "openai/m answered" in story
