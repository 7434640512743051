"""`swarmgate ledger`."""

import typer

app = typer.Typer(help="Look after the ledger.", no_args_is_help=True)
