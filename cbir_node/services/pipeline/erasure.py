"""Deletes studies with everything that was made of them."""

import logging
from collections.abc import Sequence

from cbir_node.deflating import deflate
from cbir_node.services.intake.queue import cancel_analysis
from cbir_node.services.intake.retention import drop_dicom
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, counters, erasure, outbox, studies
from cbir_node.store.queries.filing import unpair
from cbir_node.store.tables.reports import ReportRow

log = logging.getLogger(__name__)

_UNSEARCHED = erasure.Listings()


def search_reports(session: Session, uids: Sequence[str]) -> erasure.Listings:
    """Find the reports that list these studies' cases, so that `erase` need not while it holds the lock."""
    own = cases.involving_any(session, studies.ids_by_uid(session, uids))
    return erasure.search_reports(session, {row.key for rows in own.values() for row in rows})


def erase(
    node: Node, session: Session, uids: Sequence[str], searched: erasure.Listings = _UNSEARCHED
) -> None:
    """Delete studies with their jobs, cases and files, and strike them from the reports that list them.

    The files go first: after a crash the study is still listed, and can be forgotten again.
    """
    for study in filter(None, [studies.by_uid(session, uid) for uid in uids]):
        cancel_analysis(session, study.id)
        unpair(session, study.id)
        for row in cases.involving(session, study.id):
            node.working_sets.delete(row.study_id, [row.working_set])
            for report in erasure.reports_listing(session, row.key, searched):
                _strike(session, report, row.key, row.study.accession)
        node.working_sets.delete_study(study.id)
        drop_dicom(node, session, study)
        counters.advance(session, "deletions")
        log.info("Study %d was forgotten.", study.id)
    erasure.delete_studies(session, uids)


def _strike(session: Session, report: ReportRow, key: str, accession: str) -> None:
    """Take a case off another patient's stored report, which may name it by accession."""
    report.similar = [case for case in report.similar if case["key"] != key]
    named = f"{key} (accession {accession})".encode()
    for row in report.objects:
        if row.modality == "SR" and named in (content := outbox.content(row)):
            row.deflated = deflate(content.replace(named, key.encode().ljust(len(named))))
            for page in report.objects:
                if page.modality not in ("SR", "SEG"):  # it has the accession in its pixels
                    session.delete(page)
