"""A table that stays readable in a narrow terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult
    from rich.table import Table

_GAP = 3  # What rich puts between two columns.
_UNWRAPPED_WIDTH_MAX = 30  # A cell that is wider than this may wrap.


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    aligns_right: bool

    @property
    def width_needed(self) -> int:
        return min(_UNWRAPPED_WIDTH_MAX, max(map(len, [self.heading, *self.cells])))


class TextTable:
    """Columns that do not fit a terminal go into a further table below, which repeats the first column.

    Squeezing them all in would break every name and figure over several lines. A pipe always gets one table.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        parts = self._parts_within(options.max_width) if console.file.isatty() else [self._columns]
        for number, columns in enumerate(parts):
            if number:
                yield ""
            yield _drawn(columns)

    def _parts_within(self, width: int) -> Iterator[Sequence[Column]]:
        part: list[Column] = []
        for column in self._columns:
            width_needed = sum(each.width_needed + _GAP for each in part) + column.width_needed
            if width_needed > width and len(part) > 1:
                yield part
                part = [self._columns[0]]
            part.append(column)
        yield part


def _drawn(columns: Sequence[Column]) -> "Table":
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column.heading, justify="right" if column.aligns_right else "left", overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*row)
    return table
