"""Three real gateway processes on a real Valkey, in front of one simulated quota."""

import asyncio
import signal
import time
from contextlib import ExitStack

import openai
import psutil
import uvloop

from benchmarks.common import closed_loop, session, show, status_of
from benchmarks.quota import BODY, CONFIGURED, caller, failed, new_provider, settings, watch
from swarmgate.sim.demo.http_provider import provider_app, serving
from tests.support.outside import free_port
from tests.support.processes import served
from tests.support.valkey import valkey


async def one_quota():
    provider, rows = new_provider(), {}
    async with serving(provider_app(provider, sends_headers=False)) as url, session() as client:
        with valkey() as store, ExitStack() as stack:
            busy, light, _ = (stack.enter_context(served(settings(url, CONFIGURED, store=store.url))) for _ in range(3))
            load = asyncio.gather(
                closed_loop(35, 64, caller(client, busy.url)), closed_loop(35, 2, caller(client, light.url))
            )
            await asyncio.sleep(4)
            rows["One busy, one light, one idle"] = await watch(provider, 10)
            store.send_signal(signal.SIGSTOP)
            rows["The store frozen"] = await watch(provider, 10)
            store.send_signal(signal.SIGCONT)
            rows["After it thaws"] = await watch(provider, 10)
            failures = failed(*await load)
    show("10 s each", rows)
    print(f"Failed calls: {failures}")


async def store_cost():
    async with serving(provider_app(new_provider(), sends_headers=False)) as url, session() as client:
        with (
            valkey() as store,
            served({"store": store.url, "tools": {"t": {"url": url, "limits": {"concurrency": 500}}}}) as node,
        ):
            calls = await closed_loop(5, 32, lambda _: status_of(client.get(f"{node.url}/tools/t/none")))
            print(
                "Valkey's own CPU: "
                f"{sum(psutil.Process(store.pid).cpu_times()[:2]) / calls.total() * 1e6:.0f} µs a call"
            )


async def killed_node():
    async with session() as client:
        with valkey() as store, ExitStack() as stack:
            doomed, other = (
                stack.enter_context(served({"store": store.url, "tools": {"t": {"limits": {"concurrency": 2}}}}))
                for _ in range(2)
            )
            for _ in range(2):
                await status_of(client.post(f"{doomed.url}/api/leases", json={"tool": "t"}))
            doomed.kill()
            killed_at = time.monotonic()
            assert await status_of(client.post(f"{other.url}/api/leases", json={"tool": "t"})) == 200
            print(f"A killed node's slots were back after {time.monotonic() - killed_at:.1f} s")


async def rolling_restart():
    """Behind a balancer that, like any, tries the next node when one refuses a connection or is draining."""
    ports, healthy = [free_port() for _ in range(3)], set()

    async def pipe(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        except ConnectionError:
            pass
        finally:
            writer.close()

    async def balance(reader, writer):
        ports.append(ports.pop(0))
        their_reader, their_writer = await asyncio.open_connection(
            "127.0.0.1", next(port for port in ports if port in healthy)
        )
        await asyncio.gather(pipe(reader, their_writer), pipe(their_reader, writer))

    async with (
        serving(provider_app(new_provider())) as url,
        await asyncio.start_server(balance, "127.0.0.1", 0) as balancer,
    ):
        with valkey() as store, ExitStack() as stack:

            async def start(port):
                node = await asyncio.to_thread(
                    stack.enter_context, served(settings(url, CONFIGURED, store=store.url), port=port)
                )
                healthy.add(port)
                return node

            async def call(_):
                try:
                    return bool(await sdk.chat.completions.create(**BODY))
                except openai.APIError:
                    return False

            nodes = {port: await start(port) for port in list(ports)}
            async with openai.AsyncOpenAI(
                base_url=f"http://127.0.0.1:{balancer.sockets[0].getsockname()[1]}/openai/v1", api_key="k"
            ) as sdk:
                load = asyncio.create_task(closed_loop(25, 48, call))
                for port, node in nodes.items():
                    await asyncio.sleep(2)
                    node.terminate()
                    await asyncio.sleep(0.2)  # the balancer's health check is a moment late
                    healthy.discard(port)
                    await asyncio.to_thread(node.wait)
                    await start(port)
                ended = await load
    print(f"A rolling restart of all three: {ended[False]} of {ended.total():,} calls failed")


if __name__ == "__main__":
    for benchmark in (one_quota, store_cost, killed_node, rolling_restart):
        uvloop.run(benchmark())
