import pytest

from tests.support.running import until

STEPS = {"trivial": [{"model": "small", "max_tokens": {"scale": 0.5}, "thinking_budget": 2000, "temperature": 0.1}]}
BEDROCK = {
    "bedrock": {
        "api": "external",
        "models": {"big": {"limits": {"concurrency": 1}, "steps": STEPS, "price": {"input": 1, "output": 2}}},
    }
}


async def test_a_lease_says_what_to_use(start):
    gateway = await start(providers=BEDROCK)
    ask = {
        "model": "bedrock/big",
        "priority": "trivial",
        "input_tokens": 500,
        "max_tokens": 8000,
        "thinking_budget": 6000,
        "temperature": 1,
    }
    grant = (await gateway.post("/api/leases", ask)).json
    knobs = [grant[name] for name in ("model", "max_tokens", "thinking_budget", "temperature")]
    assert knobs == ["small", 4000, 2000, 0.1]


async def test_a_lease_waits_at_the_gate_and_is_settled_once(start):
    gateway, ask = await start(providers=BEDROCK), {"model": "bedrock/big"}
    first = (await gateway.post("/api/leases", ask)).json
    second = gateway.later(gateway.post("/api/leases", ask))
    await until(lambda: gateway.waiting)
    settle = f"/api/leases/{first['id']}/settle"
    assert [
        (await gateway.post(settle, {"input_tokens": 1_000_000, "output_tokens": 500_000})).status for _ in range(2)
    ] == [200, 404]
    assert (await second).status == 200
    assert gateway.records[0].dollars == 2


async def test_a_lease_that_is_never_settled_expires_on_its_estimate(start):
    gateway = await start(providers=BEDROCK)
    await gateway.post("/api/leases", {"model": "bedrock/big", "input_tokens": 700, "ttl_seconds": 0.05})
    record = await gateway.record()
    assert record.usage.input == 700
    assert record.usage.estimated is True
    assert gateway.running == 0


@pytest.mark.parametrize(
    ("ask", "status"),
    [
        ({}, 400),
        ({"model": "big"}, 400),
        ({"model": "nobody/big"}, 404),
        ({"tool": "nothing"}, 404),
        ({"model": "bedrock/big", "input_tokens": -1}, 400),
    ],
)
async def test_a_bad_ask_is_refused(start, ask, status):
    assert (await (await start(providers=BEDROCK)).post("/api/leases", ask)).status == status


async def test_a_lease_with_an_id_of_its_own_can_be_given_up_while_it_waits(start):
    gateway, own = await start(tools={"db": {"limits": {"concurrency": 1}}}), {"tool": "db", "id": "a" * 16}
    await gateway.post("/api/leases", {"tool": "db"})
    waiting = gateway.later(gateway.post("/api/leases", own))
    await until(lambda: gateway.waiting)
    assert (await gateway.post("/api/leases", own)).status == 409
    assert (await gateway.post(f"/api/leases/{own['id']}/settle")).status == 200
    assert (await waiting)["reason"] == "cancelled"
    assert gateway.waiting == 0
