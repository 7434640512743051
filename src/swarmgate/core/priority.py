"""The three priorities."""

from enum import IntEnum
from typing import Literal

PriorityName = Literal["critical", "standard", "trivial"]


class Priority(IntEnum):
    """A smaller number goes first."""

    CRITICAL = 0
    STANDARD = 1
    TRIVIAL = 2

    def __str__(self) -> str:
        return LABELS[self]

    @staticmethod
    def parse(text: str) -> "Priority":
        try:
            return _SPELLINGS[text.strip().lower()]
        except KeyError:
            raise ValueError(f"{text[:40]!r} is not a priority: use critical, standard or trivial") from None


CRITICAL, STANDARD, TRIVIAL = Priority
PRIORITIES = tuple(Priority)
LABELS = ("critical", "standard", "trivial")
BY_LABEL = dict(zip(LABELS, PRIORITIES, strict=True))
_SPELLINGS = BY_LABEL | {str(p.value): p for p in PRIORITIES} | {"high": Priority.CRITICAL, "low": Priority.TRIVIAL}
