"""Reads how a patient's lesions changed from one study to the next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select

from cbir_node.domain.follow_up import Step, duration
from cbir_node.store.database import Session
from cbir_node.store.queries import studies
from cbir_node.store.tables.follow_ups import FollowUpRow, LandmarkRow
from cbir_node.store.tables.studies import StudyRow


@dataclass(frozen=True, slots=True, eq=False)
class FollowUp:
    earlier: StudyRow
    later: StudyRow
    days: int
    steps: Sequence[Step]
    problem: str | None

    @property
    def gone(self) -> list[Step]:
        return [step for step in self.steps if not step.later_ids]

    @property
    def sentences(self) -> list[str]:
        """Say what the study was compared with, and what the list of its own findings cannot show."""
        earlier = f"this patient's study of {duration(self.days)} before"
        if self.problem:
            return [f"It could not be compared with {earlier}. {self.problem}"]
        gone = "; ".join(step.earlier_name for step in self.gone)
        return [f"Compared with {earlier}.", *([f"Found then and not now: {gone}."] if gone else [])]

    def step_to(self, ids: Collection[str]) -> Step | None:
        """Find the step that ends in the later study's lesion with one of these ids."""
        return next((step for step in self.steps if any(one in ids for one in step.later_ids)), None)

    def step_from(self, ids: Collection[str]) -> Step | None:
        return next((step for step in self.steps if any(one in ids for one in step.earlier_ids)), None)


def pairs_around(session: Session, study: StudyRow) -> list[tuple[int, int]]:
    """List the (earlier, later) ids that a study is part of. Each follows the last of an earlier day."""
    own = [
        one
        for one in studies.by_patient_id(session, study.patient_id)
        if one.day and study.patient.is_same(one.patient)
    ]
    query = select(LandmarkRow.study_id, LandmarkRow.analysis).where(
        LandmarkRow.study_id.in_([one.id for one in own])
    )
    made_by = dict(session.execute(query).all())
    alike = sorted(
        (one for one in own if one.id in made_by and made_by[one.id] == made_by.get(study.id)),
        key=lambda one: (one.day, len(one.results), one.id),
    )
    pairs = []
    for later in alike:
        before = [one for one in alike if _days(one, later) > 0]
        if before and study.id in (before[-1].id, later.id):
            pairs.append((before[-1].id, later.id))
    return pairs


def leading_to(session: Session, study_ids: Collection[int]) -> dict[int, FollowUp]:
    """Give each of these studies its comparison with the one before it."""
    return {one.later.id: one for one in _valid(session, FollowUpRow.study_id.in_(study_ids))}


def later_ids(session: Session, study_id: int) -> set[int]:
    """Give the later study of each comparison that this study is part of."""
    is_part = (FollowUpRow.study_id == study_id) | (FollowUpRow.earlier_id == study_id)
    return {one.later.id for one in _valid(session, is_part)}


def later_courses(session: Session, lesions: Collection[tuple[int, str]]) -> dict[str, str]:
    """Say what became of each (study id, lesion id) in the patient's later studies, by the lesion's id."""
    courses = {}
    followed = _valid(session, FollowUpRow.earlier_id.in_({study_id for study_id, _ in lesions}))
    for study_id, lesion_id in lesions:
        whole, days, ids = None, 0, [lesion_id]
        nexts = [one for one in followed if one.earlier.id == study_id]
        while found := next(((one, step) for one in nexts if (step := one.step_from(ids))), None):
            follow_up, step = found
            whole, days, ids = (
                whole.then(step) if whole else step,
                days + follow_up.days,
                list(step.later_ids),
            )
            nexts = _valid(session, FollowUpRow.earlier_id == follow_up.later.id)
        if whole:
            courses[lesion_id] = whole.words(days)
    return courses


def _valid(session: Session, condition: ColumnElement[bool]) -> list[FollowUp]:
    """Read comparisons. One is void as soon as either study is found to be another patient's."""
    rows = session.scalars(select(FollowUpRow).where(condition)).all()
    if not rows:
        return []
    own = studies.by_ids(session, {one for row in rows for one in (row.earlier_id, row.study_id)})
    valid = [
        FollowUp(
            own[row.earlier_id], own[row.study_id], days, [Step(**one) for one in row.steps], row.problem
        )
        for row in rows
        if (days := _days(own[row.earlier_id], own[row.study_id])) > 0
    ]
    return sorted(valid, key=lambda one: (one.later.day, one.later.id))


def _days(earlier: StudyRow, later: StudyRow) -> int:
    """Count the days from one study to another of the same patient. 0 for any other two."""
    is_one_patient = earlier.patient.is_same(later.patient)
    return (later.day - earlier.day).days if is_one_patient and earlier.day and later.day else 0
