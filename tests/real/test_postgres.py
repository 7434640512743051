import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg

import swarmgate
from tests.support.postgres import SEARCH, postgres

ACTIVE = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT id%'"


def test_a_storm_of_guarded_queries_never_has_more_than_its_limit_inside_the_database():
    def worker(number):
        with psycopg.connect(address, autocommit=True) as database:
            ready.wait()
            return [
                len(swarmgate.guard("vectors")(database.execute)(SEARCH, [number + 1]).fetchall()) for _ in range(5)
            ]

    ready, inside = threading.Barrier(30), []
    with (
        postgres(rows=20_000) as address,
        ThreadPoolExecutor(30) as threads,
        psycopg.connect(address, autocommit=True) as watcher,
    ):
        swarmgate.embed({"tools": {"vectors": {"limits": {"concurrency": 3}}}})
        workers = [threads.submit(worker, number) for number in range(30)]
        while not all(each.done() for each in workers):
            inside.append(watcher.execute(ACTIVE).fetchone()[0])
    swarmgate.disconnect()
    assert [each.result() for each in workers] == [[5] * 5] * 30
    assert 1 <= max(inside) <= 3
