"""Searches by a lesion that a reader draws on the page. Only the audit trail learns of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.closeups import Closeup
from cbir_node.analyses.contract import Draws, Shows
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.case import Case
from cbir_node.errors import Refused, Unavailable
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.ranking import Query
from cbir_node.services.access import audit
from cbir_node.services.history.reading import History, histories
from cbir_node.services.node import Node
from cbir_node.services.reader.brush import Point, Sweep, brushed
from cbir_node.services.reader.closeups import packed
from cbir_node.services.reader.matches import Listing, listing
from cbir_node.services.reader.series import Opened, open_series
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.similar_cases import search_unsaved
from cbir_node.store.queries import findings, scans
from cbir_node.store.queries.cases import Shelf

SEARCHED = "searched by a drawing"
_OUTSIDE = "The mark lies outside the images."
_NOT_TAKEN = "No analysis of this node takes a lesion on this series."


@dataclass(frozen=True, slots=True)
class Drawing:
    """What a reader did on the page. The same drawing always gives the same outline."""

    series_uid: str | None
    stroke_mm: Sequence[Point]
    """A click in the lesion, or the two ends of a drag across it."""
    sweeps: Sequence[Sweep] = ()
    is_flat: bool = False
    """Whether the proposed outline is to stay on the stroke's slice."""


@dataclass(frozen=True, slots=True, eq=False)
class Drawn:
    mask: Volume
    analysis: str
    case: Case


@dataclass(frozen=True, slots=True, eq=False)
class Result:
    drawn: Drawn
    voxels: bytes
    """Close-up 0 is the lesion as a kept one is shown, and close-up 1 holds the outline alone."""
    listing: Listing
    histories: Mapping[str, History]


def begin(
    node: Node, actor: audit.Actor, study_id: int, series_uid: str | None
) -> tuple[Opened, list[object]]:
    """Open a series for drawing. Also gives the center and radius, in mm, of each lesion known on it."""
    opened = open_series(node, study_id, series_uid)
    audit.saw(node, actor, {audit.OPENED: [study_id]})
    known = [one for one in findings.listed(opened.study) if one.is_lesion and opened.was_analyzed]
    return opened, [(one.center_mm, one.radius_mm) for one in known]


def warm_up(node: Node, opened: Opened) -> None:
    """Draw once in the middle while the reader looks for the lesion, so that their stroke waits for less."""
    with suppress(Refused, Unavailable, FileNotFoundError):
        grid = opened.series.grid
        drawn = draw(node, opened, Drawing(None, [tuple(grid.to_patient(np.array(grid.shape) // 2))]))
        node.index.view(_shelf(node, drawn))
        opened.digest()


def draw(node: Node, opened: Opened, drawing: Drawing) -> Drawn:
    """Make the outline of a drawing, and the case that it would be."""
    series = opened.series
    if not series.grid.holds(drawing.stroke_mm[0]):
        raise Refused(_OUTSIDE)
    image = opened.image_around(round(series.grid.to_index(drawing.stroke_mm[0])[0]))
    points_mm = [*drawing.stroke_mm, *(point for sweep in drawing.sweeps for point in sweep.path_mm)]
    if not all(map(image.grid.holds, points_mm)):
        raise Refused(_OUTSIDE)
    takers, stroke_mm = _takers(node, opened), np.array(drawing.stroke_mm, float)
    proposals = (one.propose(series, image, stroke_mm) for one in takers.values())
    if (mask := next(filter(None, proposals), None)) is None:
        raise Refused(_NOT_TAKEN)
    if drawing.sweeps or drawing.is_flat:
        only_slice = round(image.grid.to_index(stroke_mm[0])[0]) if drawing.is_flat else None
        mask = brushed(image, mask, drawing.sweeps, only_slice)
    for name, one in takers.items():
        if case := one.case_of(series, image, mask):
            return Drawn(mask, name, case)
    raise Refused(_NOT_TAKEN)


def search(node: Node, actor: audit.Actor, study_id: int, drawing: Drawing, count: int) -> Result:
    """Find the cases of other patients that are most similar to a drawing."""
    opened = open_series(node, study_id, drawing.series_uid)
    drawn = draw(node, opened, drawing)
    case, finding = drawn.case, drawn.case.findings[0]
    with node.database.reading() as session:
        # The catalog knows the pixels only of a series that an analysis used.
        patient = scans.aliases_of_patient(session, opened.study, [opened.digest()])
    found = search_unsaved(
        node, _shelf(node, drawn), Query(case.descriptors, case.findings, patient), count + 1
    )
    listed = listing(node, found, finding, count, Filters(), {})
    matched = listed.study_ids
    audit.saw(node, actor, {SEARCHED: [study_id], audit.MATCHED: matched, audit.IMAGES: [study_id, *matched]})
    analysis = node.analyses[drawn.analysis]
    closeups = {**(analysis.closeups(case) if isinstance(analysis, Shows) else {})}
    closeups[1] = Closeup(finding.center_mm, 0, None, outline=(drawn.mask, 1))
    return Result(drawn, packed(closeups), listed, histories(node, actor, listed.cases))


def _takers(node: Node, opened: Opened) -> dict[str, Draws]:
    """List who may take a mark on this series, in the order in which they would be offered a kept one.

    Those are the analyses that have read it, and then those that take any lesion.
    """
    modality = opened.series.modality
    readers = {row.analysis for row in opened.study.results if opened.was_analyzed}
    return {
        name: analysis
        for name, analysis in node.analyses.items()
        if isinstance(analysis, Draws)
        if modality in DECLARATIONS[name].drawn_on
        or (name in readers and modality in DECLARATIONS[name].modalities)
    }


def _shelf(node: Node, drawn: Drawn) -> Shelf:
    return Shelf(drawn.analysis, node.analyses[drawn.analysis].feature_version, drawn.case.group)
