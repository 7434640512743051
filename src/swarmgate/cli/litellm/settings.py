"""A LiteLLM config as a tree that remembers what became of each setting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from msgspec import inspect

from swarmgate.config import ConfigError
from swarmgate.config.values import UnreadableValue, read_name, read_scalar

_ENVIRONMENT_PREFIX = "os.environ/"
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
# Swarmgate's config has no way to escape these. It fills in the first, and refuses the others as slips.
_LOOKS_LIKE_A_VARIABLE = re.compile(r"\$\{.*\}|^\$[A-Z][A-Z0-9_]*$|^%[A-Z][A-Z0-9_]*%$", re.DOTALL)


def reference(variable: str) -> str:
    """How Swarmgate's config reads an environment variable."""
    return f"${{{variable}}}"


def is_reference(value: str) -> bool:
    return value.startswith("${") and "}" in value


def looks_like_a_variable(text: str) -> bool:
    """Whether Swarmgate would not take this text literally."""
    return _LOOKS_LIKE_A_VARIABLE.search(text) is not None


@dataclass(eq=False)
class Setting:
    """One key with its value, or one item of a list. Methods raise ConfigError if the value has the wrong shape."""

    key: str  # As it was written. Empty for an item of a list.
    path: str  # Such as `model_list[].litellm_params.rpm`.
    file: str
    line: int
    scalar: str | None = None
    children: list["Setting"] = field(default_factory=list)
    is_list: bool = False
    is_read: bool = False
    why_left_out: str | None = None
    omissions: list[str] = field(default_factory=list)  # Why it is left out in some of the places where it applies.
    remarks: list[str] = field(default_factory=list)  # How it differs, now that it is carried over.

    @property
    def name(self) -> str:
        """Its key in the usual spelling."""
        return self.key.lower().replace("-", "_")

    @property
    def is_empty(self) -> bool:
        return not self.scalar and not self.children

    def leave_out(self, reason: str) -> None:
        self.why_left_out = self.why_left_out or reason

    def remark(self, difference: str) -> None:
        if difference not in self.remarks:
            self.remarks.append(difference)

    def refuse(self, cause: str) -> NoReturn:
        raise ConfigError([f"{self.file}: line {self.line}: {self.path or 'the file'}: {cause}"])

    # Collections

    def get(self, name: str) -> "Setting | None":
        """The setting under this key, unless it is missing or empty. It then counts as read."""
        found = _last_of([child for child in self._pairs() if child.name == name])
        return None if found is None or found.is_empty else found

    def section(self, name: str) -> "Setting":
        """Like `get`, but a section that is missing is an empty one."""
        return self.get(name) or Setting(name, name, self.file, self.line)

    def entries(self) -> list["Setting"]:
        """The settings under keys that the user chooses, such as models' names. They then count as read."""
        by_key: dict[str, list[Setting]] = {}
        for child in self._pairs():
            by_key.setdefault(child.key, []).append(child)
        return [entry for repeats in by_key.values() if (entry := _last_of(repeats))]

    def items(self) -> list["Setting"]:
        """A single value counts as a list of one. The items then count as read."""
        if self.scalar:
            return [self]
        if self.children and not self.is_list:
            self.refuse("expected a list: begin each item with '- '")
        for child in self.children:
            child.is_read = True
        return [child for child in self.children if not child.is_empty]

    def _pairs(self) -> list["Setting"]:
        if self.scalar or (self.is_list and self.children):
            self.refuse(f"expected keys with values, not {'a list' if self.is_list else 'a single value'}")
        return self.children

    # Single values

    def variable(self) -> str | None:
        """The name in `os.environ/NAME`, or None for a literal value."""
        text = self._single_value()
        if not text.lower().startswith(_ENVIRONMENT_PREFIX):
            return None
        name = text[len(_ENVIRONMENT_PREFIX) :]
        if not _VARIABLE_NAME.fullmatch(name):
            self.refuse(f"expected a variable's name after {_ENVIRONMENT_PREFIX}")
        return name

    def text(self) -> str:
        text = self._single_value()
        try:
            return text if looks_like_a_variable(text) else read_name(text)
        except UnreadableValue as cause:
            self.refuse(str(cause))

    def number(self, *, whole: bool = False) -> float:
        """At least 0, and in any spelling that Swarmgate's own config takes."""
        text = self._single_value()
        if "$" in text or self.variable():  # `read_scalar` would fill in a variable, and might quote its value.
            self.refuse("expected a plain number")
        expected = inspect.IntType(ge=0) if whole else inspect.FloatType(ge=0)
        try:
            number = read_scalar(text, expected)
        except UnreadableValue as cause:
            self.refuse(str(cause))
        assert isinstance(number, int | float)
        return int(number) if number == int(number) else number

    def _single_value(self) -> str:
        if self.scalar is None:
            self.refuse("expected a single value")
        return self.scalar

    def walk(self) -> Iterator["Setting"]:
        """Itself and all below it, down to the first setting on each branch that is not carried over."""
        yield self
        if self.is_read and not self.why_left_out:
            for child in self.children:
                yield from child.walk()


def first_of(name: str, *sections: Setting) -> Setting | None:
    """The setting in the first section that has it."""
    return next((setting for section in sections if (setting := section.get(name))), None)


def prevailing(*candidates: Setting | None) -> Setting | None:
    """The first of several settings that mean the same. LiteLLM ignores the others."""
    given = [setting for setting in candidates if setting]
    for overridden in given[1:]:
        overridden.leave_out(f"LiteLLM ignores it too, since {given[0].path} is set.")
    return given[0] if given else None


def _last_of(repeats: list[Setting]) -> Setting | None:
    if not repeats:
        return None
    for overridden in repeats[:-1]:
        overridden.leave_out("It is given again later, and only the last one counts.")
    repeats[-1].is_read = True
    return repeats[-1]
