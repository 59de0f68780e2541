"""The command that deletes a patient or a study."""

import sys
from typing import Annotated

import typer

from cbir_node.cli import context
from cbir_node.cli.display import say, table

app = typer.Typer()


@app.command()
def forget(
    key: Annotated[
        str | None,
        typer.Argument(
            metavar="KEY",
            help="A patient ID for the patient; an accession, study UID or case key for a study.",
        ),
    ] = None,
    patient: Annotated[
        bool, typer.Option("--patient", help="The study's whole patient, or one who is not indexed yet.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    wipe: Annotated[bool, typer.Option("--wipe", help="Only finish a `forget` that was cut short.")] = False,
) -> None:
    """Delete a patient or a study from the node for good, and keep the crawl from bringing it back."""
    context.collect_garbage_seldom()
    from cbir_node.services.admin import forget

    if wipe == (key is not None):
        raise typer.BadParameter("Give either a key or --wipe.")
    node = context.node()
    if key is not None:
        target = forget.find_target(node, key, whole_patient=patient)
        what = f"{len(target.uids)} {'study' if len(target.uids) == 1 else 'studies'}"
        what = f"the patient, with {what}" if target.patient else what
        if sys.stdin.isatty() and not yes:
            rows = ((one.patient_id, one.name, one.accession, one.day) for one in target.studies)
            say(table(("Patient", "Name", "Accession", "Date"), rows))
            typer.confirm(f"Forget {what}? This cannot be undone.", abort=True)
        forget.forget(node, target, context.operator().name)
        say(f"Forgot {what}. Reports that have reached the PACS are still there.")
        if target.spared:
            say("These studies have the same ID but may be someone else's, and were left:")
            say(*(f"  {one.uid}" for one in target.spared))
    forget.wipe(node)
