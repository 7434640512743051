"""A real PostgreSQL with pgvector, and ways to make it fail."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg

from tests.support.outside import free_port, missing, program, started

SEARCH = "SELECT id FROM items ORDER BY embedding <-> (SELECT embedding FROM items WHERE id = %s) LIMIT 5"


def fill(address, rows):
    with psycopg.connect(address, autocommit=True) as database:
        if not database.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchone():
            missing("pgvector")  # a system's own PostgreSQL often comes without it
        database.execute("CREATE EXTENSION vector")
        database.execute("CREATE TABLE items (id int PRIMARY KEY, embedding vector(128))")
        vector = "ARRAY(SELECT random() FROM generate_series(1, 128) WHERE n = n)::vector"
        database.execute(f"INSERT INTO items SELECT n, {vector} FROM generate_series(1, %s::int) n", [rows])
        database.execute("VACUUM ANALYZE")


@contextmanager
def postgres(rows):
    """Gives the connection string of a database whose `items` hold random vectors."""
    with postgres_server() as address:
        fill(address, rows)
        yield address


def new_database(server_url):
    """Gives the URL of an empty database on that server."""
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as database:
        database.execute(f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


def drop_databases(server_url):
    """Drops all that `new_database` has made on that server, and ends their connections."""
    with psycopg.connect(server_url, autocommit=True) as server:
        for (name,) in server.execute("SELECT datname FROM pg_database WHERE starts_with(datname, 'test_')").fetchall():
            with suppress(psycopg.errors.ObjectInUse):  # A connection was slow to end. The next call tries again.
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def postgres_server():
    """Gives the URL of its first database."""
    with restartable_postgres() as server:
        yield server.url


@contextmanager
def restartable_postgres():
    """Gives a running `Server`."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()


class Server:
    """It keeps its data and its port from one start to the next."""

    def __init__(self, folder):
        self._port = free_port()
        self.url = f"postgresql://test@127.0.0.1:{self._port}/postgres"
        self._data = Path(folder, "data")
        self._running = ExitStack()
        self._options = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            self._options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        initdb = [program("initdb"), "-D", self._data, "-U", "test", "-A", "trust", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **self._options)

    def start(self):
        settings = [
            "listen_addresses=127.0.0.1",
            f"port={self._port}",
            "max_connections=300",
            "unix_socket_directories=",
            "fsync=off",
            "max_parallel_workers_per_gather=0",
        ]
        command = [program("postgres"), "-D", self._data, *(f"-c{setting}" for setting in settings)]
        process = self._running.enter_context(started(command, self._connects, **self._options))
        self._pid = process.pid
        self._running.callback(process.wait)
        self._running.callback(process.send_signal, signal.SIGQUIT)

    def stop(self):
        """It stops as in a crash."""
        self._running.close()

    @contextmanager
    def frozen(self):
        """All of its processes stand still, and their connections stay open."""
        processes = [psutil.Process(self._pid)]
        processes[0].suspend()  # First, so that it starts no further child.
        processes += processes[0].children()
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _connects(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError as error:
            raise OSError from error


class Cable:
    """A proxy on the way to a database, whose faults a test chooses. Enter it, and then use its `url`."""

    def __init__(self, database_url):
        self.answers_lost = 0
        self._target_port = urlsplit(database_url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = database_url.replace(f":{self._target_port}/", f":{self._listener.getsockname()[1]}/")
        self._sockets = []
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._last_words = None
        self._unanswered = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self._flowing.set()
        _hang_up(self._listener)
        for each in (self._listener, *self._sockets):
            each.close()

    def cut(self):
        """Ends every connection, and each new one at once."""
        self._is_cut = True
        _hang_up(*self._sockets)

    def freeze(self):
        """Connections stay open, and new ones are accepted, but nothing gets through."""
        self._flowing.clear()

    def freeze_after(self, words):
        """The first request with these bytes in it is the last that gets through."""
        self._last_words = words

    def lose_answer_to(self, words):
        """The next request with these bytes in it is carried out, and its connection ends in place of the answer."""
        self._unanswered = words

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    @property
    def is_frozen(self):
        return not self._flowing.is_set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._is_cut:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets += [client, server]
                doomed = threading.Event()
                for carry in (self._carry_requests, self._carry_answers):
                    threading.Thread(target=carry, args=(client, server, doomed), daemon=True).start()

    def _carry_requests(self, client, server, doomed):
        with suppress(OSError):
            for data in self._received(client):
                if self._unanswered and self._unanswered in data:
                    self._unanswered = None
                    doomed.set()
                if self._last_words and self._last_words in data:
                    self._last_words = None
                    self.freeze()
                server.sendall(data)
        _hang_up(client, server)

    def _carry_answers(self, client, server, doomed):
        with suppress(OSError):
            for data in self._received(server):
                if doomed.is_set():
                    self.answers_lost += 1
                    break
                client.sendall(data)
        _hang_up(client, server)

    def _received(self, source):
        """A frozen cable does not pass on the end of a connection either."""
        while True:
            data = source.recv(1 << 20)
            self._flowing.wait()
            if not data:
                return
            yield data


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
