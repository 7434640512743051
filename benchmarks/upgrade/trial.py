"""Starts the processes of either release, and reports what holds."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tests.support.outside import answers, free_port, started
from tests.support.running import Caller, until
from tests.support.valkey import valkey

OLD, NEW = "old", "new"


class Trial:
    """One part of the benchmark. All that it starts is stopped with its stack."""

    def __init__(self, stack, old_python):
        self.stack = stack
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.failures = 0
        self._pythons = {OLD: old_python, NEW: sys.executable}
        self._logs = []

    def new_store(self):
        return self.stack.enter_context(valkey()).url

    async def node(self, release, settings, port=None):
        """Gives a caller of the node, with its `process` and its `log`. It has a ledger of its own by default."""
        port = port or free_port()
        name = f"{release}-{len(self._logs)}"
        config, log = self.folder / f"{name}.yaml", self.folder / f"{name}.log"
        config.write_text(yaml.safe_dump({"data_dir": str(self.folder / name), **settings}))
        self._logs.append(log)
        node = Caller(self.stack, f"http://127.0.0.1:{port}")
        serving = started(
            [self._pythons[release], "-m", "swarmgate", "serve", "--config", config, "--port", port],
            answers(f"{node.url}/healthz"),
            stderr=self.stack.enter_context(log.open("wb")),
            env=_environment(release),
        )
        node.process = await asyncio.to_thread(self.stack.enter_context, serving)
        node.log = log
        return node

    async def python(self, release, *arguments, **variables):
        """Gives the process, with all that it prints in `stdout`."""
        process = await asyncio.create_subprocess_exec(
            self._pythons[release],
            *map(str, arguments),
            env=_environment(release) | variables,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self.stack.push_async_callback(_kill, process)
        return process

    async def output_of(self, release, *arguments, **variables):
        process = await self.python(release, *arguments, **variables)
        output, _ = await asyncio.wait_for(process.communicate(), 120)
        return output.decode().strip()

    def check(self, claim, found, expected=True):
        if found == expected:
            print(f"  holds  {claim}", flush=True)
        else:
            print(f"  FAILS  {claim}: {found!r}, and not {expected!r}", flush=True)
            self.failures += 1

    async def check_soon(self, claim, look, expected=True):
        """For what takes a moment to reach another node."""

        async def is_as_expected():
            await asyncio.sleep(0.1)
            return await look() == expected

        with suppress(TimeoutError):
            await until(is_as_expected, 10)
        self.check(claim, await look(), expected)

    def check_logs(self):
        texts = [log.read_text() for log in self._logs]
        self.check("No node logged an error", [text for text in texts if "Traceback" in text or " ERROR " in text], [])


async def stop(node):
    node.process.terminate()
    await asyncio.to_thread(node.process.wait)


async def _kill(process):
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


def _environment(release):
    """A PYTHONPATH could put this checkout in the old release's place."""
    return {name: value for name, value in os.environ.items() if release == NEW or name != "PYTHONPATH"}
