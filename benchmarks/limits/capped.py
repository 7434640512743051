"""A gateway and commands that may not have more than a fixed amount of memory."""

import asyncio
import re
import resource
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil
import yaml

from tests.support.processes import served
from tests.support.provider import FakeProvider
from tests.support.running import Caller

CAP_MEGABYTES = 600


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_MEGABYTES * 10**6,) * 2)


class Capped(Caller):
    """A fresh gateway. One fake peer stands for its provider, its tools and its agents."""

    @classmethod
    @asynccontextmanager
    async def started(cls, descriptors=None, **settings):
        def set_limits():
            cap_memory()
            if descriptors:
                resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

        async with AsyncExitStack() as stack:
            peer = await stack.enter_async_context(FakeProvider())
            models = {"one-slot": {"limits": {"concurrency": 1}}}
            usual = {
                "providers": {"openai": {"base_url": f"{peer.url}/v1", "models": models}},
                "tools": {"kit": {"url": peer.url, "protocol": "mcp"}, "db": {"limits": {"concurrency": 10**6}}},
            }
            process = stack.enter_context(served(usual | settings, preexec_fn=set_limits))
            gateway = cls(stack, process.url)
            gateway.peer, gateway.process = peer, process
            yield gateway
            assert (await gateway.get("/healthz")).status == 200
            assert "Traceback" not in (log := process.log.read_text()), log[-3000:]

    async def register(self, name="a", **more):
        listing = {"url": self.peer.url, "skills": [{"id": "echo"}], "ttl_seconds": 600, **more}
        return await self.request("PUT", f"/api/agents/{name}", json=listing)

    async def reload(self, **settings):
        self.process.config.write_text(yaml.safe_dump(settings))
        reloaded = await self.post("/api/reload")
        assert reloaded.status == 200, reloaded.body

    async def connect(self, sent=b""):
        """A plain connection, on which these bytes are sent. It is closed with the gateway."""
        reader, writer = await asyncio.open_connection(*self.url.removeprefix("http://").split(":"))
        self._stack.callback(lambda: writer.transport.abort())  # This also keeps the writer, which closes when freed.
        writer.write(sent)
        return reader, writer

    def peak_megabytes(self):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1000

    def cpu_seconds(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])
