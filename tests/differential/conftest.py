import pytest

from tests.support.running import Running
from tests.transport.raw_server import RawServer


@pytest.fixture
async def server(stack):
    return await stack.enter_async_context(RawServer())


@pytest.fixture
def start(stack, server, tmp_path):
    """Starts a gateway whose providers and tools are all the raw server."""

    async def start(provider=None, url=server.url, **settings):
        base_urls = {"openai": f"{url}/v1", "anthropic": url, "gemini": url}
        providers = {name: {"base_url": base_url, **(provider or {})} for name, base_url in base_urls.items()}
        tools = {"db": {"url": url}, "kit": {"url": url, "protocol": "mcp"}}
        return await Running.start(
            stack, {"data_dir": str(tmp_path), "providers": providers, "tools": tools} | settings
        )

    return start
