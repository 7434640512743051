from contextlib import contextmanager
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
