"""A gateway with one model at two deployments, and calls whose figures are easy to check."""

from tests.support.provider import Says, answer
from tests.support.running import until


def regions(provider, deployments=("east/m", {"model": "west/m", "order": 2})):
    """The providers of a config. `openai/m` goes to the east, which has one slot, and then to the west."""
    at_provider = {"api": "openai", "base_url": f"{provider.url}/v1", "api_key": "stored"}
    return {
        "openai": at_provider | {"models": {"m": {"deployments": list(deployments)}}},
        "east": at_provider | {"models": {"m": {"limits": {"concurrency": 1}}}},
        "west": at_provider | {"models": {"m": {"limits": {"concurrency": 1}}}},
    }


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


async def three_east_and_one_west(gateway, provider):
    """The east reads 80% of its input from the cache, and the west none. That is 60% of the whole."""
    provider.hold(Says(input=1000, cached=800))
    held = gateway.later(gateway.chat(saying("first")))
    await until(lambda: provider.open)
    provider.script.append(answer(Says(input=1000)))
    assert (await gateway.chat(saying("spilled")))["deployment"] == "west/m"
    provider.release(3)
    assert (await held)["deployment"] == "east/m"
    for text in ("third", "fourth"):
        assert (await gateway.chat(saying(text)))["deployment"] == "east/m"
    await gateway.record(4)
