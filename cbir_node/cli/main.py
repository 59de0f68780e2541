"""The entry point: options that all commands share, and how errors end."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from cbir_node import __version__
from cbir_node.cli import access, archive, context, folders, learning, running, studies, upkeep
from cbir_node.cli.caches import choose_cache
from cbir_node.cli.display import complain
from cbir_node.errors import Refused, Unavailable
from cbir_node.logs import configure_logging

app = typer.Typer(
    help="A DICOM node that answers a study with a report of similar prior cases.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (running, folders, studies, archive, learning, access, upkeep):
    app.add_typer(commands.app)

# Workers are the unit of parallelism. One thread in each also makes every sum repeatable.
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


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


def run() -> None:
    os.umask(0o077)
    for variable in _ONE_THREAD:
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them opens every installed package
    configure_logging("warning")
    try:
        app(prog_name="cbir-node")
    except (Refused, Unavailable) as error:
        complain(error)
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
    finally:
        gc.freeze()  # so that the exit does not look through every imported object
