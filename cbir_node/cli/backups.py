"""Commands that copy and move the node's state."""

from pathlib import Path
from typing import Annotated

import typer

from cbir_node.cli import context
from cbir_node.cli.display import say

app = typer.Typer()


@app.command()
def backup(folder: Annotated[Path, typer.Argument(help="New or empty. It will hold patient data.")]) -> None:
    """Take a consistent copy of everything, while the node runs."""
    context.collect_garbage_seldom()
    from cbir_node.services.admin import backup

    say(f"Backed up the catalog and {backup.backup(context.node(), folder)} files to {folder}.")


@app.command()
def restore(folder: Annotated[Path, typer.Argument(help="What `backup` wrote.")]) -> None:
    """Bring a backup back, into an empty data_dir and database."""
    from cbir_node.services.admin import backup

    backup.restore(context.node(), folder)
    say("Restored. Start the node with `serve`.")


@app.command("move-to-postgresql")
def move_to_postgresql() -> None:
    """Move the catalog from SQLite in data_dir to the empty database that database.url names."""
    from cbir_node.services.admin import backup

    say(f"Moved {backup.move_to_postgresql(context.node())} rows, and removed the SQLite file.")
