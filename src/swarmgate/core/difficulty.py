"""How much a call needs to think. That is apart from its priority, which says how much it matters."""

from typing import Literal

Difficulty = Literal["easy", "normal", "hard"]
DIFFICULTIES: tuple[Difficulty, ...] = ("easy", "normal", "hard")


def is_harder(difficulty: Difficulty, other: Difficulty) -> bool:
    return DIFFICULTIES.index(difficulty) > DIFFICULTIES.index(other)


def parse_difficulty(text: str) -> Difficulty:
    """Raises ValueError."""
    for difficulty in DIFFICULTIES:
        if difficulty == text.strip().lower():
            return difficulty
    raise ValueError(f"{text[:40]!r} is not a difficulty: use easy, normal or hard")
