"""Runs a scene in a network namespace that has only loopback, so that no coding agent can reach anything else.

A scene is a coroutine function at the top of a module. It gets a Stage and any arguments, and returns what JSON can
hold. `play` is called from outside the namespace, and everything else here runs inside it.
"""

import asyncio
import functools
import inspect
import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp

import yaml

from tests.support.coding_agents import clients
from tests.support.coding_agents.provider import PROMPT, serving

SWARMGATE = [sys.executable, "-m", "swarmgate"]
PROVIDER_KEY = "made-up-key-of-the-gateway"
_ROOT = Path(__file__).parents[3]
_ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def _outer_environment():
    return {"PATH": os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"]), "LANG": "C.UTF-8"}


@functools.cache
def can_isolate():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_ISOLATED, "true"], env=_outer_environment(), capture_output=True).returncode == 0


def play(scene, *arguments, timeout_seconds=170):
    """Runs `scene(stage, *arguments)` in a process and a namespace of its own, and gives its result."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        order = {"file": inspect.getfile(scene), "name": scene.__name__, "arguments": arguments, "folder": folder}
        command = [*_ISOLATED, sys.executable, "-m", __name__, json.dumps(order | {"seconds": timeout_seconds})]
        ran = subprocess.run(command, cwd=_ROOT, env=_outer_environment(), capture_output=True, text=True)
        if ran.returncode:
            raise RuntimeError(f"The scene {scene.__name__} failed:\n{ran.stderr}")
        return json.loads(Path(folder, "result.json").read_text())


class Stage:
    """What a scene works with: a provider, a scratch folder, and ways to start gateways and clients."""

    def __init__(self, provider, folder):
        self.provider = provider
        self.folder = folder

    def environment(self, name, **options):
        """A client's whole environment, with a new home folder."""
        return clients.environment_of(name, Path(mkdtemp(prefix="home-", dir=self.folder)), **options)

    def config(self, **settings):
        """Writes a config whose three providers lead to ours, and gives its path. `settings` replace top-level keys."""
        urls = {"openai": f"{self.provider.url}/v1", "anthropic": self.provider.url, "gemini": self.provider.url}
        providers = {name: {"base_url": url, "api_key": PROVIDER_KEY} for name, url in urls.items()}
        file = Path(mkdtemp(prefix="gateway-", dir=self.folder), "swarmgate.yaml")
        file.write_text(yaml.safe_dump({"providers": providers, **settings}))
        return file

    @asynccontextmanager
    async def gateway(self, config):
        """Runs `swarmgate serve`, and gives its URL. Its ledger is complete once this has ended."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        process = await asyncio.create_subprocess_exec(*SWARMGATE, "serve", "--config", config, "--port", str(port))
        try:
            while not _listens(port):
                if process.returncode is not None:
                    raise RuntimeError("The gateway did not start.")
                await asyncio.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()

    async def run(self, command, environment, timeout_seconds=120):
        """Runs a command in an empty project folder. Its status is None if it had to be stopped."""
        project = Path(environment["HOME"], "project")
        project.mkdir(exist_ok=True)
        started_at = time.monotonic()
        # A pipe would stay open for as long as any process that the client left behind.
        with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            process = await asyncio.create_subprocess_exec(
                *map(str, command), env=environment, cwd=project, start_new_session=True, **streams
            )
            try:
                status = await asyncio.wait_for(process.wait(), timeout_seconds)
            except TimeoutError:
                status = None
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
            seconds = time.monotonic() - started_at
            stdout.seek(0)
            stderr.seek(0)
            return {"status": status, "stdout": stdout.read(), "stderr": stderr.read(), "seconds": seconds}

    async def ask(self, name, prompt=PROMPT, *, gateway_url=None, **options):
        """Runs a client against a gateway's three providers, or straight against our provider."""
        apis = ("openai", "anthropic", "gemini")
        urls = {api: f"{gateway_url}/{api}" if gateway_url else self.provider.url for api in apis}
        command, variables = clients.pointed_at(name, prompt, urls)
        return await self.run(command, self.environment(name) | variables, **options)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def _perform(order):
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        raise RuntimeError("A scene must be started by `play`, which takes the network away.")
    scene = runpy.run_path(order["file"])[order["name"]]
    folder = Path(order["folder"])
    async with asyncio.timeout(order["seconds"]), serving() as provider:
        result = await scene(Stage(provider, folder), *order["arguments"])
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    asyncio.run(_perform(json.loads(sys.argv[1])))
