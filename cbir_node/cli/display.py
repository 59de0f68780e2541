"""Tables and progress bars for people, and JSON for programs. Text from headers stays text."""

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cbir_node.domain.lists import EMPTY_INDEX, SHAPED_BY_LABELS

Item = TypeVar("Item")
Record = dict[str, Any]

_STATE_STYLES = {"reported": "green", "analyzed": "green", "not_eligible": "yellow", "failed": "red"}


def plain(value: object, style: str = "") -> Text:
    """Make plain text of a value, so that no markup or escape sequence in a header can reach the terminal."""
    text = "" if value is None else str(value)
    return Text("".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text), style)


def say(*parts: object) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)
    for part in parts:
        console.print(
            part if isinstance(part, Table | Text) else plain(part), soft_wrap=not isinstance(part, Table)
        )


def complain(message: object) -> None:
    print(plain(message).plain, file=sys.stderr)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    result = Table(
        box=box.SIMPLE_HEAD, title=title and plain(title, "bold"), title_justify="left", pad_edge=False
    )
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


def progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    from rich.progress import MofNCompleteColumn, Progress

    # No refresh thread, because indexing forks.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        for item in items:
            bar.update(task, advance=1, refresh=True)
            yield item


def print_json(records: Iterable[Record]) -> None:
    """Print a JSON list with one record to a line, each as it comes."""
    opening = "["
    for record in records:
        sys.stdout.write(f"{opening}\n{json.dumps(record)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def status_table(records: Iterable[Record]) -> Table:
    return table(
        ("Accession or study UID", "Patient", "Date", "State", "Analysis", "Findings", "Reason"),
        (
            (
                record["accession"] or record["study_uid"],
                record["patient_id"],
                record["study_date"],
                _state(record),
                ", ".join(record["analyses"]),
                sum(not one["minor"] for one in record["findings"]) if record["analysis"] else None,
                record["reason"],
            )
            for record in records
        ),
    )


def show_study(record: Record, *, with_series: bool) -> None:
    say(_title(record), *filter(None, [record["reason"]]))
    if with_series:
        rows = (
            (s["modality"], s.get("description"), s["instances"], "used" if s["used"] else s["reason"])
            for s in record["series"]
        )
        say(table(("Series", "Description", "Instances", "Use"), rows))
    say(*record["searched"], *filter(None, [record["summary"]]))
    if listed := [finding for finding in record["findings"] if not finding["minor"]]:
        say(_findings_table(listed))
    elif record["analysis"] and not record["summary"]:
        say("No finding in what was searched.")
    for search, about, own in _lists(record):
        matches = (
            (
                case["rank"],
                case["key"],
                f"{case['score']:.2f}",
                ", ".join(filter(None, (case["label"], case.get("follow_up")))),
                case["explanation"],
            )
            for case in own
        )
        headers = ("#", "Case key ", "Score", "How it turned out", "What matched")
        none = EMPTY_INDEX if search.get("index_empty") else f"No case is similar to {about}."
        say(table(headers, matches, f"Similar to {about}") if own else none)
        if own and search.get("shaped_by_labels"):
            say(plain(SHAPED_BY_LABELS, "dim"))
    say(*(plain(note, "dim") for note in record["notes"]), "")


def show_briefly(record: Record) -> None:
    """Print a study in six lines at most: what was found, and the best matches of its first list."""
    names = "; ".join(finding["title"] for finding in record["findings"] if not finding["minor"])
    say(_title(record), "  " + textwrap.shorten(record["summary"] or f"Found: {names or 'nothing'}", 100))
    for _, about, cases in [one for one in _lists(record) if one[2]][:1]:
        lines = (f"    {one['key']}  score {one['score']:.2f}  {one['label'] or ''}" for one in cases[:3])
        say(f"  Similar to {about}:", *lines)


def _title(record: Record) -> Text:
    name, patient = record["accession"] or record["study_uid"], record["patient_id"] or "(no ID)"
    return plain(f"Study {name}, patient {patient}: ", "bold") + _state(record)


def _lists(record: Record) -> Iterator[tuple[Record, str, list[Record]]]:
    """Give each search of a study, the words for its query, and its matches."""
    for search in record["retrieval"]:
        about = "this study" if search["finding"] is None else f"finding {search['finding'] + 1}"
        own = [
            case
            for case in record["similar"]
            if all(case[key] == search[key] for key in ("analysis", "finding"))
        ]
        yield search, about, own


def _findings_table(findings: Sequence[Record]) -> Table:
    from cbir_node.analyses.registry import quantities

    shown = {key: one for key, one in quantities().items() if one.brief is not None or key == "volume_ml"}
    keys = [key for key in shown if any(finding.get(key) is not None for finding in findings)]
    rows = (
        (
            number,
            finding["kind"],
            finding["title"]
            + (f": {finding['deviation']}" if finding["deviates"] else "")
            + (f" ({finding['course']})" if finding["course"] else ""),
            ", ".join(f"{value:.0f}" for value in finding["center_mm"]),
            *(None if finding.get(key) is None else shown[key].text(finding[key]) for key in keys),
        )
        for number, finding in enumerate(findings, 1)
    )
    return table(("#", "Kind", "Finding", "Center (LPS, mm)", *(shown[key].meaning for key in keys)), rows)


def _state(record: Record) -> Text:
    return plain(record["state"], _STATE_STYLES.get(record["state"], "cyan"))
