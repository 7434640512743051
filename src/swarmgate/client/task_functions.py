"""Wraps a function of any kind, so that each of its calls runs in a task of its own."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from swarmgate.client.task_state import TaskInternals, TaskSteps

BELOW_WORKER = "With `@worker`, put `@task` below it."
_NewTask = Callable[[], TaskInternals]


def in_new_tasks(function: Callable[..., Any], new_task: _NewTask) -> Any:
    """A function of the same kind as `function`, since frameworks ask `inspect` how to call what they are given."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(in_new_tasks(function.__func__, new_task))
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"`task` decorates a function, not {function!r}. {BELOW_WORKER}")
    if _is_of_kind(function, inspect.isasyncgenfunction):
        wrap = _wrap_async_generator
    elif _is_of_kind(function, inspect.isgeneratorfunction):
        wrap = _wrap_generator
    elif _is_of_kind(function, inspect.iscoroutinefunction):
        wrap = _wrap_coroutine
    else:
        wrap = _wrap_plain
    return functools.wraps(function)(wrap(function, new_task))


def _is_of_kind(function: Callable[..., Any], test: Callable[[object], bool]) -> bool:
    return test(function) or test(type(function).__call__)


def _wrap_plain(function: Callable[..., Any], new_task: _NewTask) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        steps = TaskSteps(new_task())
        with steps:
            result = function(*arguments, **keywords)
        # Another decorator may hide an async function behind a plain one. Its work has not begun yet.
        return _await_in(steps, result) if inspect.iscoroutine(result) else result

    return wrapper


async def _await_in(steps: TaskSteps, coroutine: Any) -> Any:
    with steps:
        return await coroutine


def _wrap_coroutine(function: Callable[..., Any], new_task: _NewTask) -> Callable[..., Any]:
    async def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with TaskSteps(new_task()):
            return await function(*arguments, **keywords)

    return wrapper


def _wrap_generator(function: Callable[..., Any], new_task: _NewTask) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        steps = TaskSteps(new_task())
        generator = function(*arguments, **keywords)
        step, given = generator.send, None
        while True:
            try:
                with steps:
                    item = step(given)
            except StopIteration as stop:
                return stop.value
            try:
                step, given = generator.send, (yield item)
            except BaseException as error:  # Closing is passed on too, so that the clean-up runs in the task.
                step, given = generator.throw, error

    return wrapper


def _wrap_async_generator(function: Callable[..., Any], new_task: _NewTask) -> Callable[..., Any]:
    async def wrapper(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        steps = TaskSteps(new_task())
        generator = function(*arguments, **keywords)
        step = _first_step(generator)
        while True:
            try:
                with steps:
                    item = await step
            except StopAsyncIteration:
                return
            try:
                step = generator.asend((yield item))
            except BaseException as error:
                step = generator.athrow(error)

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Hides the generator from the loop, which at its shutdown would close both that and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
