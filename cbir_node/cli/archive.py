"""The command that crawls the archive, and how its progress is shown."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cbir_node.cli import context
from cbir_node.cli.display import Record, plain, say, table
from cbir_node.errors import Refused

if TYPE_CHECKING:
    from cbir_node.services.node import Node

app = typer.Typer()
_MOST_RANGES = 6


def _day_option(meaning: str) -> Any:
    return typer.Option(parser=date.fromisoformat, metavar="YYYY-MM-DD", help=meaning)


@app.command()
def crawl(
    since: Annotated[date | None, _day_option("The first study date.")] = None,
    until: Annotated[date | None, _day_option("The last study date.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would be fetched. Needs no running node.")
    ] = False,
) -> None:
    """Index the archive now, through the running node, and wait.

    Without dates, this does what the night's crawl does. With one, every day in the range is listed again.
    """
    (_estimate if dry_run else _crawl)(context.node(), since, until)


def show_crawls(status: Record) -> None:
    if status["peer"] is None:
        say("No archive is set.")
        return
    say("", f"Archive {status['peer']}, crawled {status['window']}{': running' * status['running']}.")
    if status["nights"]:
        _show_nights(status["nights"])
    lines = {
        "Covered": _ranges(status["covered"]),
        "Incomplete, because the archive's answers are capped": _ranges(status["incomplete"]),
        "Still to list": _ranges(status["unlisted"]),
        "Studies listed and still to index": status["waiting"],
        "Studies that have left the archive, with their cases hidden": status["hidden"],
        "Studies that could not be fetched": status["failures"],
    }
    say(*(f"{name}: {value}." for name, value in lines.items() if value))
    say(*(f"  {row['study_uid']}: {row['reason']}" for row in status["failed"]))


def _crawl(node: "Node", since: date | None, until: date | None) -> None:
    from cbir_node.services.archive import starting, status
    from cbir_node.services.serve_lock import is_serving

    starting.planned(node, since, until)
    if not is_serving(node):
        raise Refused("`crawl` works through the running node, and none is running. Start `cbir-node serve`.")
    crawl_id = starting.start_now(node, since, until)
    try:
        with _bar() as show:
            for step in starting.follow(node, crawl_id):
                show(step.doing, step.done, step.done + step.remaining)
    except KeyboardInterrupt:
        starting.cancel(node, crawl_id)
        raise
    night = status.summary([step.crawl])
    _show_nights([night | {"problem": None} if step.crawl.problem else night])
    if step.crawl.problem:
        raise Refused(f"The crawl did not finish. {step.crawl.problem}")
    if days := step.crawl.counts.get("incomplete_days"):
        raise Refused(
            f"The list of {days} days is incomplete, because the archive caps its answers. "
            "Raise its limit for the node. `status` names the days."
        )
    if night["failed"]:
        raise Refused(f"{night['failed']} studies failed. `status` says why.")


def _estimate(node: "Node", since: date | None, until: date | None) -> None:
    from cbir_node.services.archive.estimate import estimate
    from cbir_node.services.archive.link import Link
    from cbir_node.services.archive.starting import planned

    with _bar() as show:
        for result in estimate(node, Link(node.settings), planned(node, since, until)):
            show("Listing", result.listed, None)
    about = "About " if result.candidates > len(result.sample) else ""
    basis = "as in earlier crawls" if result.is_measured else "a guess until a crawl has run"
    say(
        f"The archive lists {result.listed:,} CT, PET or MR studies on the days to be looked at.",
        f"{about}{result.studies:,} studies would be fetched, with {result.images:,} images.",
        f"Estimate: {result.nights:,} nights, at {result.per_hour:,.0f} studies an hour ({basis}).",
    )
    if node.settings.archive.fetch_marked:
        say("Series with readers' marks come on top of that. Only the crawl can tell which they are.")
    if result.incomplete:
        days = _ranges([[str(day)] * 2 for day in sorted(result.incomplete)])
        say(f"Incomplete, because the archive's answers are capped: {days}.")


def _show_nights(nights: Sequence[Record]) -> None:
    rows = (
        (
            *(night[name] for name in ("night", "found", "fetched", "indexed")),
            sum(night["not_eligible"].values()),
            night["failed"],
            night["hidden"],
            "\n".join(
                [
                    *filter(None, [night["problem"]]),
                    *(f"{count} not eligible: {reason}" for reason, count in night["not_eligible"].items()),
                ]
            ),
        )
        for night in nights
    )
    say(table(("Night", "Found", "Fetched", "Indexed", "Not eligible", "Failed", "Hidden", "Remarks"), rows))


def _ranges(ranges: Sequence[Sequence[str]]) -> str:
    texts = [first if first == last else f"{first} to {last}" for first, last in ranges[-_MOST_RANGES:]]
    earlier = [f"{len(ranges) - _MOST_RANGES} earlier stretches"] if len(ranges) > _MOST_RANGES else []
    return ", ".join(earlier + texts)


@contextmanager
def _bar() -> Iterator[Callable[[str, int, int | None], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=escape(plain(doing).plain), completed=done, total=total or None
        )
