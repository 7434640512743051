"""Each case fills the gateway up to a limit, if it has to, and returns the call that goes past it."""

import asyncio
import json
import zlib

from aiohttp import ClientTimeout, web

from swarmgate.dialects import a2a, jsonrpc
from tests.support.provider import hang, replying
from tests.support.running import Got, until

CHAT = "/openai/v1/chat/completions"
MEGABYTE = b"x" * 10**6
CASES = {}


def case(name, expected, **settings):
    """`expected` is the status, or words of the reply."""
    return lambda prepare: CASES.setdefault(name, (prepare, expected, settings))


def task(**members):
    return jsonrpc.request(a2a.SEND, {"message": a2a.new_message("hi") | members})


def nested(levels):
    return b"[" * levels + b"]" * levels


async def fill(count, call, at_once=50):
    async def caller():
        for number in numbers:
            await call(number)

    numbers = iter(range(count))
    await asyncio.gather(*(caller() for _ in range(at_once)))


async def gigabyte():
    for _ in range(1000):
        yield MEGABYTE


def flood(content_type):
    async def reply(request, seen):
        response = web.StreamResponse(headers={"content-type": content_type})
        await response.prepare(request)
        async for chunk in gigabyte():
            await response.write(chunk)
        return response

    return reply


@case("A body of 1 GB", 413)
async def _(gateway):
    return gateway.request("POST", CHAT, data=gigabyte())


@case("A gzip body that unpacks to 1 GB", 413)
async def _(gateway):
    packer = zlib.compressobj(wbits=31)
    packed = b"".join([packer.compress(chunk) async for chunk in gigabyte()]) + packer.flush()
    return gateway.request("POST", CHAT, {"content-encoding": "gzip"}, data=packed)


@case("10 million empty messages", 413)
async def _(gateway):
    return gateway.post(CHAT, b'{"model":"m","messages":[' + b"{}," * 10**7 + b"{}]}")


@case("Just within that limit: 249,000", 200)
async def _(gateway):
    gateway.peer.usually = replying({})
    return gateway.post(CHAT, b'{"model":"m","messages":[' + b"{}," * 249_000 + b"{}]}")


@case("15 million numbers, to the mesh", "more than 1,000,000")
async def _(gateway):
    return gateway.post("/mesh", b'{"params":[' + b"1," * 15 * 10**6 + b"1]}")


@case("JSON 400,000 levels deep, to a model", 400)
async def _(gateway):
    return gateway.post(CHAT, b'{"model":"m","tools":' + nested(400_000) + b"}")


@case("The same, to an MCP tool", 400)
async def _(gateway):
    return gateway.post("/tools/kit", b'{"id":1,"method":"tools/call","params":{"a":' + nested(400_000) + b"}}")


@case("The same, to the mesh", "nested too deeply")
async def _(gateway):
    return gateway.post("/mesh", json.dumps(task(metadata=0)).encode().replace(b": 0}", b":" + nested(400_000) + b"}"))


@case("A header of 1 MB", 400)
async def _(gateway):
    return gateway.chat(agent=MEGABYTE.decode())


@case("1,000 headers", 400)
async def _(gateway):
    return gateway.request("GET", "/healthz", {f"x-{number}": "1" for number in range(1000)})


@case("A name of 5,000 characters", 400)
async def _(gateway):
    return gateway.chat(agent="a" * 5000)


@case("A task 400 levels deep", 413)
async def _(gateway):
    return gateway.chat(task="/".join("a" * 400))


@case("A registration of 1 GB", 413)
async def _(gateway):
    return gateway.request("PUT", "/api/agents/a", data=gigabyte())


@case("5,000 skills", 400)
async def _(gateway):
    return gateway.register(skills=[{"id": str(number)} for number in range(5000)])


@case("An intent of 200,000 characters", 400)
async def _(gateway):
    return gateway.post("/api/route", {"intent": "a" * 200_000})


@case("A description of 200,000 characters", 400)
async def _(gateway):
    return gateway.register(description="a" * 200_000)


@case("10,000 context keys", 400)
async def _(gateway):
    return gateway.post("/api/route", {"intent": "a", "context": list(map(str, range(10_000)))})


