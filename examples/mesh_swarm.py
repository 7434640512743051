"""A swarm of worker processes. While tasks flow, one is killed and a new skill joins, and no caller changes.

Run it with: swarmgate run -- python examples/mesh_swarm.py
"""

import asyncio
import subprocess
import sys
from collections import Counter

import swarmgate

SKILLS = {
    "review": ("Reviews code for security flaws", ["Is this login handler safe?", "Look for SQL injection"]),
    "translate": ("Translates text between languages", ["Put this into French", "What does this mean in English?"]),
}


def be_a_worker(name):
    skill = name.partition("-")[0]
    description, examples = SKILLS[skill]

    @swarmgate.worker(description, skill=skill, examples=examples, name=name)
    async def work(job):
        await asyncio.sleep(0.05)
        return f"{name} did: {job.text}"

    work.run()


async def until_routable(capability):
    for _ in range(600):
        try:
            return await swarmgate.delegate("Hello", capability=capability)
        except swarmgate.NoAgent:
            await asyncio.sleep(0.1)
    raise TimeoutError(f"no worker for {capability} came up")


async def wave(title, intent):
    ends = await asyncio.gather(*(swarmgate.delegate(intent) for _ in range(12)), return_exceptions=True)
    print(f"{title}: {dict(sorted(Counter(getattr(end, 'agent', type(end).__name__) for end in ends).items()))}")


async def main():
    swarmgate.connect()
    workers = {name: subprocess.Popen([sys.executable, __file__, name]) for name in ("review-1", "review-2")}
    try:
        await until_routable("review")
        await asyncio.sleep(2)
        await wave("Two reviewers", "Check this handler for security holes")
        workers["review-1"].kill()
        workers["review-1"].wait()
        await wave("One is killed", "Check this handler for security holes")
        await wave("Nobody translates yet", "Translate good morning into Spanish")
        workers["translate-1"] = subprocess.Popen([sys.executable, __file__, "translate-1"])
        await until_routable("translate")
        await wave("A translator joins", "Translate good morning into Spanish")
    finally:
        for process in workers.values():
            process.terminate()
            process.wait()


if len(sys.argv) > 1:
    be_a_worker(sys.argv[1])
else:
    asyncio.run(main())
