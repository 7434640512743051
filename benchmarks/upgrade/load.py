"""Both releases under load, in front of one simulated quota."""

import asyncio

import openai

from benchmarks.common import closed_loop, session, show
from benchmarks.quota import BODY, CONFIGURED, SECONDS, SETTLE_SECONDS, caller, failed, new_provider, settings, watch
from benchmarks.upgrade.trial import NEW, OLD, stop
from swarmgate.sim.demo.http_provider import provider_app, serving

# The model's config, and whether the provider sends rate-limit headers.
QUOTAS = {"Configured": (CONFIGURED, False), "From headers": ({}, True), "From bare 429s": ({}, False)}


async def quotas(trial):
    rows = {}
    for name, (model, sends_headers) in QUOTAS.items():
        rows[f"{name}: old and new"] = await _share_a_quota(trial, (OLD, NEW), model, sends_headers)
    for release in (OLD, NEW):
        rows[f"From bare 429s: both {release}"] = await _share_a_quota(trial, (release, release), {}, False)
    show(f"32 callers at each of two nodes, {SECONDS} s", rows)


async def _share_a_quota(trial, releases, model, sends_headers):
    provider = new_provider()
    async with serving(provider_app(provider, sends_headers=sends_headers)) as url, session() as client:
        config = settings(url, model, store=trial.new_store())
        nodes = [await trial.node(release, config) for release in releases]
        load = asyncio.gather(*(closed_loop(SETTLE_SECONDS + SECONDS, 32, caller(client, node.url)) for node in nodes))
        await asyncio.sleep(SETTLE_SECONDS)
        figures, results = await watch(provider, SECONDS), await load
        await asyncio.gather(*map(stop, nodes))
    first, second = (result[200] for result in results)
    return figures | {"Failed calls": failed(*results), "First node's share": f"{first / (first + second):.0%}"}


async def rolling(trial):
    """Each try of the SDK goes to the next node that is in service, as behind a load balancer."""
    print("A rolling upgrade of three nodes under load")
    provider = new_provider()
    url = await trial.stack.enter_async_context(serving(provider_app(provider)))
    budgets = [{"calls": 1_000_000, "per": "month"}]
    shared = settings(url, CONFIGURED, store=trial.new_store(), budgets=budgets)
    configs = [shared | {"data_dir": str(trial.folder / f"data-{number}")} for number in range(3)]
    nodes = [await trial.node(OLD, config) for config in configs]
    in_service = list(nodes)
    is_over = asyncio.Event()

    async def balance(request):
        in_service.append(in_service.pop(0))
        request.url = request.url.copy_with(port=int(in_service[0].url.rpartition(":")[2]))

    async def call_until_over():
        answers = failures = 0
        while not is_over.is_set():
            try:
                await sdk.chat.completions.create(**BODY)
                answers += 1
            except openai.APIError:
                failures += 1
        return answers, failures

    sdk = nodes[0].openai(http_client=openai.DefaultAsyncHttpxClient(event_hooks={"request": [balance]}))
    trial.stack.callback(is_over.set)
    load = asyncio.gather(*(call_until_over() for _ in range(48)))
    for node, config in zip(nodes, configs, strict=True):
        await asyncio.sleep(4)
        node.process.terminate()
        await asyncio.sleep(0.2)  # The balancer's health check is a moment late.
        in_service.remove(node)
        await asyncio.to_thread(node.process.wait)
        in_service.append(await trial.node(NEW, config))
    await asyncio.sleep(4)
    is_over.set()
    answers, failures = map(sum, zip(*await load, strict=True))
    print(f"  {answers:,} calls were answered, and the provider sent {provider.throttled:,} 429s.")

    async def spent():
        return [budget["spent"] for budget in (await in_service[0].status())["budgets"]]

    trial.check("No call failed", failures, 0)
    await trial.check_soon("The budget counts each call once", spent, [answers])
