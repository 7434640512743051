import pytest

from tests.support.provider import error
from tests.support.running import until

KEYS = [{"name": "ops", "key": "key-of-ops", "scopes": ["admin"]}, {"name": "ci", "key": "key-of-ci"}]


@pytest.mark.parametrize("name", ["openai/m", "openai%2Fm"])
async def test_a_reset_ends_a_pause_for_every_callers_key(start, provider, name):
    provider.usually = error(429, {"retry-after": "100"})
    gateway = await start()
    client = gateway.openai()
    for _ in range(10):
        gateway.later(client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}]))
    await until(lambda: gateway.waiting == 10)
    paused = await gateway.gate("openai/m")
    assert paused["waiting"] == 10
    assert paused["notes"][0].startswith("Paused for")

    assert (await gateway.post(f"/api/gates/{name}/reset")).json == {"gates": [paused["name"]]}
    after = await gateway.gate("openai/m")
    assert after["state"] == "up"
    assert after["notes"] == []


async def test_only_an_admin_may_reset_and_a_mistyped_name_gets_a_hint(start):
    gateway = await start(keys=KEYS, tools={"search": {}})
    assert (await gateway.post("/api/gates/search/reset", key="key-of-ci")).status == 403
    assert (await gateway.post("/api/gates/search/reset", key="key-of-ops")).status == 200
    mistyped = await gateway.post("/api/gates/serch/reset", key="key-of-ops")
    assert mistyped.status == 404
    assert "search" in mistyped.message
