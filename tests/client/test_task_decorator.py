import asyncio
import functools
import inspect
import re
from contextlib import asynccontextmanager, contextmanager

import pytest

import swarmgate
from swarmgate.client.task_state import caller_of, current_task


def here():
    """The current task's name, without the endings that tell calls apart."""
    return re.sub(r"-[0-9a-f]{12}", "", caller_of(current_task()).task)


async def test_overlapping_calls_reach_the_gate_as_tasks_of_their_own(gates):
    together = asyncio.Barrier(3)

    @swarmgate.task("review", priority="trivial", agent="reviewer")
    async def review():
        await together.wait()
        async with swarmgate.guard("wide"):
            pass

    with swarmgate.task("job"):
        await asyncio.gather(review(), review(), review())
    callers = [record.caller for record in gates.records]
    assert len({caller.task for caller in callers}) == 3
    assert all(caller.task.startswith("job/review-") for caller in callers)
    assert {(str(caller.priority), caller.agent) for caller in callers} == {("trivial", "reviewer")}


def test_a_call_is_a_child_of_its_callers_task_and_not_of_the_one_in_which_it_was_defined():
    with swarmgate.task("defining", priority="trivial"):

        @swarmgate.task
        def descend(levels):
            return descend(levels - 1) if levels else (here(), caller_of(current_task()).priority)

    assert descend(2) == ("descend/descend/descend", None)
    assert here() == ""


async def test_each_call_has_a_deadline_of_its_own():
    @swarmgate.task(deadline_seconds=100)
    def deadline():
        return current_task().deadline_at

    first = deadline()
    await asyncio.sleep(0.01)
    assert deadline() > first


def test_the_signature_and_the_kind_of_function_are_kept():
    def plain(a: int, *, b: str = "") -> str:
        """Its docstring."""

    async def coroutine(): ...

    def generator():
        yield

    async def async_generator():
        yield

    assert inspect.signature(swarmgate.task(plain)) == inspect.signature(plain)
    assert swarmgate.task()(plain).__doc__ == "Its docstring."
    assert inspect.iscoroutinefunction(swarmgate.task(coroutine))
    assert inspect.isgeneratorfunction(swarmgate.task(generator))
    assert inspect.isasyncgenfunction(swarmgate.task(async_generator))


async def test_methods_partials_and_hidden_coroutine_functions_are_decorated():
    async def where(*_):
        return here()

    class Thing:
        method = swarmgate.task(where)
        of_class = swarmgate.task(classmethod(where))
        static = swarmgate.task(staticmethod(where))
        __call__ = where

    hidden = swarmgate.task(lambda: where())
    others = (swarmgate.task("x")(each) for each in (functools.partial(where), Thing()))
    calls = (Thing().method, Thing.of_class, Thing().static, hidden, *others)
    assert [await call() for call in calls] == ["where", "where", "where", "lambda", "x", "x"]


def test_mistakes_are_found_when_the_function_is_defined():
    with pytest.raises(ValueError, match="urgent"):
        swarmgate.task(priority="urgent")
    with pytest.raises(TypeError, match="decorates a function"):
        swarmgate.task(dict)


def test_a_generator_keeps_its_task_from_its_consumer():
    seen = []

    @swarmgate.task
    def pages():
        try:
            with swarmgate.task("inner"):
                seen.append((yield here()))
                try:
                    yield here()
                except KeyError:
                    yield here()
            yield here()
        finally:
            seen.append(here())

    generator = pages()
    assert (next(generator), here()) == ("pages/inner", "")
    with swarmgate.task("consumer"):
        assert (generator.send("sent"), here()) == ("pages/inner", "consumer")
    assert generator.throw(KeyError()) == "pages/inner"
    assert next(generator) == "pages"
    generator.close()
    assert (seen, here()) == (["sent", "pages"], "")


def test_a_generator_returns_its_value_and_serves_as_a_context_manager():
    @swarmgate.task
    def count():
        yield 1
        return 2

    def outer():
        yield (yield from count())

    assert list(outer()) == [1, 2]
    with pytest.raises(KeyError), contextmanager(count)():
        raise KeyError


async def test_an_async_generator_keeps_its_task_whichever_asyncio_task_steps_it():
    seen = []

    @swarmgate.task("pages")
    async def pages():
        try:
            async with swarmgate.task("inner"):
                seen.append((yield here()))
                await asyncio.sleep(0)
                yield here()
            yield here()
        finally:
            await asyncio.sleep(0)
            seen.append(here())

    generator = pages()
    assert (await anext(generator), here()) == ("pages/inner", "")
    assert await asyncio.ensure_future(generator.asend("sent")) == "pages/inner"
    assert await anext(generator) == "pages"
    await generator.aclose()
    assert (seen, here()) == (["sent", "pages"], "")
    with pytest.raises(KeyError):
        async with asynccontextmanager(pages)():
            raise KeyError


def test_an_abandoned_async_generator_is_closed_once_and_in_its_task(caplog):
    kept = []
    closed_in = []

    @swarmgate.task
    async def pages():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            closed_in.append(here())

    async def main():
        kept.extend(pages() for _ in range(10))
        for generator in kept:
            await anext(generator)

    asyncio.run(main())
    assert closed_in == ["pages"] * 10
    assert not caplog.records
