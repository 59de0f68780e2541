"""Readers' marks as lesions. An outline is used as it is, and a point is outlined by the networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from cbir_node.analyses.chest.anatomy import ChestAnatomy, Part
from cbir_node.analyses.chest.masses import mass_at
from cbir_node.analyses.nodule.candidates import Blobs, contains, standard_copy
from cbir_node.analyses.nodule.detection import Lesion
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.patches import Points
from cbir_node.analyses.nodule.shapes import center_of, overlap, radius_of, widened
from cbir_node.domain.corrections import ON_LESION_MM
from cbir_node.domain.study import Mark, Series, Subject
from cbir_node.imaging import masks
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume

_OUTSIDE_LUNGS = "Its marks lie outside the lungs."
_IN_LUNGS = 1 / 3
"""An outline with less of itself in or at the lungs is of the liver, the wall or the mediastinum."""
_SPOT_MM, _SURROUNDINGS_MM, _RIM_MM = 2.0, 45.0, 6.0
_RADII_MM = np.geomspace(2.1, 18, 6)
_LEAST_LOGIT = -1.5
"""Where a point alone does not show that there is a lesion, it must look this much like one."""
_LUNG_HU, _FAINTEST_HU = -850.0, -740.0


@dataclass(frozen=True, slots=True, eq=False)
class Marked:
    lesions: list[Lesion]
    """Those that were marked, and those that were detected and stay."""
    used: tuple[str, ...]
    passed_over: dict[str, str]
    taken: tuple[Mark, ...]


def with_marks(
    detected: Sequence[Lesion],
    marks: Sequence[Mark],
    series: Series,
    ct: Volume,
    anatomy: ChestAnatomy,
    detector: Detector,
) -> Marked:
    """Merge readers' marks with the detected lesions.

    An outline replaces the detection of its lesion. A point on a known lesion changes nothing.
    """
    flaws = {mark: _flaw(mark, series, anatomy) for mark in marks}
    outlines = [mark.mask for mark in marks if mark.mask is not None and not flaws[mark]]
    lesions = [Lesion(_consensus(group), marked=True) for group in _groups(outlines)]
    lesions += [found for found in detected if not any(_replaces(one.mask, found) for one in lesions)]
    for mark in marks:
        if mark.mask is None and not flaws[mark]:
            point_mm = np.array(mark.center_mm)
            known = [lesion.mask for lesion in lesions if not lesion.widespread]
            if any(_is_near(mask, point_mm, ON_LESION_MM) for mask in known):
                continue
            if mask := lesion_at(point_mm, known, ct, anatomy, detector, mark.subject):
                lesions.append(Lesion(mask, marked=True))
            elif not any(_is_near(mask, point_mm, _RIM_MM) for mask in known):
                flaws[mark] = _OUTSIDE_LUNGS
    used = tuple(dict.fromkeys(mark.series_uid for mark in marks if not flaws[mark]))
    unused = {mark.series_uid: flaw for mark, flaw in flaws.items() if flaw and mark.series_uid not in used}
    return Marked(lesions, used, unused, tuple(mark for mark in marks if not flaws[mark]))


def _flaw(mark: Mark, series: Series, anatomy: ChestAnatomy) -> str | None:
    frame = mark.frame_of_reference_uid
    if mark.series_uid != series.uid and (not frame or frame != series.frame_of_reference_uid):
        return "Its marks are in another frame of reference than the CT that was used."
    if not series.grid.holds(mark.center_mm):
        return "Its marks lie outside the CT that was used."
    if mark.subject == Subject.LYMPH_NODE:
        return "It marks a lymph node."
    if mark.mask is not None and not is_in_lungs(mark.mask, anatomy):
        return _OUTSIDE_LUNGS
    return None


def is_in_lungs(outline: Volume, anatomy: ChestAnatomy) -> bool:
    return bool(contains(anatomy.search_region, voxels_mm(outline)).mean() >= _IN_LUNGS)


def _replaces(outline: Volume, found: Lesion) -> bool:
    """Tell whether a reader's outline stands for a detected lesion.

    A speck that is drawn in or at a mass is not that mass.
    """
    return radius_of(outline) > 0.5 * radius_of(found.mask) and overlap(outline, found.mask)


def lesion_at(
    point_mm: Points,
    known: Sequence[Volume],
    ct: Volume,
    anatomy: ChestAnatomy,
    detector: Detector,
    subject: Subject,
) -> Volume | None:
    """Outline the lesion at a reader's point, or return None if there is none.

    In the open lung a point always counts. At the pleura or a known lesion, and for a bare measurement, a
    nodule must show.
    """
    mass = mass_at(ct, anatomy, point_mm)
    if mass and not any(overlap(mass, other) for other in known):
        return mass
    if not contains(anatomy.search_region, point_mm[None])[0]:
        return None
    near = _without(known, ct.cropped(ct.grid.box(point_mm - _SURROUNDINGS_MM, point_mm + _SURROUNDINGS_MM)))
    copy = standard_copy(near, near.with_values(np.ones(near.values.shape, bool)))
    blobs, logits = detector.rate(copy, Blobs(np.tile(point_mm, (len(_RADII_MM), 1)), _RADII_MM))
    is_likely = logits[0] > _LEAST_LOGIT
    is_visible = copy.values[copy.grid.box(point_mm - 1, point_mm + 1)].max() > _FAINTEST_HU
    mask = detector.outline(near, point_mm, float(blobs.radii_mm[0])) if is_visible else None
    # The outline may have slid to a neighbor, or along a vessel.
    if mask and (
        not _is_near(mask, point_mm, ON_LESION_MM)
        or (not is_likely and np.linalg.norm(center_of(mask) - point_mm) > max(radius_of(mask), _SPOT_MM))
        or any(overlap(mask, other) for other in known)
    ):
        mask = None
    in_lung = anatomy.part_at(point_mm) in (Part.LUNG, Part.DENSE_LUNG)
    if (
        in_lung
        and subject != Subject.UNNAMED
        and not any(_is_near(other, point_mm, _RIM_MM) for other in known)
    ):
        return mask or _spot(point_mm)
    return mask if is_likely else None


def _without(lesions: Sequence[Volume], ct: Volume) -> Volume:
    """Put lung in the lesions' place, so that a nodule beside one is outlined by itself."""
    values = ct.values.copy()
    for lesion in lesions:
        values[resample(widened(lesion, 1.0), ct.grid).values] = _LUNG_HU
    return ct.with_values(values)


