"""Commands on the studies that the node knows."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir_node.cli import context
from cbir_node.cli.archive import show_crawls
from cbir_node.cli.context import KEY_HELP, AsJson, Key, operator
from cbir_node.cli.display import print_json, say, show_study, status_table, table
from cbir_node.domain.kinds import Decision
from cbir_node.domain.states import State

if TYPE_CHECKING:
    from cbir_node.services.node import Node

app = typer.Typer()
_TABLE_ROWS = 40


@app.command()
def status(
    as_json: AsJson = False,
    state: Annotated[State | None, typer.Option(help="Only the studies in this state.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"The latest so many. Default: {_TABLE_ROWS}, and all with --json."),
    ] = None,
    archive: Annotated[bool, typer.Option("--archive", help="Only the crawl's nights and coverage.")] = False,
) -> None:
    """List the studies and their states, the last changed first, and then the crawl's progress."""
    context.collect_garbage_seldom()
    from cbir_node.services.search.records import state_counts, status_records
    from cbir_node.store.database import SQLITE_FILE

    settings = context.settings()
    if not settings.database.url and not (settings.data_dir / SQLITE_FILE).exists() and not archive:
        # Nothing is made here, because data_dir may only be unmounted.
        print(f"{settings.data_dir} holds no catalog. If the node has run before, mount it.", file=sys.stderr)
        print_json([]) if as_json else say("0 studies.")
        return
    node, states = context.node(), [state] if state else []
    if archive:
        _show_crawl(node, as_json)
        return
    if as_json:
        print_json(status_records(node, states, limit))
        return
    counts = state_counts(node)
    if counts:
        say(status_table(status_records(node, states, limit or _TABLE_ROWS)))
    say(
        f"{sum(counts.values())} studies"
        + "".join(f", {count} {name}" for name, count in counts.items())
        + "."
    )
    if node.settings.archive.peer:
        _show_crawl(node, as_json)


def _show_crawl(node: "Node", as_json: bool) -> None:
    from cbir_node.services.archive.status import crawl_status

    print(json.dumps(crawl_status(node))) if as_json else show_crawls(crawl_status(node))


@app.command()
def similar(
    keys: Annotated[list[str], typer.Argument(metavar="KEY...", help=KEY_HELP)], as_json: AsJson = False
) -> None:
    """Show a study's similar cases in today's index."""
    from cbir_node.services.reader.lookup import similar_records

    node = context.node()
    records = [record for key in keys for record in similar_records(node, key)]
    if as_json:
        print_json(records)
    else:
        for record in records:
            show_study(record, with_series=record["analysis"] is None)


@app.command()
def retry(
    key: Annotated[
        str | None,
        typer.Argument(metavar="[KEY]", help="A study. Default: all that failed or lack a refused report."),
    ] = None,
) -> None:
    """Send an undelivered report again, or else analyze the study again. A running node does the work."""
    from cbir_node.services.admin import retrying

    say(*retrying.retry(context.node(), key) or ["No study has failed."])


@app.command()
def conflicts(
    as_json: Annotated[bool, typer.Option("--json", help="Print them for programs.")] = False,
) -> None:
    """List the images that were set aside because they contradict their study."""
    from cbir_node.services.admin import settling

    found = settling.open_conflicts(context.node())
    if as_json:
        print(json.dumps(found))
    elif found:
        rows = (
            (
                one["id"],
                *("\n".join(filter(None, one[side].values())) for side in ("study", "images")),
                f"{one['instances']} {'of its own' if one['same_scan'] else 'other'} images: {one['reason']}",
            )
            for one in found
        )
        say(table(("Conflict", "The study says", "The images say", "Set aside"), rows))
        say("Decide on each with `settle CONFLICT keep`, `take` or `move`.")
    else:
        say("There is no open conflict.")


@app.command()
def settle(
    conflict: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="Its number in `conflicts`.")],
    decision: Annotated[
        Decision,
        typer.Argument(help="keep the study as it is, take the images into it, or move it to their patient."),
    ],
) -> None:
    """Settle a conflict. A running node then analyzes and reports the study again, if it has changed."""
    from cbir_node.services.admin import settling

    say(settling.settle(context.node(), operator(), conflict, decision))


@app.command()
def export(
    key: Key,
    folder: Annotated[Path, typer.Argument(help="Where the files go.")],
    report: Annotated[
        bool, typer.Option("--report", help="The node's SR and page instead of the images.")
    ] = False,
) -> None:
    """Write a retained study as ordinary DICOM files."""
    from cbir_node.services.admin import exporting

    count = (exporting.export_reports if report else exporting.export)(context.node(), key, folder)
    say(f"Wrote {count} files to {folder}.")
