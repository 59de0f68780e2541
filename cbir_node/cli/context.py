"""What the commands share. Each imports its services when it runs, so that `--help` is quick."""

import gc
import getpass
import os
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cbir_node.services.access.audit import Actor
    from cbir_node.services.node import Node
    from cbir_node.settings import Settings

AsJson = Annotated[bool, typer.Option("--json", help="Print a list of study records, for programs.")]
KEY_HELP = "An accession, study UID, patient ID or case key."
Key = Annotated[str, typer.Argument(metavar="KEY", help=KEY_HELP)]


def settings() -> "Settings":
    from cbir_node.settings import load_settings

    return load_settings()


def node() -> "Node":
    from cbir_node.services.node import Node

    return Node(settings())


def operator() -> "Actor":
    """Name the person at the shell, for the audit trail."""
    from cbir_node.services.access.audit import Actor

    try:
        account = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user need not have a name
        account = str(os.getuid())
    return Actor(f"shell {account}", "")


def collect_garbage_seldom() -> None:
    """Speed up a command that makes many small objects and no large arrays. Call it before the imports."""
    gc.set_threshold(200_000)
