"""`serve --workers`, as Prometheus sees it."""

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import served
from tests.support.running import Caller, until
from tests.support.valkey import valkey


class Scraper:
    """Checks at each scrape that no count has fallen or gone, and that no series is there twice."""

    def __init__(self):
        self.counts = {}

    async def calls_by_process(self, caller):
        families = list(text_string_to_metric_families((await caller.get("/metrics")).body.decode()))
        series = [
            (family.type, each.name, frozenset(each.labels.items())) for family in families for each in family.samples
        ]
        assert len(series) == len(set(series))
        values = [each.value for family in families for each in family.samples]
        counts = {key: value for key, value in zip(series, values, strict=True) if key[0] != "gauge"}
        assert [key for key, before in self.counts.items() if counts.get(key, -1) < before] == []
        self.counts = counts
        return {
            dict(labels)["process"]: value
            for (_, name, labels), value in counts.items()
            if name == "swarmgate_calls_total"
        }

    async def until_counted(self, caller, calls):
        async def has_counted():
            return sum((await self.calls_by_process(caller)).values()) == calls

        await until(has_counted)


async def test_any_worker_counts_the_calls_of_all_through_a_death_and_an_outage(stack, provider, tmp_path):
    store = stack.enter_context(valkey())
    settings = {"store": store.url, "data_dir": str(tmp_path), "providers": {"openai": {"base_url": provider.url}}}
    process = stack.enter_context(served(settings, "--workers", 2))
    elsewhere = Caller(stack, stack.enter_context(served(settings)).url)
    await elsewhere.chat()
    await until(lambda: process.log.read_text().count("listening") == 2)
    scraper = Scraper()

    async def connection_to(worker):
        """The other workers are stopped for a moment, so only this one can accept."""
        others = [each for each in psutil.Process(process.pid).children() if each != worker]
        caller = Caller(stack, process.url)
        try:
            for other in others:
                other.suspend()
            await caller.get("/healthz")
        finally:
            for other in others:
                other.resume()
        return caller

    async def call_each_worker(calls_before):
        callers = [await connection_to(worker) for worker in psutil.Process(process.pid).children()]
        for caller in callers * 5:
            assert (await caller.chat()).status == 200
            await scraper.calls_by_process(caller)
            await scraper.calls_by_process(callers[0])
        for caller in callers:
            await scraper.until_counted(caller, calls_before + 10)
        return await scraper.calls_by_process(callers[0])

    workers = psutil.Process(process.pid).children()
    assert await call_each_worker(0) == {str(worker.pid): 5 for worker in workers}
    survivor = await connection_to(workers[1])
    workers[0].kill()
    await scraper.until_counted(survivor, 10)
    await until(lambda: process.log.read_text().count("listening") == 3)
    assert await call_each_worker(10) == {str(worker.pid): 10 for worker in workers}
    store.kill()
    await call_each_worker(20)

    for _ in range(3):  # These are counted with no scrape of their own worker.
        await survivor.chat()
    replacement = next(each for each in psutil.Process(process.pid).children() if each != workers[1])
    await scraper.until_counted(await connection_to(replacement), 33)
