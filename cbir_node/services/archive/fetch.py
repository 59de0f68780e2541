"""Bringing one study from the archive to the queue, whole or not at all."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from cbir_node.dicom.archive.connection import Order, Shipment, Store
from cbir_node.dicom.net.deadline import Deadline, Interrupted
from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import UNFINISHED, Event, State
from cbir_node.errors import Refused, Unavailable
from cbir_node.logs import where
from cbir_node.services.archive import bookkeeping
from cbir_node.services.archive.link import Link, Visit
from cbir_node.services.archive.marked_series import among, marked_in_files, marked_on_page
from cbir_node.services.archive.series_choice import Choice, choose
from cbir_node.services.intake import cataloging, own_moves
from cbir_node.services.intake.own_moves import WHOLE_STUDY
from cbir_node.services.intake.queue import queue_analysis
from cbir_node.services.intake.retention import drop_dicom
from cbir_node.services.node import Node
from cbir_node.services.pipeline.erasure import erase
from cbir_node.services.states import change_state, come_to_rest
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.queries import archive_studies, crawls, studies
from cbir_node.store.tables.archive import SightingRow, Step
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)

ATTEMPTS_PER_CRAWL = 3
_LOOK_S = 0.03
_LINGER_S = 1.0
_NOTHING_MARKED = "Its annotations mark no lesion."


class _Forgotten(Exception):
    """The study was forgotten while it was being fetched."""


def needs_fetching(sighting: SightingRow | None, study: StudyRow | None, choice: Choice) -> bool:
    if study and cataloging.is_being_sent(study):
        return False
    if sighting and (sighting.is_forced or (sighting.keeps_dicom and not (study and study.is_retained))):
        return True
    is_unchanged = sighting is not None and sighting.usable_series == choice.images | choice.marks
    if sighting and sighting.was_never_read and choice.marks and not (study and study.results):
        return True
    if study is None:
        return bool(choice.images) or not is_unchanged
    if study.state == State.RECEIVING or (study.state == State.FAILED and not study.is_retained):
        return True
    if study.state in UNFINISHED or is_unchanged:
        return False
    held = _with_total({series["series_uid"]: series["instances"] for series in study.series})
    # The PACS sends a study's late images itself, but seldom the marks that were made when it was read.
    is_sent = study.source == Source.SENT and study.results
    return not _has_all(held, choice.marks if is_sent else choice.images | choice.marks)


class Fetch:
    """One attempt at one study."""

    def __init__(self, node: Node, link: Link, sighting: SightingRow) -> None:
        self._node, self._link, self._sighting = node, link, sighting
        self._choice: Choice | None = None
        self._may_still_come = False
        self._unsent: dict[str, int] = {}
        """The series of which the archive said that it sent nothing, with its count."""

    def run(self) -> str | None:
        """Fetch the study, and return why that failed, or None.

        Raises `Unavailable` or `Refused` where no other study would fare better.
        """
        try:
            if problem := self._problem():
                log.warning("Fetch %d failed. %s", self._sighting.id, problem)
                self._give_up(problem)
        except _Forgotten:
            cataloging.catalog_all(self._node)
            with self._node.database.writing() as session:
                erase(self._node, session, [self._sighting.uid])
            return None
        return problem

    def _problem(self) -> str | None:
        try:
            self._attempt()
        except Interrupted as error:
            return str(error)
        except (Unavailable, Refused) as error:
            self._give_up(str(error), is_to_blame=False)
            raise
        except OSError as error:
            return f"Its images could not be stored: {error.strerror}."
        except _Forgotten:
            raise
        except Exception as error:  # noqa: BLE001 - one bad study must not stop the rest
            log.error("Fetch %d met an error: %s", self._sighting.id, where(error))
            return f"It met an internal error ({type(error).__name__}); the log shows where."
        return None

    def _attempt(self) -> None:
        known, any_marks = self._sighting, self._node.settings.archive.fetch_marked
        with self._link.visit() as visit:
            choice = choose(
                visit.find, known.uid, known.stated_series, known.stated_instances, any_marks=any_marks
            )
            self._fetch_late_reports(visit, choice)
            if not self._decide(choice):
                return
            self._choice = choice
            self._retrieve_documents(visit, choice.marks, are_needed=not choice.images)
            if images := self._wanted_images(choice):
                self._choice = replace(choice, images=images)
                self._retrieve_images(visit, images)
                arrived = self._arrived()
                marks = {uid: count for uid, count in choice.marks.items() if uid not in arrived}
                self._retrieve_documents(visit, marks, are_needed=not choice.images)
                reports = {uid: count for uid, count in choice.reports.items() if uid not in choice.marks}
                self._retrieve_documents(visit, reports)
        self._link.note_success()
        if images:
            self._queue(choice, sum(images.values()))

    @contextmanager
    def _rows(self) -> Iterator[tuple[Session, SightingRow, StudyRow | None]]:
        with self._node.database.writing() as session:
            if (sighting := archive_studies.get(session, self._sighting.id)) is None:
                raise _Forgotten
            yield session, sighting, studies.by_uid(session, sighting.uid)

    def _decide(self, choice: Choice) -> bool:
        """Decide whether to fetch anything of the study. If not, close it as done or not eligible."""
        with self._rows() as (session, sighting, study):
            is_asked_for = sighting.is_forced or sighting.keeps_dicom
            may_be_of_use = choice.images or (choice.markable and (choice.marks or is_asked_for))
            if may_be_of_use and needs_fetching(sighting, study, choice):
                if self._is_move:
                    own_moves.begin(sighting, self._node.now())
                return True
            unmarked = _NOTHING_MARKED if choice.refusal and study is None else None
            _close(session, sighting, choice, unmarked if may_be_of_use else choice.refusal)
        return False

    def _wanted_images(self, choice: Choice) -> dict[str, int]:
        """Choose the image series, now that the marks are here. If none is needed, end the fetch."""
        with self._node.database.reading() as session:
            study = studies.by_uid(session, self._sighting.uid)
            in_files = marked_in_files(self._node, session, study.id) if study else set()
            analyzed = study.series if study and study.results else []
            read = [
                one["series_uid"]
                for one in analyzed
                if one["instances"] == choice.marks.get(one["series_uid"])
            ]
            has_news = bool(study and in_files and marked_in_files(self._node, session, study.id, but=read))
        with self._rows() as (session, sighting, study):
            marked = in_files | (marked_on_page(session, study.id) if study else set())
            images = choice.images | (
                choice.markable if sighting.keeps_dicom else among(choice.markable, marked)
            )
            if images and (has_news or needs_fetching(sighting, study, Choice(images, {}))):
                is_new = study and study.state == State.RECEIVING and not (study.results or study.refusal)
                if study and is_new and choice.marks and study.source == Source.CRAWLED:
                    self._drop_annotations(session, study)  # its images must say whose study it is
                return images
            own_moves.end(sighting, self._node.now())
            reason = _NOTHING_MARKED if choice.marks else choice.refusal
            _close(session, sighting, choice, None if images else reason)
            if study and study.state == State.RECEIVING and not cataloging.is_being_sent(study):
                self._drop_annotations(session, study)
        return {}

    def _drop_annotations(self, session: Session, study: StudyRow) -> None:
        """Delete what was fetched only to be looked into. A study that has nothing else leaves no trace."""
        if study.source != Source.SENT or study.purged_series:
            drop_dicom(self._node, session, study)
        if study.results or study.refusal:
            come_to_rest(session, study, Event.FETCH_DROPPED, self._node.now())
        elif study.source == Source.CRAWLED:
            studies.delete_unanalyzed(session, study)

    def _fetch_late_reports(self, visit: Visit, choice: Choice) -> None:
        """Fetch the written reports that have joined a study whose images are not needed again."""
        held = self._sighting.report_series or {}
        if not (late := [uid for uid, count in choice.reports.items() if held.get(uid) != count]):
            return
        with self._rows() as (_, sighting, study):
            if needs_fetching(sighting, study, choice) or (choice.refusal and not (study and study.results)):
                return
            if self._is_move:
                own_moves.begin(sighting, self._node.now())
        try:
            self._retrieve_documents(visit, dict.fromkeys(late, 1))
        finally:
            with self._rows() as (_, sighting, _):
                own_moves.end(sighting, self._node.now())

    @property
    def _is_move(self) -> bool:
        return self._link.peer.retrieve == "move"

    def _deadline(self) -> Deadline:
        limit_s = 60 * self._node.settings.archive.fetch_minutes
        return Deadline(self._link.peer.stall_seconds, limit_s, self._progress)

    def _retrieve_images(self, visit: Visit, images: Mapping[str, int]) -> None:
        arrived = self._arrived() if self._was_sent() else {}
        images = {uid: count for uid, count in images.items() if arrived.get(uid, 0) < count or not uid}
        self._link.spend(sum(images.values()))
        deadline = self._deadline()
        with self._store() as store:
            needed = {
                uid: self._series(visit, Order(self._sighting.uid, uid, store, deadline), count)
                for uid, count in images.items()
            }
        self._await(needed, deadline)

    def _was_sent(self) -> bool:
        """Tell whether the PACS sent the study and it was analyzed, so that what is retained is sound."""
        with self._node.database.reading() as session:
            study = studies.by_uid(session, self._sighting.uid)
            return bool(study and study.source == Source.SENT and study.results)

    def _retrieve_documents(
        self, visit: Visit, series: Mapping[str, int], *, are_needed: bool = False
    ) -> None:
        """Retrieve marks or reports. Unless they `are_needed`, the study does without those that fail.

        They cannot be counted: the node's own reports may be among them, and are dropped.
        """
        if not series:
            return
        deadline, announced = self._deadline(), {}
        with self._store() as store:
            for uid in series:
                try:
                    shipment = self._order(visit, Order(self._sighting.uid, uid, store, deadline))
                except Interrupted:
                    if deadline.breach or are_needed:
                        raise
                    continue
                if shipment.problem and are_needed:
                    raise Interrupted(shipment.problem)
                if self._is_move and not shipment.problem and not shipment.instances:
                    announced[uid] = 1
        cataloging.catalog_all(self._node)
        if are_needed:
            self._await(announced, deadline)

    def _series(self, visit: Visit, order: Order, count: int) -> int:
        """Retrieve one series, and return how many instances must come."""
        self._may_still_come = True
        shipment = self._order(visit, order)
        self._may_still_come = False
        if shipment.problem:
            self._unsent = {} if shipment.instances else {order.series_uid: count}
            raise Interrupted(shipment.problem)
        count -= shipment.left_out
        if shipment.instances < count and (shipment.instances or not self._is_move):
            raise Interrupted(f"The archive sent {shipment.instances} of a series' {count} images.")
        return max(count, shipment.instances)

    def _order(self, visit: Visit, order: Order) -> Shipment:
        if self._is_move:
            with self._rows() as (_, sighting, _):
                own_moves.ask_for(sighting, order.series_uid)
        return visit.connection.retrieve(order)

    @contextmanager
    def _store(self) -> Iterator[Store]:
        if self._is_move:
            yield lambda _: None
        else:
            with closing(self._node.spool.writer(Source.CRAWLED)) as writer:
                yield partial(writer.append, sync=False)  # cataloguing syncs them

    def _await(self, needed: Mapping[str, int], deadline: Deadline) -> None:
        """Wait until the clerk has catalogued the needed instances.

        Some archives answer a C-MOVE first, and send afterward.
        """
        deadline.touch()
        while not _has_all(arrived := self._arrived(), needed):
            if deadline.has_passed():
                self._may_still_come = True
                raise Interrupted(
                    f"Only {arrived[WHOLE_STUDY]} of {sum(needed.values())} images came, though the archive "
                    "reported no failure. Check the host and port that it has for the node."
                )
            time.sleep(_LOOK_S)

    def _arrived(self) -> dict[str, int]:
        with self._node.database.reading() as session:
            return _with_total(archive_studies.arrived(session, self._sighting.uid))

    def _progress(self) -> object:
        with suppress(Unavailable), self._node.database.reading() as session:
            return archive_studies.catalogued_bytes(session, self._sighting.uid)
        return None

    def _queue(self, choice: Choice, images: int) -> None:
        now = self._node.now()
        with self._rows() as (session, sighting, study):
            assert study is not None
            own_moves.end(sighting, now)
            sighting.step, sighting.reason = Step.ANALYZING, None
            sighting.usable_series, sighting.report_series = choice.images | choice.marks, choice.reports
            study.day = study.day or sighting.day
            crawls.tally(session, sighting.crawl_id, fetched=1, images=images)
            bookkeeping.honor_keeping(sighting, study)
            if not study.set_aside:
                study.purged_series = {}  # it is whole, even if the archive has dropped a series since
            if not cataloging.is_being_sent(study):
                queue_analysis(session, study, sighting.priority, now)

    def _give_up(self, problem: str, *, is_to_blame: bool = True) -> None:
        node, settings = self._node, self._node.settings.archive
        if self._choice:
            time.sleep(_LINGER_S if is_to_blame else 0)  # for what is still on its way to the spool
            cataloging.catalog_all(node)
        with self._rows() as (session, sighting, study):
            sighting.attempts += is_to_blame
            turn = sighting.attempts % ATTEMPTS_PER_CRAWL
            if is_to_blame and not turn:
                problem = f"It could not be fetched whole. {problem} A retry or the next crawl tries again."
                bookkeeping.close(sighting, Step.FAILED, problem)
                crawls.tally(session, sighting.crawl_id, failed=1)
            else:
                sighting.step, sighting.reason = Step.WAITING, problem
                sighting.due_at = node.now() + settings.retry_seconds * turn
            if self._choice:
                own_moves.end(sighting, node.now(), self._link.peer.stall_seconds * self._may_still_come)
                if study and study.state == State.RECEIVING and not cataloging.is_being_sent(study):
                    self._discard(session, sighting, study, self._choice)

    def _discard(self, session: Session, sighting: SightingRow, study: StudyRow, choice: Choice) -> None:
        now = self._node.now()
        arrived = _with_total(archive_studies.arrived(session, study.uid))
        if (
            choice.images
            and own_moves.was_guessed(sighting)
            and _has_all(arrived, self._unsent or choice.images)
        ):
            study.source = Source.SENT  # the move failed, so it was the PACS that sent all this
            queue_analysis(session, study, Priority.SENT, now)
            return
        if study.source != Source.SENT or study.purged_series:
            drop_dicom(self._node, session, study)
        if study.results or study.refusal:
            come_to_rest(session, study, Event.FETCH_DROPPED, now, Code.FETCH_AGAIN_FAILED)
        elif sighting.step == Step.FAILED:
            change_state(study, Event.GAVE_UP, now, because(Code.FETCH_FAILED, problem=sighting.reason or ""))
        else:
            study.settles_at, again = None, because(Code.WILL_BE_FETCHED_AGAIN, problem=sighting.reason or "")
            change_state(study, Event.WAIT_CHANGED, now, again)


def _close(session: Session, sighting: SightingRow, choice: Choice, reason: str | None) -> None:
    """End a study whose images are not fetched. The crawl counts it the first time that it is refused."""
    if reason and sighting.usable_series is None:
        bookkeeping.close_not_eligible(session, sighting, reason, reason)
    else:
        bookkeeping.close(sighting, Step.DONE, reason)
    sighting.usable_series, sighting.report_series = choice.images | choice.marks, choice.reports


def _with_total(counts: Mapping[str, int]) -> dict[str, int]:
    return {**counts, WHOLE_STUDY: sum(counts.values())}


def _has_all(held: Mapping[str, int], needed: Mapping[str, int]) -> bool:
    return all(held.get(uid, 0) >= count for uid, count in needed.items())
