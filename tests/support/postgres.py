"""A real PostgreSQL with pgvector."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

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


@contextmanager
def postgres_server():
    """Gives the URL of its first database."""
    initdb, server, port = program("initdb"), program("postgres"), free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        data, address = Path(folder, "data"), f"postgresql://test@127.0.0.1:{port}/postgres"
        subprocess.run(
            [initdb, "-D", data, "-U", "test", "-A", "trust", "--no-sync"],
            check=True,
            capture_output=True,
            cwd=folder,
            **user,
        )
        options = [
            "listen_addresses=127.0.0.1",
            f"port={port}",
            "max_connections=300",
            "unix_socket_directories=",
            "fsync=off",
            "max_parallel_workers_per_gather=0",
        ]

        def connects():
            try:
                psycopg.connect(address).close()
            except psycopg.OperationalError as error:
                raise OSError from error

        with started(
            [server, "-D", data, *(f"-c{option}" for option in options)], connects, cwd=folder, **user
        ) as process:
            try:
                yield address
            finally:
                process.send_signal(3)
                process.wait()
