"""How commands print: as tables, as JSON, or as a message with which they fail."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import typer

from swarmgate.cli.text_table import Column, TextTable
from swarmgate.telemetry.spend import UNKNOWN

if TYPE_CHECKING:
    from rich.console import Console

_PIPE_WIDTH = 250  # A pipe has no width of its own, and rich's default of 80 would fold most tables.


def fail(message: str, status: int = 1) -> NoReturn:
    """Ends the command with a message on standard error."""
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def console(*, stderr: bool = False) -> "Console":
    """A console that prints text as it is. Names come from the gateway's callers, so none may be read as markup."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> TextTable:
    """A table whose columns of figures are aligned to the right. The first column names the rows, so it never is."""
    columns = []
    for index, heading in enumerate(headings):
        cells = [printable(row[index]) for row in rows]
        columns.append(Column(heading, cells, aligns_right=index > 0 and _are_figures(cells)))
    return TextTable(columns)


def table_of(rows: Sequence[Mapping[str, str]], if_none: str = "") -> TextTable | str:
    """A table of rows that each map headings to cells, or the text `if_none` if there are no rows."""
    if not rows:
        return if_none
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    return table(headings, [[row.get(heading, "") for heading in headings] for row in rows])


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _are_figures(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return bool(filled) and all(cell == UNKNOWN or cell.lstrip("-")[:1].isdigit() for cell in filled)


def printable(cell: str) -> str:
    """Blanks out control characters, with which a caller's name could otherwise send commands to the terminal."""
    return "".join(character if character.isprintable() else " " for character in cell)
