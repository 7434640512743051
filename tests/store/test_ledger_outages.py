"""What PostgreSQL and the way to it can do wrong. None of it fails a call, loses a row or counts one twice."""

import asyncio
from contextlib import AsyncExitStack, closing

import psycopg
import pytest

from swarmgate.config import schema
from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger import batches, postgres, postgres_connection, writer
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import open_ledger, rows
from swarmgate.store.ledger.outcomes import outcomes_in
from swarmgate.store.ledger.writer import Ledger
from tests.support.ledgers import agents_in, call, pot, running, write
from tests.support.postgres import Cable, new_database, restartable_postgres
from tests.support.running import Running, until


@pytest.fixture
def direct(postgres_url):
    return PostgresUrl(new_database(postgres_url))


@pytest.fixture
def cable(direct):
    with Cable(direct.url) as cable:
        yield cable


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.05)
    monkeypatch.setattr(writer, "LAST_TRIES_SECONDS", 0.2)


def administer(address, statement):
    with psycopg.connect(address.url, autocommit=True) as database:
        database.execute("SET default_transaction_read_only = off")
        database.execute(statement)


def spent_in(address):
    return sum(spent for (spent,) in rows([address], "SELECT spent FROM pots"))


async def calls_go_on_and_are_written_later(gateway, address, begin_outage, end_outage):
    async def is_healthy():
        return (await gateway.status())["ledger"]["healthy"]

    await gateway.chat()
    await until(lambda: agents_in(address))
    await asyncio.to_thread(begin_outage)
    assert {(await gateway.chat()).status for _ in range(10)} == {200}
    await until(lambda: gateway.node.ledger.error)
    assert not await is_healthy()
    assert {(await gateway.chat()).status for _ in range(10)} == {200}
    await asyncio.to_thread(end_outage)
    await until(is_healthy)
    await until(lambda: len(agents_in(address)) >= 21)
    assert len(agents_in(address)) == spent_in(address) == 21
    assert gateway.node.ledger.rows_dropped == 0


BUDGETS = [{"calls": 100, "per": "month"}]


async def test_a_server_that_crashes_and_restarts(stack, start, caplog):
    server = stack.enter_context(restartable_postgres())
    gateway = await start(ledger={"url": server.url}, budgets=BUDGETS)
    await calls_go_on_and_are_written_later(gateway, PostgresUrl(server.url), server.stop, server.start)
    assert caplog.text.count("cannot be written") == 1


async def test_a_connection_that_freezes(direct, cable, start, monkeypatch):
    write(direct)
    monkeypatch.setattr(postgres, "WRITE_ANSWER_SECONDS", 1.0)
    gateway = await start(ledger={"url": cable.url}, budgets=BUDGETS)
    await calls_go_on_and_are_written_later(gateway, direct, cable.freeze, cable.mend)


