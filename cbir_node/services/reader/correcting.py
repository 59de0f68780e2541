"""Lets a reader dismiss a false finding, mark or outline a missed one, and undo each.

The study is then analyzed again.
"""

import math
from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.declaration import Marking
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.finding import Finding
from cbir_node.domain.kinds import Correction
from cbir_node.domain.listed_series import MARKABLE_MODALITIES
from cbir_node.domain.states import State
from cbir_node.domain.study import Series
from cbir_node.errors import NotFound, Refused
from cbir_node.services.access import audit
from cbir_node.services.access.audit import Actor
from cbir_node.services.intake.queue import queue_analysis
from cbir_node.services.node import Node
from cbir_node.services.reader.drawing import Drawing, draw
from cbir_node.services.reader.series import open_series
from cbir_node.services.search.study_keys import require_study
from cbir_node.store.database import Session
from cbir_node.store.queries import corrections, findings, volumes
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.readers import CorrectionRow
from cbir_node.store.tables.studies import StudyRow

_MOST_CORRECTIONS = 200
_CENTER_SLACK_MM = 4.0


def marking_of(study: StudyRow) -> Marking | None:
    """Tell how an analysis of this study takes a reader's points, if one does."""
    declared = (DECLARATIONS.get(row.analysis) for row in study.results)
    return next((one.marking for one in declared if one and one.marking), None)


def can_draw(study: StudyRow) -> bool:
    return any(series["modality"] in MARKABLE_MODALITIES for series in study.series)


def can_dismiss(finding: Finding) -> bool:
    declared = DECLARATIONS.get(finding.analysis or "")
    return bool(declared and declared.can_dismiss)


def dismiss(node: Node, actor: Actor, study_id: int, which: str | Sequence[float]) -> int:
    """Dismiss the finding with this id, or with this center. Returns the correction's id."""
    with node.database.writing() as session:
        finding = _named(findings.listed(require_study(session, study_id)), which)
        if not can_dismiss(finding):
            raise Refused(f"The {finding.analysis} analysis of this study does not let a reader dismiss.")
        row = CorrectionRow(kind=Correction.DISMISS, series_uid="", frame_of_reference_uid="")
        row.center_mm, row.name, row.finding_ids = list(finding.center_mm), finding.title, sorted(finding.ids)
        _enter(node, session, actor, study_id, row, "dismissed a finding")
    return row.id


def mark(node: Node, actor: Actor, study_id: int, point_mm: Sequence[float]) -> int:
    """Mark a missed lesion by a point in it. Returns the correction's id."""
    with node.database.reading() as session:
        if not marking_of(require_study(session, study_id)):
            raise Refused("No analysis of this study lets a reader mark a finding.")
    series = open_series(node, study_id).series
    if not series.grid.holds(point_mm):
        raise Refused("That point lies outside the CT.")
    return _enter_mark(node, actor, study_id, series, point_mm, CorrectionRow(kind=Correction.MARK))


def keep(node: Node, actor: Actor, study_id: int, drawing: Drawing) -> int:
    """Keep a lesion that a reader has drawn. Returns the correction's id."""
    opened = open_series(node, study_id, drawing.series_uid)
    mask = draw(node, opened, drawing).mask
    points_mm = mask.grid.to_patient(np.argwhere(mask.values))
    inner_mm = points_mm[np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1).argmin()]
    row = CorrectionRow(kind=Correction.OUTLINE, outline=volumes.pack(mask))
    return _enter_mark(node, actor, study_id, opened.series, inner_mm.tolist(), row)


def undo(node: Node, actor: Actor, study_id: int, correction_id: int) -> None:
    with node.database.writing() as session:
        row = next((row for row in corrections.log(session, study_id) if row.id == correction_id), None)
        if row is None:
            raise NotFound("The study has no such correction. Someone may have undone it already.")
        session.delete(row)
        _analyze_again(node, session, study_id)
        audit.note(node, session, actor, "undid a correction", [study_id], detail=row.kind)


def _named(listed: Sequence[Finding], which: str | Sequence[float]) -> Finding:
    if isinstance(which, str):
        if finding := next((one for one in listed if which in one.ids), None):
            return finding
        raise Refused("The study no longer has that finding. Load the page again.")
    nearest = min(listed, key=lambda one: math.dist(one.center_mm, which), default=None)
    if nearest is None or math.dist(nearest.center_mm, which) > _CENTER_SLACK_MM:
        raise Refused("None of the study's findings has its center there. Load the page again.")
    return nearest


def _enter_mark(
    node: Node, actor: Actor, study_id: int, series: Series, point_mm: Sequence[float], row: CorrectionRow
) -> int:
    row.series_uid, row.frame_of_reference_uid = series.uid, series.frame_of_reference_uid
    row.center_mm, row.name, row.finding_ids = list(point_mm), "", []
    with node.database.writing() as session:
        _enter(node, session, actor, study_id, row, "marked a finding")
    return row.id


def _enter(
    node: Node, session: Session, actor: Actor, study_id: int, row: CorrectionRow, action: str
) -> None:
    if len(corrections.log(session, study_id)) >= _MOST_CORRECTIONS:
        raise Refused(f"A study takes {_MOST_CORRECTIONS} corrections at most.")
    _analyze_again(node, session, study_id)
    row.study_id, row.actor = study_id, actor.name
    session.add(row)
    audit.note(node, session, actor, action, [study_id])


def _analyze_again(node: Node, session: Session, study_id: int) -> None:
    study = require_study(session, study_id)
    if not study.is_retained or study.purged_series:
        raise Refused("The study's images are no longer retained. Fetch the study, or send it again.")
    if study.state != State.RECEIVING:  # or else it is analyzed once it has arrived
        queue_analysis(session, study, Priority.SENT, node.now())  # a reader is waiting
