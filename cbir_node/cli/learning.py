"""Commands that teach the node."""

import typer

app = typer.Typer()
