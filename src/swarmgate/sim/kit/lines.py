"""Reads a text file that a user has named, and that may be anything."""

from collections.abc import Iterator
from typing import TextIO

LINE_LENGTH_MAX = 100_000


def bounded_lines(file: TextIO) -> Iterator[str]:
    """The file's lines. A very long one is refused before it is all in memory."""
    while line := file.readline(LINE_LENGTH_MAX):
        if len(line) == LINE_LENGTH_MAX:
            raise ValueError(f"a line has {LINE_LENGTH_MAX:,} characters or more")
        yield line
