import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn

from tests.support.running import until


@asynccontextmanager
async def asgi_server(make_app, lifespan="auto"):
    """Serves `make_app(url)` with uvicorn in the test's own loop, and gives that URL."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(
        uvicorn.Config(make_app(url), log_level="critical", lifespan=lifespan, timeout_graceful_shutdown=0.2)
    )
    server.capture_signals = nullcontext
    serving = asyncio.create_task(server.serve([listener]))
    await until(lambda: server.started)
    try:
        yield url
    finally:
        server.should_exit = True
        await serving
