import aiohttp
import pytest

from swarmgate.transport import connections as connections_module
from swarmgate.transport.connections import Connections


@pytest.fixture(params=["direct", "session"])
def sender(request, monkeypatch):
    """Runs a test once with each way of sending."""
    if request.param == "session":
        monkeypatch.setattr(connections_module, "DIRECT_SENDER_VERSIONS", ())
    elif not connections_module.suits_direct_sender(aiohttp.__version__):
        pytest.skip(f"The direct sender is not used with aiohttp {aiohttp.__version__}.")
    return request.param


@pytest.fixture
def open_connections(sender, stack):
    def open_connections(*arguments):
        connections = Connections(*arguments)
        stack.push_async_callback(connections.close)
        return connections

    return open_connections


@pytest.fixture
async def connections(open_connections):
    return open_connections()
