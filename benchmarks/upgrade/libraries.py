"""The library of each release, with the gateway of the other."""

from benchmarks.upgrade import scene
from benchmarks.upgrade.scene import KEY, Scene
from benchmarks.upgrade.trial import NEW, OLD
from tests.support.running import until

WORKER = """
import swarmgate

@swarmgate.worker("Shouts a text", skill="shout", name="shouter")
async def shout(job):
    if job.text == "fail":
        raise ValueError("No.")
    return job.text.upper()

swarmgate.connect()
shout.run()
"""
PROGRAM = """
import asyncio
import swarmgate

async def query():
    async with swarmgate.guard("db"):
        return "rows"

async def hold(entered):
    async with swarmgate.guard("db"):
        entered.set()
        await asyncio.Event().wait()

async def main():
    async with swarmgate.task(max_wait_seconds=3):
        async with swarmgate.lease("anthropic/m", input_tokens=10, max_tokens=5) as lease:
            lease.used(10, 5)
        print(lease.model, *(await swarmgate.fan_out([query])).results.values())
    holder = asyncio.create_task(hold(entered := asyncio.Event()))
    await entered.wait()
    holder.cancel()
    async with swarmgate.task(max_wait_seconds=3):
        print(await query())
    answer = await swarmgate.delegate("hello", capability="shout")
    print(answer.text, answer.agent, answer.state)
    asking = await swarmgate.delegate("ask", capability="echo")
    print(asking.state, (await swarmgate.delegate("more", task_id=asking.task_id)).text)
    for text, capability in (("fail", "shout"), ("hello", "unknown")):
        try:
            await swarmgate.delegate(text, capability=capability)
        except swarmgate.SwarmgateError as error:
            print(type(error).__name__)
    async with swarmgate.task() as task:
        task.cancel()
        await asyncio.sleep(0.5)
        try:
            await query()
        except swarmgate.Refused as error:
            print(error.reason)

swarmgate.connect()
asyncio.run(main())
"""
PRINTED = [
    "m rows",
    "rows",
    "HELLO shouter completed",
    "input-required echo: more",
    "AgentFailed",
    "NoAgent",
    "cancelled",
]
COMMANDS = (["status"], ["agents"], ["route", "shout"], ["cancel", "some-task"])


async def libraries(trial):
    world = await Scene().start(trial.stack)
    for release in (OLD, NEW):
        for workers_release in (OLD, NEW):
            print(f"The {release} gateway, with a worker of the {workers_release} library")
            node = await trial.node(release, world.settings())
            await world.register(node)
            await _check_callers(trial, node, workers_release)
        print(f"The {release} gateway, with the other release's commands")
        for command in COMMANDS:
            arguments = ["-m", "swarmgate", *command, "--url", node.url, "--key", KEY]
            process = await trial.python(NEW if release == OLD else OLD, *arguments)
            output, _ = await process.communicate()
            trial.check(f"swarmgate {command[0]}", output.decode()[-600:] if process.returncode else "", "")


async def _check_callers(trial, node, workers_release):
    async def has_worker():
        return "shouter" in await scene.agents_of(node)

    variables = {"SWARMGATE_URL": node.url, "SWARMGATE_KEY": KEY}
    await trial.python(workers_release, "-c", WORKER, **variables)
    await until(has_worker)
    for release in (OLD, NEW):
        output = await trial.output_of(release, "-c", PROGRAM, **variables)
        trial.check(f"A program of the {release} library", output.splitlines()[-len(PRINTED) :], PRINTED)
