"""What the commands share. Each imports its services when it runs, so that `--help` is quick."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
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
