"""Too many of something that a caller or an agent can multiply."""

import asyncio
import string
from itertools import product

from benchmarks.limits.cases import CHAT, MEGABYTE, case, fill, task
from swarmgate.dialects import jsonrpc
from tests.support.keys import ADMIN_ENTRY, make, order
from tests.support.provider import hang, replying
from tests.support.running import until


async def queue_up(gateway, count, body):
    async def all_wait():
        return sum(gate["waiting"] + gate["running"] for gate in (await gateway.status())["gates"]) >= count

    gateway.peer.usually = hang
    for number in range(count):
        gateway.later(gateway.chat(body(number)))
        await asyncio.sleep(0.001)
    await until(all_wait, 120)


# With the default of 10,000, the file descriptors would run out first on a machine that allows only 20,000.
@case("The 5,001st waiting call, with `max_tickets: 5000`", 429, queue={"max_tickets": 5_000})
async def _(gateway):
    await queue_up(gateway, 5_001, lambda _: {"model": "one-slot"})
    return gateway.chat({"model": "one-slot"}, priority="trivial")


@case("Waiting bodies past 100 MB", 429, queue={"max_megabytes": 100})
async def _(gateway):
    body = {"model": "one-slot", "user": MEGABYTE.decode()}
    await queue_up(gateway, 100, lambda _: body)
    return gateway.chat(body, priority="trivial")


@case("The 2,001st busy gate", 429)
async def _(gateway):
    await queue_up(gateway, 2000, lambda number: {"model": f"m{number}"})
    return gateway.chat({"model": "one-more"})


@case("The 257th child of a task", 429)
async def _(gateway):
    await fill(256, lambda number: gateway.post("/api/leases", {"tool": "db"}, task=f"parent/{number}"))
    return gateway.post("/api/leases", {"tool": "db"}, task="parent/one-more")


@case("A task's 12th failure in a row", 429)
async def _(gateway):
    for _ in range(11):
        lease = (await gateway.post("/api/leases", {"tool": "db"}, task="job")).json
        await gateway.post(f"/api/leases/{lease['id']}/settle", {"outcome": "error"})
    return gateway.post("/api/leases", {"tool": "db"}, task="job")


@case("The 5,001st agent", 429)
async def _(gateway):
    await fill(5000, lambda number: gateway.register(f"a{number}"), at_once=1)
    return gateway.register("one-more")


@case("The 50,001st open lease", 429)
async def _(gateway):
    await fill(50_000, lambda _: gateway.post("/api/leases", {"tool": "db", "ttl_seconds": 3600}))
    return gateway.post("/api/leases", {"tool": "db"})


@case("150,000 conversations and tasks, of which the oldest are forgotten", 200)
async def _(gateway):
    def call(number):
        gateway.peer.seen.clear()
        return gateway.chat({"messages": [{"role": "user", "content": f"{number}"}]}, task=number, conversation=number)

    await fill(150_000, call)
    return call("one-more")


@case("150,000 A2A tasks, of whose owners the oldest are forgotten", 200)
async def _(gateway):
    async def call(number):
        gateway.peer.seen.clear()
        asks = {"id": f"{number}", "contextId": f"{number}", "status": {"state": "TASK_STATE_INPUT_REQUIRED"}}
        gateway.peer.usually = replying(jsonrpc.envelope(1, {"result": {"task": asks}}))
        got = await gateway.post("/mesh", task(), capability="echo")
        assert "result" in got.json, got.body
        return got

    await gateway.register(ttl_seconds=3600)
    await fill(150_000, call, at_once=1)
    return call("one-more")


_FORTY_POTS_EACH = [{"agent": "*" * stars, "calls": 9, "per": "month", "each": True} for stars in range(1, 41)]


@case("The 200,001st budget pot", 429, budgets=_FORTY_POTS_EACH)
async def _(gateway):
    await fill(5000, lambda number: gateway.post("/api/leases", {"tool": "db", "ttl_seconds": 0.01}, agent=number))
    return gateway.post("/api/leases", {"tool": "db"}, agent="one-more")


@case("Routing with 1,000 intents ahead", 429)
async def _(gateway):
    await gateway.register()
    calls = [gateway.later(gateway.post("/api/route", {"intent": f"{n} " * 400})) for n in range(1500)]
    await until(lambda: any(call.done() and call.result().status == 429 for call in calls), 120)
    calls += [gateway.later(gateway.post("/api/route", {"intent": "hi"})) for _ in range(100)]
    return next(asyncio.as_completed(calls[-100:]))


@case("The 20,001st run-time key", 409, keys=[ADMIN_ENTRY])
async def _(gateway):
    await fill(20_000, lambda number: make(gateway, f"k{number}"), at_once=10)
    return order(gateway, "one-more")


@case("The next of 20,000 unknown keys", 401, keys=[ADMIN_ENTRY])
async def _(gateway):
    secret = await make(gateway)
    await fill(20_000, lambda number: gateway.chat(key=f"{secret[:-8]}{number:08}"), at_once=500)
    return gateway.chat(key=f"{secret[:-8]}one-more")


@case("The next of 17,000 paths of ungated POSTs", '"other"', "It is counted as `other`")
async def _(gateway):
    def call(number):
        gateway.peer.seen.clear()
        return gateway.post(f"/openai/v1/{paths[number] * 1000}")

    gateway.peer.usually = replying({})
    paths = list(map("".join, product(string.ascii_lowercase, repeat=3)))
    await fill(17_000, call)
    return gateway.get("/metrics")


@case("The next of 105,000 scores, in 3,000 groups", 200, "200; the oldest are forgotten")
async def _(gateway):
    async def scored(number):
        gateway.peer.seen.clear()
        answered = await gateway.chat(agent=f"a{number % 3000}")
        return await gateway.post("/api/outcomes", {"call": answered["call"], "score": number % 2})

    await fill(105_000, scored)
    return scored(0)


@case("The next of 30,000 sub-agents of a coding agent", 200, "200; the oldest are forgotten")
async def _(gateway):
    def call(number):
        gateway.peer.seen.clear()
        headers = {
            "user-agent": "claude-cli/2.1",
            "x-claude-code-session-id": "s",
            "x-claude-code-agent-id": f"{number}",
        }
        return gateway.request("POST", CHAT, headers, json={"model": "m", "messages": []})

    await fill(30_000, call)
    return call("one-more")


_FORTY_WARNING_POTS = [budget | {"calls": 2, "warn_at": 0.1, "enforce": False} for budget in _FORTY_POTS_EACH]


@case("104,000 pots that are not enforced, and warn a webhook that hangs", 200, "200; the rest are only logged")
async def _(gateway):
    async def call(number):
        lease = await gateway.post("/api/leases", {"tool": "db"}, agent=number)
        return await gateway.post(f"/api/leases/{lease.json['id']}/settle", {"outcome": "ok"})

    gateway.peer.usually = hang
    await gateway.reload(tools={"db": {}}, budgets=_FORTY_WARNING_POTS, alerts={"webhook": gateway.peer.url})
    await fill(2600, call)
    await until(lambda: "is not sent to alerts.webhook" in gateway.process.log.read_text(), 120)
    return gateway.post("/api/leases", {"tool": "db"}, agent="one-more")


@case("1,000 views of the ledger at once", 503)
async def _(gateway):
    async def first_refusal():
        views = await asyncio.gather(*(gateway.get("/_dashboard/history/timeline") for _ in range(1000)))
        return max(views, key=lambda got: got.status)

    await fill(1000, lambda _: gateway.chat())
    return first_refusal()
