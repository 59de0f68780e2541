"""Commands on the archive: crawling it, and forgetting."""

import typer

app = typer.Typer()
