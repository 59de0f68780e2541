"""The command that brings reports, pathology and registry rows into patients' histories."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cbir_node.cli import context
from cbir_node.cli.context import operator
from cbir_node.cli.display import complain, say

app = typer.Typer()
outcomes = typer.Typer(help="What became of the indexed patients.", no_args_is_help=True)
app.add_typer(outcomes, name="outcomes")
_MOST_COMPLAINTS = 100


@outcomes.command("import")
def import_outcomes(
    file: Annotated[Path, typer.Argument(help="CSV or XLSX with `patient_id` and `date`, or HL7 messages.")],
    issuer: Annotated[
        str | None, typer.Option(help="Whose patient IDs a table holds, where the index has several issuers.")
    ] = None,
    dates: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Whether 01/02/2024 has the day or the month first.")
    ] = None,
) -> None:
    """Add a registry's export or a file of HL7 results to the patients' histories."""
    from cbir_node.services.history import importing

    node = context.node()
    made = importing.import_outcomes(node, operator(), file, issuer=issuer, dates=dates)
    for line in made.complaints[:_MOST_COMPLAINTS]:
        complain(line)
    say(
        f"Read {made.entries} entries ({made.new} new or changed); "
        f"{len(made.problems)} {made.noun.lower()}s have a problem.",
        f"{made.labelled} findings were labelled from codes, and {made.proposed} labels await review.",
    )
    if made.unknown:
        say(
            f"{made.unknown} entries have a patient ID that is not in the index. They are deleted after "
            f"{node.settings.storage.retention_days:g} days unless a study comes. "
            "If that is a surprise, check whether a spreadsheet has dropped leading zeros."
        )
