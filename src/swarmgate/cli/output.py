"""What the commands share: their options, their tables and their way of failing."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from swarmgate import config

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Default: ./swarmgate.yaml, if there is one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def fail(message: str, status: int = 1) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def load_config(path: Path | None) -> config.Config:
    try:
        return config.load(path)
    except config.ConfigError as error:
        fail(str(error))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    # Names come from callers, so nothing is read as markup. In a pipe there is no width to fold to.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 250
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> "Table":
    """Columns of figures are set to the right."""
    from rich import box
    from rich.table import Table

    built = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        cells = [row[index] for row in rows if row[index]]
        has_figures = index > 0 and bool(cells) and all(cell.lstrip("-")[:1].isdigit() for cell in cells)
        built.add_column(heading, justify="right" if has_figures else "left", overflow="fold")
    for row in rows:
        built.add_row(*("".join(c if c.isprintable() else " " for c in cell) for cell in row))
    return built


def table_of(rows: Sequence[Mapping[str, str]], if_none: str = "") -> "Table | str":
    """Each row maps headings to cells."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    return table(headings, [[row.get(heading, "") for heading in headings] for row in rows]) if rows else if_none


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
