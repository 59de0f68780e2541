"""Commands on users and the audit trail."""

import typer

app = typer.Typer()
