import os
import secrets
import sqlite3
from contextlib import closing

import psycopg
import pytest

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.outside import free_port
from tests.support.postgres import Cable, new_database


def run(url, statement):
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(statement)


def set_format(address, version):
    with closing(open_ledger(address, write=True)) as database:
        in_file = database.dialect == "sqlite"
        database.execute(f"{'PRAGMA user_version' if in_file else 'UPDATE ledger_format SET version'} = {version}")


async def test_no_ledger_is_created_or_migrated(doctor, ledger_address, ledger_settings):
    for _ in range(2):
        [missing] = await doctor("ledger", **ledger_settings)
        assert missing.verdict == "ok"
        assert "There is none yet" in missing.message

    open_ledger(ledger_address, write=True).close()
    [current] = await doctor("ledger", **ledger_settings)
    assert current.message == f"{ledger_address} opens, and can be written."

    set_format(ledger_address, 1)
    for _ in range(2):
        [older] = await doctor("ledger", **ledger_settings)
        assert older.verdict == "ok"
        assert "will migrate it from format 1" in older.message


async def test_a_ledger_of_a_newer_format(doctor, ledger_address, ledger_settings):
    set_format(ledger_address, 99)
    [finding] = await doctor("ledger", **ledger_settings)
    assert finding.verdict == "failed"
    assert finding.message.startswith(f"{ledger_address} has format 99")
    assert "Upgrade" in finding.remedy


async def test_no_folder_is_made(doctor, tmp_path):
    [finding] = await doctor("ledger", data_dir=str(tmp_path / "new" / "data"))
    assert finding.verdict == "ok"
    assert list(tmp_path.iterdir()) == []


async def test_a_file_that_cannot_be_a_ledger(doctor, tmp_path, monkeypatch):
    file = tmp_path / FILE_NAME
    with closing(sqlite3.connect(file)) as database:
        database.execute("CREATE TABLE other (name TEXT)")
    [foreign] = await doctor("ledger")
    assert foreign.message == f"{file} is not a Swarmgate ledger."

    file.write_text("This is no database. " * 20)
    [damaged] = await doctor("ledger")
    assert "backup" in damaged.remedy

    [under_a_file] = await doctor("ledger", data_dir=str(file / "data"))
    assert f"{file} is no folder" in under_a_file.message

    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # No file's mode would stop root.
    [forbidden] = await doctor("ledger")
    assert f"may not write to {tmp_path}." in forbidden.message


@pytest.mark.parametrize(
    ("statement", "ending", "words"),
    [
        ("SELECT 1", "_other", "Create the database"),
        ("SELECT 1", "?options=-csearch_path%3Dnowhere", "Create a schema"),
        ("SELECT 1", "?sslmode=require", "speaks no TLS"),
        ("CREATE TABLE calls (id int)", "", "Create a schema"),
        ("ALTER DATABASE {name} SET default_transaction_read_only = on", "", "at the primary"),
    ],
)
async def test_a_database_that_cannot_hold_a_ledger(doctor, postgres_url, statement, ending, words):
    url = new_database(postgres_url)
    run(url, statement.format(name=url.rpartition("/")[2]))
    [finding] = await doctor("ledger", ledger={"url": url.replace("test@", "test:private@") + ending})
    assert finding.verdict == "failed"
    assert words in finding.remedy
    assert "private" not in repr(finding)


async def test_each_right_that_the_user_lacks_is_named(doctor, postgres_url):
    url = new_database(postgres_url)
    user = f"user_{secrets.token_hex(4)}"

    async def finding():
        [found] = await doctor("ledger", ledger={"url": url.replace("test@", f"{user}@")})
        return found

    assert "Correct the user" in (await finding()).remedy
    run(url, f"CREATE ROLE {user} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    assert "may not create tables" in (await finding()).message
    open_ledger(PostgresUrl(url), write=True).close()
    run(url, f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}")
    assert "may not read and write the table" in (await finding()).message
    run(url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}")
    assert "may not use the sequence" in (await finding()).message
    run(url, f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {user}")
    assert (await finding()).verdict == "ok"
    as_user = PostgresUrl(url.replace("test@", f"{user}@"))
    with closing(open_ledger(as_user, write=True)) as database, database.transaction():
        database.execute("DELETE FROM calls")  # The rights that were asked for are enough for a writer.


async def test_a_database_that_cannot_be_reached(doctor, postgres_url):
    [refused] = await doctor("ledger", ledger={"url": f"postgresql://127.0.0.1:{free_port()}/ledger"})
    assert "was refused" in refused.message

    with Cable(postgres_url) as cable:
        cable.freeze()
        [silent] = await doctor("ledger", 0.2, ledger={"url": cable.url})
    assert "No answer came in time" in silent.message