@case("A message that refers to 100,000 tasks", "at most 20")
async def _(gateway):
    return gateway.post("/mesh", task(referenceTaskIds=["a"] * 100_000))


async def stalled(megabytes):
    for _ in range(megabytes):
        yield MEGABYTE
    await asyncio.Event().wait()


@case("A body that never ends", 408)
async def _(gateway):
    return gateway.request("POST", CHAT, data=stalled(1))


@case("Arriving bodies past 100 MB", 429, queue={"max_megabytes": 100})
async def _(gateway):
    calls = [gateway.later(gateway.request("POST", CHAT, data=stalled(30))) for _ in range(30)]
    return next(asyncio.as_completed(calls))


@case("A model's event of 1 GB, which passes", 200)
async def _(gateway):
    async def drained():
        async with gateway.session.post(gateway.url + CHAT, json={"model": "m", "stream": True}) as response:
            async for _ in response.content.iter_any():
                pass
        return Got(response.status, response.headers, b"")

    gateway.peer.usually = flood("text/event-stream")
    return drained()


@case("An agent's card of 1 GB", 413)
async def _(gateway):
    gateway.peer.usually = flood("application/json")
    return gateway.register(skills=[])


@case("An agent's reply of 1 GB", "in one piece")
async def _(gateway):
    gateway.peer.usually = flood("application/json")
    await gateway.register()
    return gateway.post("/mesh", task(), capability="echo")


@case("An agent's event of 1 GB", "in one piece")
async def _(gateway):
    gateway.peer.usually = flood("text/event-stream")
    await gateway.register()
    return gateway.post("/mesh", task(), capability="echo")


@case("A model's reply of 1 GB", 502)
async def _(gateway):
    gateway.peer.usually = flood("application/json")
    return gateway.chat()


@case("A tool's Prometheus page of 1 GB", 200)
async def _(gateway):
    async def status_once_logged():
        await until(lambda: "cannot be read: ReplyTooLarge" in gateway.process.log.read_text())
        return await gateway.get("/api/status")

    gateway.peer.usually = flood("text/plain")
    await gateway.reload(tools={"db": {"prometheus": {"url": gateway.peer.url, "metric": "depth"}}})
    return status_once_logged()


@case("A caller that stops reading a stream of 1 GB", 200)
async def _(gateway):
    async def next_in_its_slot():
        async with unread:
            return await gateway.request("POST", CHAT, json={"model": "one-slot"}, timeout=patient)

    gateway.peer.usually, patient = flood("text/event-stream"), ClientTimeout(total=400)
    unread = await gateway.session.post(gateway.url + CHAT, json={"model": "one-slot", "stream": True}, timeout=patient)
    gateway.peer.usually = replying({})
    return next_in_its_slot()


async def queue_up(gateway, count, body):
    async def all_wait():
        return sum(gate["waiting"] + gate["running"] for gate in (await gateway.status())["gates"]) >= count

    gateway.peer.usually = hang
    for number in range(count):
        gateway.later(gateway.chat(body(number)))
        await asyncio.sleep(0.001)
    await until(all_wait, 120)


@case("The 10,001st waiting call", 429)
async def _(gateway):
    await queue_up(gateway, 10_001, lambda _: {"model": "one-slot"})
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


# Files, with the command that reads each and the words of its refusal.
_BOMB = "".join(f"  - &k{n} {{name: a, key: b, agents: *a}}\n" for n in range(1000))
FILES = {
    "A config of 100 MB": ("check", MEGABYTE * 100, "larger than"),
    "A config 100,000 levels deep": ("check", b"rules: " + nested(100_000), "nested too deeply"),
    "A config whose aliases make a million values": (
        "check",
        f"mesh: {{allow: &a [{'a, ' * 1000}]}}\nkeys:\n{_BOMB}".encode(),
        "200,000 values",
    ),
    "A CSV of 10 million calls": ("replay", b"time,input,output\n" + b"1,1,1\n" * 10**7, "2,000,000"),
    "A CSV with a line of 100 MB": ("replay", MEGABYTE * 100, "100,000 characters"),
}