async def test_a_server_that_turns_read_only(direct, start):
    def set_read_only(value):
        name = direct.parameters["dbname"]
        administer(direct, f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        others = f"pg_stat_activity WHERE datname = '{name}' AND pid != pg_backend_pid()"
        administer(direct, f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")

    gateway = await start(ledger={"url": direct.url}, budgets=BUDGETS)
    await calls_go_on_and_are_written_later(gateway, direct, lambda: set_read_only("on"), lambda: set_read_only("off"))


def test_of_several_servers_the_one_that_takes_writes_is_used(direct):
    with restartable_postgres() as former:
        name = direct.parameters["dbname"]
        administer(PostgresUrl(former.url), f"CREATE DATABASE {name}")
        administer(PostgresUrl(former.url), f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        port = PostgresUrl(former.url).parameters["port"]
        write(PostgresUrl(direct.url.replace("@", f"@127.0.0.1:{port},")), call("moved"))
    assert agents_in(direct) == ["moved"]


async def test_a_commit_whose_answer_is_lost_writes_nothing_twice(direct, cable):
    with running(PostgresUrl(cable.url)) as ledger:
        ledger.add(call("0"))
        await until(lambda: agents_in(direct))
        for number in range(1, 4):
            cable.lose_answer_to(b"COMMIT\0")
            ledger.add_spend([(pot("shared"), 1.0)])
            ledger.add(call(str(number)))
            await until(lambda number=number: cable.answers_lost == number)
    assert agents_in(direct) == ["0", "1", "2", "3"]
    assert spent_in(direct) == 3


async def test_a_node_that_freezes_with_the_lock_holds_up_the_others_only_briefly(direct, cable, monkeypatch):
    monkeypatch.setattr(postgres_connection, "SILENT_HOLDER_SECONDS", 1.0)
    with running(PostgresUrl(cable.url)) as frozen, running(direct) as other:
        cable.freeze_after(b"INSERT INTO calls")
        frozen.add(call("frozen"))
        await until(lambda: cable.is_frozen)
        other.add(call("other"))
        await until(lambda: agents_in(direct) == ["other"])
        cable.mend()
        await until(lambda: len(agents_in(direct)) > 1)
    assert agents_in(direct) == ["other", "frozen"]


@pytest.mark.parametrize("fault", [Cable.cut, Cable.freeze])
async def test_a_ledger_that_is_away_at_the_start_is_read_once_it_is_back(stack, direct, cable, monkeypatch, fault):
    with running(direct) as earlier_run:
        earlier_run.add_spend([(pot("shared"), 5.0)])
        earlier_run.keep_feedback("reader", b"vectors")
    monkeypatch.setattr(writer, "START_SECONDS", 0.3)
    fault(cable)
    ledger = Ledger(PostgresUrl(cable.url), schema.Ledger())
    late = []
    assert ledger.start(late.append) == ([], [])
    stack.callback(ledger.stop)
    assert ledger.error
    assert not ledger.was_read
    ledger.add_spend([(pot("shared"), 2.0)])
    cable.mend()
    await until(lambda: ledger.was_read)
    [(pots, feedback)] = late
    assert [spent for _, spent in pots] == [7.0]
    assert feedback == [("reader", b"vectors")]


async def test_a_gateway_that_starts_in_an_outage_serves_and_later_takes_up_spend_and_outcomes(stack, provider, direct):
    settings = {"providers": {"openai": {"base_url": f"{provider.url}/v1"}}, "budgets": BUDGETS}
    async with AsyncExitStack() as earlier_run:
        earlier = await Running.start(earlier_run, settings | {"ledger": {"url": direct.url}})
        replies = [await earlier.chat() for _ in range(3)]
        await earlier.post("/api/outcomes", {"call": replies[0]["call"], "score": 1})
    [(group, outcome)] = outcomes_in([direct])

    cable = stack.enter_context(Cable(direct.url))
    cable.cut()
    gateway = await Running.start(stack, settings | {"ledger": {"url": cable.url}})
    assert {(await gateway.chat()).status for _ in range(2)} == {200}
    assert (await gateway.post("/api/outcomes", {"call": replies[1]["call"], "score": 1})).status == 503
    cable.mend()
    await until(lambda: gateway.node.models.losses.outcomes_of(group) == [outcome])
    assert [budget["spent"] for budget in (await gateway.status())["budgets"]] == [5]
    assert spent_in(direct) == 5


@pytest.mark.parametrize("fault", [Cable.cut, Cable.freeze])
async def test_a_node_that_stops_in_an_outage_does_stop_and_says_what_is_lost(cable, caplog, monkeypatch, fault):
    monkeypatch.setattr(writer, "STOP_SECONDS", 0.5)
    with running(PostgresUrl(cable.url)) as ledger:
        fault(cable)
        ledger.add_spend([(pot("shared"), 1.0)])
        for _ in range(3):
            ledger.add(call())
    assert "Calls lost: 3. Pots that lose spend: 1." in caplog.text


async def test_past_its_bound_the_backlog_drops_the_oldest_and_counts_them(direct, cable, monkeypatch):
    monkeypatch.setattr(batches, "BACKLOG_MAX", 4)
    monkeypatch.setattr(batches, "BATCH_ROWS", 3)
    with running(PostgresUrl(cable.url)) as ledger:
        cable.cut()
        ledger.add(call("tried"))
        await until(lambda: ledger.error)
        for name in "abcdef":
            ledger.add(call(name))
        await until(lambda: ledger.rows_dropped >= 2)
        cable.mend()
        await until(lambda: not ledger.error)
    assert agents_in(direct)[-4:] == ["c", "d", "e", "f"]
    assert len(agents_in(direct)) + ledger.rows_dropped == 7


def test_a_reader_gives_up_on_a_frozen_server(direct, cable):
    write(direct)
    with closing(open_ledger(PostgresUrl(cable.url), write=False)) as database:
        database.answer_seconds = 0.2
        cable.freeze()
        with pytest.raises(LedgerError, match=r"no answer within 0\.2 s"):
            list(database.stream("SELECT * FROM calls"))


def in_schema(address, search_path):
    return PostgresUrl(f"{address.url}?options=-csearch_path={search_path}")


def test_two_schemas_hold_two_ledgers_with_a_lock_each(direct):
    administer(direct, "CREATE SCHEMA staging")
    staging = in_schema(direct, "staging,public")
    write(direct, call("production"))
    with closing(open_ledger(direct, write=True)) as database, database.transaction():
        database.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        write(staging, call("staging"))
    assert agents_in(direct) == ["production"]
    assert agents_in(staging) == ["staging"]


def test_a_missing_schema_or_another_programs_table_is_named_and_nothing_is_changed(direct):
    with pytest.raises(LedgerError, match=r"\(schema missing\).*no schema that exists"):
        open_ledger(in_schema(direct, "missing"), write=True)
    administer(direct, "CREATE TABLE calls (phone text)")
    with pytest.raises(LedgerError, match="another program's table `calls`"):
        open_ledger(direct, write=True)
    with pytest.raises(LedgerError, match="There is no ledger"):
        open_ledger(direct, write=False)
