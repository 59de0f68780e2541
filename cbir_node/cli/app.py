"""Every command, and the options that all of them share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cbir_node import __version__
from cbir_node.cli import (
    access,
    archive,
    backups,
    context,
    folders,
    forgetting,
    learning,
    outcomes,
    running,
    studies,
)
from cbir_node.cli.caches import choose_cache

app = typer.Typer(
    help="A DICOM node that answers a study with a report of similar prior cases.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (running, folders, studies, archive, forgetting, learning, outcomes, access, backups):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"cbir-node {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    config: Annotated[
        Path | None, typer.Option(help="The settings file. Default: $CBIR_NODE_CONFIG.", metavar="FILE")
    ] = None,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if config:
        os.environ["CBIR_NODE_CONFIG"] = str(config.absolute())  # the node's other processes read it too
    choose_cache(lambda: context.settings().data_dir)
