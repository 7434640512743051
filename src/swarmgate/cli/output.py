"""What the commands share: their options, their tables and their way of failing."""

import json
import sys
from collections.abc import Iterable, Sequence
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


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    title: str | None = None,
    text_columns: Iterable[int] = (0,),
) -> "Table":
    from rich import box
    from rich.table import Table

    built, left = (
        Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False),
        set(text_columns),
    )
    for index, heading in enumerate(headings):
        built.add_column(heading, justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        built.add_row(*("".join(c if c.isprintable() else " " for c in str(cell)) for cell in row))
    return built


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
