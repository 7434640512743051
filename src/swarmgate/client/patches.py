"""Wraps a method of another library's class, in a way that can be undone."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


class MethodPatch:
    """Sends each call of a method to `around(bound_original, instance, *arguments)`, until `undo` is called.

    Tracing and mocking libraries wrap the same methods. If one has wrapped ours meanwhile, putting the original back
    would remove their wrapper too. Ours then stays where it is, and passes every call straight on.
    """

    def __init__(self, owner: type, name: str, around: Callable[..., Any]) -> None:
        self._owner = owner
        self._name = name
        self._original = vars(owner)[name]
        self._is_active = True

        @functools.wraps(self._original)
        def wrapper(instance: object, /, *arguments: Any, **keywords: Any) -> Any:
            original = self._bind_original(instance)
            if not self._is_active:
                return original(*arguments, **keywords)
            return around(original, instance, *arguments, **keywords)

        # Libraries that wrap a method after us ask whether it is a coroutine function, so that must not change.
        @functools.wraps(self._original)
        async def async_wrapper(instance: object, /, *arguments: Any, **keywords: Any) -> Any:
            return await wrapper(instance, *arguments, **keywords)

        self._wrapper = async_wrapper if inspect.iscoroutinefunction(around) else wrapper
        setattr(owner, name, self._wrapper)

    def undo(self) -> None:
        self._is_active = False
        if vars(self._owner).get(self._name) is self._wrapper:
            setattr(self._owner, self._name, self._original)

    def _bind_original(self, instance: object) -> Any:
        """Bind it as Python would. It may be another library's wrapper object, and not a plain function."""
        bind = getattr(type(self._original), "__get__", None)
        return bind(self._original, instance, type(instance)) if bind else self._original
