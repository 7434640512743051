import asyncio
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.outside import free_port, listens, program, started


@contextmanager
def valkey(*options, port=None):
    """Gives the process, with its `port` and `url`."""
    server, port = program("valkey-server"), port or free_port()
    with (
        TemporaryDirectory() as folder,
        started(
            [server, "--bind", "127.0.0.1", "--port", port, "--save", "", *options], listens(port), cwd=folder
        ) as process,
    ):
        process.port, process.url = port, f"redis://127.0.0.1:{port}/0"
        yield process


@contextmanager
def sentinel(primary, *settings):
    """It watches `primary` as the service `main`, and decides alone. `settings` are lines of its config."""
    server, port = program("valkey-sentinel"), free_port()
    lines = [
        "bind 127.0.0.1",
        f"port {port}",
        f"sentinel monitor main 127.0.0.1 {primary.port} 1",
        "sentinel down-after-milliseconds main 1000",
        "sentinel failover-timeout main 3000",
        *settings,
    ]
    with TemporaryDirectory() as folder:
        config = Path(folder, "sentinel.conf")
        config.write_text("\n".join(lines))
        with started([server, config], listens(port), cwd=folder) as process:
            process.port = port
            yield process


class MovingAddress:
    """A port that leads to one server, like a name in DNS. When it moves, open connections stay where they are."""

    def __init__(self, server):
        self.leads_to = server
        self.connections_made = 0
        self._writers = []

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._forward, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}/0"
        return self

    async def __aexit__(self, *error):
        self._listener.close()
        for writer in self._writers:
            writer.close()
        await self._listener.wait_closed()

    async def _forward(self, reader, writer):
        self.connections_made += 1
        self._writers.append(writer)
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", self.leads_to.port)
        self._writers.append(their_writer)
        await asyncio.gather(_pipe(reader, their_writer), _pipe(their_reader, writer))


async def _pipe(reader, writer):
    with suppress(ConnectionError), closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
