"""Compares a study with the same patient's study before it, and the one after it with this one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from cbir_node.analyses.contract import Follows
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.case import Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.follow_up import Growth, Step, ratio_of
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import load_case
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, findings, follow_ups, landmarks, studies
from cbir_node.store.tables.follow_ups import FollowUpRow
from cbir_node.store.tables.studies import StudyRow

_REGISTRATION_MM = 9.0
"""With the larger radius, how far apart a lesion's two centers may lie once the scans are registered."""


@dataclass(frozen=True, slots=True, eq=False)
class Visit:
    """A study as far as it is compared."""

    analyses: Sequence[str]
    landmark: Volume
    lesions: Sequence[Finding]
    cases: Mapping[str, Case]
    """Those of the analysis that follows the lesions, by the id of each one's lesion."""

    def case_of(self, lesion: Finding) -> Case | None:
        return next((self.cases[one] for one in sorted(lesion.ids) if one in self.cases), None)

    def has_searched_for(self, lesion: Finding, other: "Visit") -> bool:
        """Tell whether this study could have shown a lesion of the other. A CT cannot show a PET's node."""
        return lesion.analysis in self.analyses or other.case_of(lesion) is not None


def follow(node: Node, study_id: int) -> None:
    """Bring up to date every comparison that a newly filed study is part of, whichever came first."""
    with node.database.reading() as session:
        pairs = follow_ups.pairs_around(session, studies.require(session, study_id))
    for earlier_id, later_id in pairs:
        with suppress(FileNotFoundError):  # the other study is being replaced, and is then compared again
            _link(node, earlier_id, later_id)


def compare(analysis: Follows, earlier: Visit, later: Visit) -> list[Step]:
    """Pair the lesions of two studies. Raises `NotEligible` where the scans cannot be registered.

    A lesion whose place the other study does not show, or did not search, is neither new nor gone.
    """
    if not earlier.lesions and not later.lesions:
        return []
    later_mm, earlier_mm = (
        np.reshape([one.center_mm for one in side.lesions], (-1, 3)) for side in (later, earlier)
    )
    aligned = analysis.align(later.landmark, later_mm, earlier.landmark, earlier_mm)
    later_radii, earlier_radii = (
        np.array([one.radius_mm for one in side.lesions]) for side in (later, earlier)
    )
    apart_mm = np.linalg.norm(aligned.carried_mm[:, None] - earlier_mm, axis=2)
    reach_mm = _REGISTRATION_MM + np.maximum.outer(later_radii, earlier_radii)
    # Of two lesions within reach, the one of a like size wins.
    costs = apart_mm / reach_mm + 0.5 * np.abs(np.subtract.outer(np.log(later_radii), np.log(earlier_radii)))
    is_near = apart_mm <= reach_mm
    best = zip(*linear_sum_assignment(np.where(is_near, costs, 1e3)), strict=True)
    pairs = {int(row): int(column) for row, column in best if is_near[row, column]}
    steps = [
        _step(analysis, earlier, earlier.lesions[old], later, later.lesions[new])
        for new, old in pairs.items()
    ]
    # A lesion that lies within one of the other study has merged with it or split from it.
    is_new = aligned.earlier_shows & (apart_mm > earlier_radii).all(axis=1)
    is_gone = aligned.later_shows & (later_radii < apart_mm.T).all(axis=1)
    for index, lesion in enumerate(later.lesions):
        if is_new[index] and index not in pairs and earlier.has_searched_for(lesion, later):
            steps.append(Step([], sorted(lesion.ids)))
    for index, lesion in enumerate(earlier.lesions):
        if is_gone[index] and index not in pairs.values() and later.has_searched_for(lesion, earlier):
            steps.append(Step(sorted(lesion.ids), [], lesion.title))
    return steps


def _step(analysis: Follows, earlier: Visit, old: Finding, later: Visit, new: Finding) -> Step:
    """Compare like with like: two volumes on CT, or two on PET, but never one of each."""
    if (before := earlier.case_of(old)) and (after := later.case_of(new)):
        growth = analysis.growth(before, after)
    else:
        growth = Growth(
            ratio_of(_both(old, new, "volume_ml")) if old.analysis == new.analysis else None, None
        )
    return Step(sorted(old.ids), sorted(new.ids), old.title, *growth, _both(old, new, "suv_max"))


def _both(old: Finding, new: Finding, key: str) -> list[float]:
    return (
        [one.measurements[key] for one in (old, new)]
        if key in old.measurements and key in new.measurements
        else []
    )


def _link(node: Node, earlier_id: int, later_id: int) -> None:
    with node.database.reading() as session:
        rows = [studies.get(session, one) for one in (earlier_id, later_id)]
        held = [landmarks.of_study(session, one) for one in (earlier_id, later_id)]
        visits = [
            _visit(node, session, row, *own) for row, own in zip(rows, held, strict=True) if row and own
        ]
    analysis = node.analyses.get(held[1][0]) if held[1] else None
    if len(visits) < 2 or not isinstance(analysis, Follows):
        return
    row = FollowUpRow(study_id=later_id, earlier_id=earlier_id, steps=[], problem=None)
    try:
        row.steps = [asdict(step) for step in compare(analysis, *visits)]
    except NotEligible as refusal:
        row.problem = str(refusal)
    with node.database.writing() as session:
        # If either has changed meanwhile, whoever changed it compares them again.
        now = [studies.get(session, one) for one in (earlier_id, later_id)]
        is_same = all(
            new and old and new.findings == old.findings for new, old in zip(now, rows, strict=True)
        )
        if is_same and now[1] and (earlier_id, later_id) in follow_ups.pairs_around(session, now[1]):
            session.merge(row)


def _visit(node: Node, session: Session, study: StudyRow, analysis: str, landmark: Volume) -> Visit:
    # A lesion that is known only by a reader's mark is not gone because nobody marked it again.
    marked = [name for name, one in DECLARATIONS.items() if one.drawn_on]
    lesions = [one for one in findings.listed(study) if one.is_lesion and one.analysis not in marked]
    own = (row for row in cases.standing_for(session, study.id) if row.analysis == analysis)
    loaded = {row.lesion_ids[0]: load_case(node, row) for row in own}
    return Visit([row.analysis for row in study.results], landmark, lesions, loaded)
