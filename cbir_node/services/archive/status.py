"""What the crawls have done and what remains, as plain values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import groupby
from typing import Any

from cbir_node.services.archive import calendar
from cbir_node.services.archive.calendar import Coverage, Span
from cbir_node.services.node import Node
from cbir_node.store.queries import archive_studies, crawls
from cbir_node.store.tables.archive import OPEN, CrawlRow, Step

COUNTS = ("found", "fetched", "indexed", "failed", "hidden")
_MOST_FAILURES = 20
_NIGHTS = 7
_SILENT = "The archive finds none of the studies that it is known to have, so no case was hidden."


def crawl_status(node: Node) -> dict[str, Any]:
    """Report what the crawls have done and what remains.

    Dates are ISO, and ranges include both ends. `peer` is None where no archive is set.
    """
    settings, now = node.settings.archive, node.now()
    peer = settings.peer or ""
    with node.database.reading() as session:
        spans = calendar.as_spans(crawls.spans(session, peer))
        latest = sorted(crawls.latest(session, _NIGHTS), key=lambda crawl: crawl.night, reverse=True)
        failed = archive_studies.at_step(session, Step.FAILED, _MOST_FAILURES)
        whole = [span._replace(coverage="") for span in spans if span.coverage != Coverage.INCOMPLETE]
        return {
            "peer": settings.peer,
            "window": f"{settings.start:%H:%M} to {settings.end:%H:%M} {settings.time_zone or 'local time'}",
            "running": crawls.current(session, now) is not None,
            "nights": [summary(list(own)) for _, own in groupby(latest, lambda crawl: crawl.night)],
            "covered": _ranges(calendar.joined(whole)),
            "incomplete": _ranges(span for span in spans if span.coverage == Coverage.INCOMPLETE),
            "unlisted": _ranges(calendar.gaps(spans, settings.since, calendar.today(settings, now))),
            "waiting": archive_studies.count(session, OPEN, peer),
            "hidden": archive_studies.count_missing(session),
            "failures": archive_studies.count(session, [Step.FAILED], peer),
            "failed": [{"study_uid": row.uid, "reason": row.reason} for row in failed],
        }


def summary(own: Sequence[CrawlRow]) -> dict[str, Any]:
    """Sum up one night's crawls, which are given with the oldest first."""
    reasons = sum((Counter(crawl.not_eligible) for crawl in own), Counter[str]())
    return {
        "night": own[-1].night.isoformat(),
        **{name: sum(crawl.counts.get(name, 0) for crawl in own) for name in COUNTS},
        "not_eligible": dict(reasons.most_common()),
        "problem": own[-1].problem or (_SILENT if own[-1].counts.get("doubted") else None),
    }


def _ranges(stretches: Iterable[Span | tuple[date, date]]) -> list[list[str]]:
    return [[stretch[0].isoformat(), stretch[1].isoformat()] for stretch in stretches]
