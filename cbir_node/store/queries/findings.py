"""Gives a study's findings their identities, and keeps where each lesion lies."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlalchemy import func, select

from cbir_node.domain.finding import Finding
from cbir_node.domain.footprint import Footprint
from cbir_node.domain.identity import Lesion, same_lesions
from cbir_node.store.database import Session
from cbir_node.store.queries import counters
from cbir_node.store.tables.results import FindingRow
from cbir_node.store.tables.studies import StudyRow


def of_study(session: Session, study_id: int) -> Sequence[FindingRow]:
    """List a study's lesions, the current ones first and then the retired, each the oldest first."""
    order = FindingRow.is_current.desc(), func.length(FindingRow.id), FindingRow.id
    return session.scalars(select(FindingRow).where(FindingRow.study_id == study_id).order_by(*order)).all()


def listed(study: StudyRow) -> list[Finding]:
    """List the study's findings as its record and report do."""
    return [Finding.from_json(one) for one in study.findings]


def footprint(row: FindingRow) -> Footprint:
    x, y, z = row.center_mm
    points_mm = None if row.points_mm is None else np.frombuffer(row.points_mm, "<f4").reshape(-1, 3)
    return Footprint((x, y, z), row.volume_ml, points_mm, row.space_uid or "")


def retire_all(session: Session, study_id: int) -> list[FindingRow]:
    """Retire a study's lesions before a new analysis is filed. Returns them, for `identify`."""
    known = list(of_study(session, study_id))
    for row in known:
        row.is_current = False
    return known


def identify(
    session: Session,
    study_id: int,
    analysis: str,
    found: Sequence[tuple[Finding, Footprint]],
    known: Sequence[FindingRow],
) -> list[Finding]:
    """Give each finding the identity of the known lesion that it is, or else a new one."""
    lesions = [index for index, (finding, _) in enumerate(found) if finding.is_lesion]
    own = [row for row in known if row.analysis == analysis]
    pairs = same_lesions(
        [Lesion(found[index][0].kind, found[index][1]) for index in lesions],
        [Lesion(row.kind, footprint(row)) for row in own],
    )
    ids = {}
    for number, index in enumerate(lesions):
        finding, place = found[index]
        row = own[pairs[number]] if number in pairs else _new_row(session, study_id, analysis, finding.kind)
        row.is_current, row.center_mm, row.volume_ml = True, list(place.center_mm), place.volume_ml
        row.points_mm = None if place.points_mm is None else place.points_mm.astype("<f4").tobytes()
        row.space_uid = place.space_uid
        session.add(row)
        ids[index] = row.id
    return [
        replace(finding, id=ids.get(index) or region_id(study_id, analysis, finding.name))
        for index, (finding, _) in enumerate(found)
    ]


def region_id(study_id: int, analysis: str, name: str) -> str:
    """Name a region of a study. It is the same region for as long as it has the same name."""
    return f"r{study_id}-{zlib.crc32(f'{analysis} {name}'.encode()):08x}"


def oldest(ids: Sequence[str]) -> str:
    return min(ids, key=lambda one: (len(one), one))


def _new_row(session: Session, study_id: int, analysis: str, kind: str) -> FindingRow:
    number = counters.advance(session, "findings")
    return FindingRow(id=f"f{number}", study_id=study_id, analysis=analysis, kind=kind)