def _is_near(mask: Volume, point_mm: Points, reach_mm: float) -> bool:
    apart_mm = np.linalg.norm(voxels_mm(mask) - point_mm, axis=1).min()
    return bool(apart_mm <= reach_mm + mask.grid.spacing_mm.max() / 2)


def _groups(outlines: Sequence[Volume]) -> list[list[Volume]]:
    if not outlines:
        return []
    same = [[i < j and overlap(a, b) for j, b in enumerate(outlines)] for i, a in enumerate(outlines)]
    count, group = connected_components(np.array(same), directed=False)
    return [[outlines[i] for i in np.flatnonzero(group == number).tolist()] for number in range(count)]


def _consensus(outlines: Sequence[Volume]) -> Volume:
    """Return what half of the readers outlined, on the voxels of the largest outline."""
    largest = max(outlines, key=radius_of).grid
    corners = np.concatenate([largest.to_index(o.grid.to_patient(np.argwhere(o.values))) for o in outlines])
    start, stop = np.rint(corners.min(axis=0)) - 1, np.rint(corners.max(axis=0)) + 2
    shift = np.eye(4)
    shift[:3, 3] = start
    slices, rows, columns = (stop - start).astype(int).tolist()
    grid = Grid((slices, rows, columns), largest.index_to_patient_mm @ shift)
    votes = np.sum([resample(outline, grid).values for outline in outlines], axis=0)
    agreed = votes >= min(len(outlines) / 2, votes.max())
    return Volume(agreed, grid.index_to_patient_mm).cropped(masks.bounding_box(agreed, 1))


def _spot(point_mm: Points) -> Volume:
    grid = Grid.covering(point_mm - _SPOT_MM, point_mm + _SPOT_MM, 0.5)
    points_mm = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Volume(np.linalg.norm(points_mm - point_mm, axis=-1) < _SPOT_MM, grid.index_to_patient_mm)
