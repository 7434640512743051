"""Requests and replies that are too large."""

import asyncio
import json
import zlib

from aiohttp import ClientTimeout, web

from benchmarks.limits.cases import CHAT, MEGABYTE, case, flood, gigabyte, nested, task
from swarmgate.dialects import a2a, jsonrpc
from tests.support.clouds import EVENT_STREAM, prelude
from tests.support.keys import ADMIN, ADMIN_ENTRY, order
from tests.support.provider import replying, sse
from tests.support.running import Got, until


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


@case("249,000 empty messages, which are just within the limit", 200)
async def _(gateway):
    gateway.peer.usually = replying({})
    return gateway.post(CHAT, b'{"model":"m","messages":[' + b"{}," * 249_000 + b"{}]}")


@case("15 million numbers, to the mesh", "more than 1,000,000")
async def _(gateway):
    return gateway.post("/mesh", b'{"params":[' + b"1," * 15 * 10**6 + b"1]}")


@case("JSON 400,000 levels deep, to a model", 400)
async def _(gateway):
    return gateway.post(CHAT, b'{"model":"m","tools":' + nested(400_000) + b"}")


@case("JSON 400,000 levels deep, to an MCP tool", 400)
async def _(gateway):
    return gateway.post("/tools/kit", b'{"id":1,"method":"tools/call","params":{"a":' + nested(400_000) + b"}}")


@case("JSON 400,000 levels deep, to the mesh", "nested too deeply")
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


@case("A body that never ends", 408, mostly_waits=True)
async def _(gateway):
    return gateway.request("POST", CHAT, data=stalled(1))


@case("Arriving bodies past 100 MB", 429, queue={"max_megabytes": 100})
async def _(gateway):
    calls = [gateway.later(gateway.request("POST", CHAT, data=stalled(30))) for _ in range(30)]
    return next(asyncio.as_completed(calls))


async def drained(gateway, **members):
    async with gateway.session.post(gateway.url + CHAT, json={"model": "m", **members}) as response:
        async for _ in response.content.iter_any():
            pass
    return Got(response.status, response.headers, b"")


@case("A model's event of 1 GB", 200, "It passes")
async def _(gateway):
    gateway.peer.usually = flood("text/event-stream")
    return drained(gateway, stream=True)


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


@case("A model's reply of 1 GB that begins slowly", 200, "It passes")
async def _(gateway):
    gateway.peer.usually = flood("application/json", opening=b"{", pause_seconds=1)
    return drained(gateway)


@case("A model's error of 1 GB", 502)
async def _(gateway):
    gateway.peer.usually = flood("application/json", status=500)
    return gateway.chat()


@case("A tool's Prometheus page of 1 GB", 200, "It is not read")
async def _(gateway):
    async def status_once_logged():
        await until(lambda: "in one piece" in gateway.process.log.read_text())
        return await gateway.get("/api/status")

    gateway.peer.usually = flood("text/plain")
    await gateway.reload(tools={"db": {"prometheus": {"url": gateway.peer.url, "metric": "depth"}}})
    return status_once_logged()


@case("A caller that stops reading a stream of 1 GB", 200, "The next call gets its slot", mostly_waits=True)
async def _(gateway):
    async def next_in_its_slot():
        async with unread:
            return await gateway.request("POST", CHAT, json={"model": "one-slot"}, timeout=patient)

    gateway.peer.usually, patient = flood("text/event-stream"), ClientTimeout(total=400)
    unread = await gateway.session.post(gateway.url + CHAT, json={"model": "one-slot", "stream": True}, timeout=patient)
    gateway.peer.usually = replying({})
    return next_in_its_slot()


@case("A form of 400,000 parts", 413)
async def _(gateway):
    form = b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n' * 400_000 + b"--b--\r\n"
    headers = {"content-type": "multipart/form-data; boundary=b"}
    return gateway.request("POST", "/openai/v1/audio/transcriptions", headers, data=form)


