"""Ends a sent study's quiet time early, where the archive holds exactly the images that have come."""

import logging

from cbir_node.domain.reasons import Code, because
from cbir_node.errors import Refused, Unavailable
from cbir_node.services.archive.link import Link
from cbir_node.services.archive.listing import number
from cbir_node.services.intake.quiet_time import quiet_studies
from cbir_node.services.node import Node
from cbir_node.store.queries import studies
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)

_SILENT_SHARE = 0.1
"""Of the quiet time. A PACS that forwards images as they reach it must itself have had none for so long."""
_COUNT = "NumberOfSeriesRelatedInstances"


class Confirmer:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._link = Link(node.settings)
        self._asked: set[tuple[int, float]] = set()
        """Each study is asked about once in each of its silences."""

    def ask(self) -> None:
        """Ask the archive about the studies that have fallen silent. Without an answer they wait on."""
        node = self._node
        silent_since = node.now() - _SILENT_SHARE * node.settings.listener.quiet_seconds
        silent = {(one.id, one.changed_at): one for one in quiet_studies(node) if _may_be_whole(one)}
        self._asked &= silent.keys()
        for key, study in silent.items():
            if study.changed_at <= silent_since and key not in self._asked and not self._link.is_resting:
                self._asked.add(key)
                if counts := self._counts(study):
                    self._settle(study, counts)

    def _counts(self, study: StudyRow) -> dict[str, int | None] | None:
        try:
            with self._link.visit() as visit:
                keys = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": "", _COUNT: ""}
                matches = visit.find("SERIES", keys)
        except (Refused, Unavailable) as error:
            log.info("The archive did not say whether study %d is whole. %s", study.id, error)
            self._link.note_failure()
            return None
        self._link.note_success()
        return (
            None
            if matches.is_cut
            else {row["SeriesInstanceUID"]: number(row[_COUNT]) for row in matches.rows}
        )

    def _settle(self, asked: StudyRow, counts: dict[str, int | None]) -> None:
        with self._node.database.writing() as session:
            study = studies.get(session, asked.id)
            arrived = {uid: count for uid, _, count in studies.arrived_series(session, asked.id)}
            if study and study.changed_at == asked.changed_at and _may_be_whole(study) and arrived == counts:
                log.info("The archive confirms that study %d is whole.", study.id)
                study.settles_at, study.was_proven_complete = self._node.now(), True


def _may_be_whole(study: StudyRow) -> bool:
    """Tell whether no series is awaited, and the study has not grown after it once seemed whole."""
    return study.reason == because(Code.MORE_MAY_COME) and not study.was_proven_complete
