"""A crawl's course: listing days from the newest back, reconciling meanwhile, and finishing."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.services.archive import bookkeeping, calendar, reconcile
from cbir_node.services.archive.calendar import DAY, Coverage, Span
from cbir_node.services.archive.link import Link
from cbir_node.services.archive.listing import ListedStudy, Lister, Listing
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import archive_studies, crawls
from cbir_node.store.tables.archive import OPEN, CrawlRow, SightingRow, Step

log = logging.getLogger(__name__)

_BACKLOG = 100
"""Older days are listed only while fewer studies than this are waiting."""
_PAGE = 200
_BATCH = 25
_PAST_EVERY_ID = 2**31 - 1


def days_to_list(session: Session, peer: str, crawl: CrawlRow) -> list[tuple[date, date]]:
    """Return the stretches of days that a crawl has still to list, the oldest first."""
    closed = [
        span for span in calendar.as_spans(crawls.spans(session, peer)) if span.coverage == Coverage.CLOSED
    ]
    return (
        calendar.gaps([] if crawl.lists_again else closed, crawl.since, crawl.cursor) if crawl.cursor else []
    )


class Planner:
    """Plans one crawl. Every step is stored, so a new planner goes on where a killed one stopped."""

    def __init__(self, node: Node, link: Link, crawl_id: int) -> None:
        self._node, self._link, self.crawl_id = node, link, crawl_id
        self._lister = Lister(node.settings.archive.look_back_days + 1)
        self._is_reconciled = self._is_reopened = False
        self._refreshed_up_to = 0

    def step(self) -> bool:
        """Take the crawl's next step, and tell whether there was anything to ask the archive."""
        node, peer = self._node, self._link.name
        with node.database.reading() as session:
            crawl = crawls.require(session, self.crawl_id)
            stretches = days_to_list(session, peer, crawl)
            waiting = archive_studies.count(session, [Step.WAITING], peer, crawl)
            is_busy = archive_studies.count(session, OPEN, peer, crawl) > 0
        if stretches and (waiting < _BACKLOG or stretches[-1][1] >= self._first_recent_day()):
            self._list(*stretches[-1])
        elif (not stretches or waiting >= _BACKLOG) and (batch := self._to_reconcile(crawl)):
            with self._link.visit() as visit:
                found = reconcile.reconcile_some(node, crawl, visit, batch)
            known = {row.uid: row for row in batch}
            self._note([replace(one, day=one.day or known[one.uid].day) for one in found], is_routine=True)
        else:
            if (
                not stretches
                and not waiting
                and not self._refresh_some(crawl)
                and not self._reopen_some(crawl)
                and not is_busy
            ):
                self._finish()
            return False
        return True

    def _refresh_some(self, crawl: CrawlRow) -> bool:
        """Have a few studies fetched again that an older detector analyzed. Tell whether there were any."""
        versions = {name: declaration.detector_version for name, declaration in DECLARATIONS.items()}
        with self._node.database.reading() as session:
            rows = archive_studies.outdated(
                session, self._link.name, crawl, versions, self._refreshed_up_to, _BATCH
            )
        if not rows:
            self._refreshed_up_to = _PAST_EVERY_ID
            return False
        with self._node.database.writing() as session:
            for row in archive_studies.by_uids(session, [row.uid for row in rows]).values():
                if row.step == Step.DONE:
                    row.reopen(self._node.now())
                    row.is_forced = True
        self._refreshed_up_to = rows[-1].id
        return True

    def _reopen_some(self, crawl: CrawlRow) -> bool:
        """Have some studies that an earlier version refused looked at for marks. Tell if there were any."""
        if self._is_reopened or not self._node.settings.archive.fetch_marked:
            return False
        with self._node.database.writing() as session:
            rows = archive_studies.refused_unread(session, self._link.name, crawl, _BACKLOG)
            for row in rows:
                row.reopen(self._node.now())
        self._is_reopened = not rows
        return bool(rows)

    def _to_reconcile(self, crawl: CrawlRow) -> Sequence[SightingRow]:
        allowed = self._node.settings.archive.reconcile_per_night - crawl.counts.get("reconciled", 0)
        if self._is_reconciled or allowed <= 0:
            return []
        with self._node.database.reading() as session:
            batch = archive_studies.unconfirmed(session, self._link.name, crawl, min(allowed, _BATCH))
        self._is_reconciled = not batch
        return batch

    def _first_recent_day(self) -> date:
        settings = self._node.settings.archive
        return calendar.today(settings, self._node.now()) - settings.look_back_days * DAY

    def _list(self, first: date, last: date) -> None:
        node, peer = self._node, self._link.name
        with self._link.visit() as visit:
            listing = self._lister.newest_part(visit.find, first, last)
            is_believed = bool(listing.studies) or reconcile.finds_a_known_study(node, visit)
        self._note([replace(study, day=study.day or listing.last) for study in listing.studies])
        with node.database.writing() as session:
            crawls.set_spans(
                session,
                peer,
                self._covered(calendar.as_spans(crawls.spans(session, peer)), listing, is_believed),
            )
            crawl = crawls.require(session, self.crawl_id)
            crawl.cursor = listing.first - DAY if listing.first > crawl.since else None
            if not listing.is_complete:
                log.warning("The archive's answers for %s are capped and could not be split.", listing.last)
                crawls.tally(session, crawl.id, incomplete_days=1)

    def _covered(self, spans: list[Span], listing: Listing, is_believed: bool) -> list[Span]:
        listed = Span(listing.first, listing.last, Coverage.RECENT)
        if not listing.is_complete:
            return calendar.painted(spans, listed._replace(coverage=Coverage.INCOMPLETE))
        spans = calendar.painted(spans, listed)
        # A day is closed by the last look back at it, on the night before it would drop out of sight.
        closed = Span(listing.first, min(listing.last, self._first_recent_day() - DAY), Coverage.CLOSED)
        return calendar.painted(spans, closed) if is_believed else spans

    def _note(self, listed: Sequence[ListedStudy], *, is_routine: bool = False) -> None:
        for start in range(0, len(listed), _PAGE):  # short transactions, since a sent study may be waiting
            with self._node.database.writing() as session:
                page = listed[start : start + _PAGE]
                bookkeeping.note_listed(self._node, session, page, self.crawl_id, is_routine=is_routine)

    def _finish(self) -> None:
        with self._node.database.writing() as session:
            crawl = crawls.require(session, self.crawl_id)
            crawl.cursor, crawl.finished_at, crawl.problem = None, self._node.now(), None
            log.info("Crawl %d has finished: %s", crawl.id, crawl.counts)