@case("An MCP batch of 50,000 messages, to the mesh", 400)
async def _(gateway):
    return gateway.post("/mesh/mcp", [jsonrpc.request("ping", {})] * 50_000)


@case("A contextId of 10 MB", "at most 500")
async def _(gateway):
    return gateway.post("/mesh", task(contextId="a" * 10**7))


@case("A page of a million tasks", "100")
async def _(gateway):
    return gateway.post("/mesh", jsonrpc.request(a2a.LIST, {"pageSize": 10**6}))


@case("A reply's header of 1 MB", 502)
async def _(gateway):
    async def reply(request, seen):
        return web.json_response({}, headers={"x-large": MEGABYTE.decode()})

    gateway.peer.usually = reply
    return gateway.chat()


@case("A tool's redirects without end", "more than 5 times", "An MCP error")
async def _(gateway):
    async def reply(request, seen):
        return web.Response(status=307, headers={"location": "/mcp/" if request.path == "/mcp" else "/mcp"})

    gateway.peer.usually = reply
    await gateway.reload(tools={"kit": {"url": f"{gateway.peer.url}/mcp", "protocol": "mcp"}})
    return gateway.post("/tools/kit", jsonrpc.request("tools/call", {"name": "a"}))


@case("A frame of Bedrock's stream of 1 GB", "impossible length", "The stream ends with an error")
async def _(gateway):
    gateway.peer.usually = flood(EVENT_STREAM, opening=prelude(10**9, 0))
    await gateway.reload(providers={"aws": {"api": "bedrock", "base_url": gateway.peer.url, "api_key": "a-key"}})
    return gateway.post("/aws/model/m/converse-stream", {"messages": []})


@case("An agent's answer of 1 GB, in events of 100 kB", "in one piece")
async def _(gateway):
    async def reply(request, seen):
        if request.method == "GET":
            return web.json_response(card)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(10_000):
            await response.write(sse(jsonrpc.envelope(1, {"result": {"artifactUpdate": update}})))
        return response

    artifact = {"artifactId": "a", "parts": [{"text": "x" * 100_000}]}
    update = {"taskId": "t", "contextId": "c", "append": True, "artifact": artifact}
    skills = [{"id": "echo", "name": "echo", "description": "Echoes.", "tags": ["echo"]}]
    card = a2a.card("a", "Echoes.", "1", gateway.peer.url, skills, ("1.0",))
    gateway.peer.usually = reply
    await gateway.register(skills=[])
    return gateway.post("/mesh", task(), capability="echo")


async def status_once_gauges_fail(gateway, cause):
    server = {"api": "compatible", "base_url": f"{gateway.peer.url}/v1", "server": "vllm", "models": {"m": {}}}
    await gateway.reload(providers={"local": server})
    await until(lambda: cause in gateway.process.log.read_text())
    return await gateway.get("/api/status")


@case("A self-hosted server's Prometheus page of 1 GB", 200, "It is not read")
async def _(gateway):
    gateway.peer.usually = flood("text/plain")
    return status_once_gauges_fail(gateway, "in one piece")


@case("A self-hosted server's 200,000 series", 200, "They are not read")
async def _(gateway):
    async def reply(request, seen):
        return web.Response(text="vllm:num_requests_running 1\n" * 200_000)

    gateway.peer.usually = reply
    return status_once_gauges_fail(gateway, "more than 20,000 series")


@case("A key with 10,000 patterns", 400, keys=[ADMIN_ENTRY])
async def _(gateway):
    return order(gateway, models=[f"m{number}*" for number in range(10_000)])


@case("A page of a million keys", 400, keys=[ADMIN_ENTRY])
async def _(gateway):
    return gateway.get("/api/keys?limit=1000000", key=ADMIN)


@case("A search of 30,000 characters, in the live view", 400)
async def _(gateway):
    return gateway.get(f"/_dashboard?filter={'a' * 30_000}")


@case("A search of 400 words, in the ledger", 400)
async def _(gateway):
    return gateway.get(f"/_dashboard/history/calls?q={'+'.join(chr(97 + n % 26) for n in range(400))}")
