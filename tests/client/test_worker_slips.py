"""What people give to a worker, and return from one, besides what the recipes show."""

from pathlib import Path

import pytest

import swarmgate
from swarmgate import File, Reply
from swarmgate.mesh.listings import Context
from tests.client.test_worker_functions import PICTURE, _quick_draining, ask, worker  # noqa: F401

KEYS = [str(number) for number in range(300)]


async def test_a_bad_report_is_mended_with_one_warning(gates, caplog):
    for report, expected in [
        ({"used": -1, "max": 100}, Context(0, 100)),
        ({"used": float("nan"), "max": float("inf")}, Context()),
        ({"used": None, "max": "many", "warm": None}, Context()),
        ({"used": 5, "max": 0}, Context(5)),
        ({"warm": ["", "x" * 201, *KEYS]}, Context(warm=KEYS[:256])),
        ({"warm": ["x" * 200, "é" * 40]}, Context(warm=["x" * 200])),
    ]:
        reporting = worker(str, name="w")
        reporting.report_context(**report)
        warnings = caplog.text.count("In report_context of w")
        reporting.report_context(**report)
        assert caplog.text.count("In report_context of w") == warnings > 0
        caplog.clear()
        async with reporting:
            assert gates.node.mesh.registry.agents["w"].context == expected


async def test_paths_are_context_keys(gates):
    echo = worker(lambda job: list(job.context), name="w")
    echo.report_context(warm=[Path("a,b.py")])
    async with echo:
        assert gates.node.mesh.registry.agents["w"].context.warm == ["a%2Cb.py"]
        assert (await ask(context=[Path("a,b.py"), "c"])).data == ["a,b.py", "c"]
        assert (await ask(context=Path("a.py"))).data == ["a.py"]


async def test_a_job_may_return_its_own_files(gates):
    async with worker(lambda job: job.files):
        assert (await ask(files=[PICTURE, PICTURE])).files == (PICTURE, PICTURE)


@pytest.mark.parametrize("given", [Reply("hi", [PICTURE], {"a": 1}), Reply(data=[1]), Reply(files=[PICTURE])])
async def test_an_answer_is_passed_on_whole(gates, given):
    @swarmgate.worker("Passes it on")
    async def forward(job):
        return await ask()

    async with worker(lambda job: given), forward:
        direct, passed = await ask(), await swarmgate.delegate("x", capability="forward")
    assert (passed.text, passed.files, passed.data) == (direct.text, given.files, given.data)


async def test_what_would_be_lost_fails_the_task_or_is_logged(gates, caplog):
    circle = []
    circle.append(circle)
    question = swarmgate.Answer("Which?", "a", "input-required", "1", {})
    values = iter([[PICTURE, "a"], {"a": [(PICTURE,)]}, question, b"a", circle])
    async with worker(lambda job: next(values)):
        for advice in ("Return Reply", "Return Reply", "input-required"):
            with pytest.raises(swarmgate.AgentFailed, match=advice):
                await ask()
        assert [(await ask()).text for _ in range(2)] == ["b'a'", "[[...]]"]
    assert "gave bytes" in caplog.text


async def test_a_bare_yield_sends_nothing(gates):
    def plain(job):
        yield
        yield 0

    async def asynchronous(job):
        yield
        yield 0

    for function in (plain, asynchronous):
        async with worker(function):
            assert (await ask()).text == "0"


@pytest.mark.parametrize(("skill", "stem"), [("übersetze", "ubersetze"), ("翻訳", "worker"), ("a" * 150, "a" * 93)])
async def test_any_function_gets_a_usable_name(gates, skill, stem):
    def function(job):
        return "done"

    function.__name__ = skill
    async with swarmgate.worker("Works")(function):
        assert (await swarmgate.delegate("x", capability=skill)).agent.startswith(f"{stem}-")


async def test_a_dict_of_files_is_refused(gates):
    with pytest.raises(swarmgate.SwarmgateError, match="not a dict"):
        await ask(files={__file__: File(b"x")})


def test_a_misplaced_decorator_says_so_at_once():
    class Reviewer:
        def review(self, job): ...

    with pytest.raises(TypeError, match="from an instance"):
        worker(Reviewer.review)
    for decorate in (swarmgate.task, swarmgate.task(priority="trivial")):
        with pytest.raises(TypeError, match="put `@task` below it"):
            decorate(worker(Reviewer().review))
