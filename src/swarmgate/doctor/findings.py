"""What a check has found."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """Only FAILED makes the command fail."""

    OK = "ok"
    UNCHECKED = "unchecked"  # There is no free way to know.
    WARNING = "warning"  # It may be a mistake, and it may be meant.
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    """One verdict on one part of the config. None of its texts holds a secret."""

    subject: str  # Its path in the config, such as `providers.openai.api_key[1]`.
    verdict: Verdict
    message: str
    remedy: str = ""


def listed(names: list[str], shown_max: int = 5) -> str:
    shown = ", ".join(names[:shown_max])
    return shown if len(names) <= shown_max else f"{shown} and {len(names) - shown_max:,} more"
