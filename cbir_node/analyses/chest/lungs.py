"""The body, the lungs and the large airways in a CT of any extent and orientation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging import masks
from cbir_node.imaging.coarsening import coarsened
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import AIR_HU
from cbir_node.imaging.runs import Pieces
from cbir_node.imaging.volume import Box, Volume

STEP_MM = 3.0
RIGHT, LEFT = 1, 2
TISSUE_HU = -400.0
ROOM_HU = -985.0

_LUMEN_HU = -780.0
_GAS_HU = -970.0
"""Vessels keep even an emphysematous lung above this mean. Bowel gas and the room lie below it."""
_SMALLEST_LUNG_ML = 120.0
_WIDEST_AIRWAY_MM2 = 900.0
_APEX_TO_CARINA_MM = (55.0, 130.0)
_FORK_MM = 30.0
_SURROUND_MM = 60.0


@dataclass(frozen=True, eq=False)
class Lungs:
    """The lungs, the body and the large airways of one CT.

    Everything lies on one axial grid of `STEP_MM`: the trunk, to 6 cm above and below the lungs.
    """

    ct: Volume
    sides: Volume
    """`RIGHT` or `LEFT` in aerated lung and in what it encloses, such as vessels and nodules; else 0."""
    body: Volume
    airways: Volume
    """The trachea and main bronchi. Empty where they cannot be followed."""
    carina_mm: NDArray[np.float64] | None

    @cached_property
    def bounds_mm(self) -> NDArray[np.float64]:
        """The lowest and the highest (x, y, z) of the lungs, as (2, 3)."""
        return self.sides.cropped(masks.bounding_box(self.sides.values > 0)).grid.bounds_mm


def find_lungs(ct: Volume) -> Lungs | None:
    """Find the aerated lungs, or a part of them. None where no lung is in view."""
    coarse = coarsened(ct, STEP_MM, outside=AIR_HU)
    tissue = coarse.values > TISSUE_HU
    if not tissue.any():
        return None
    box = masks.bounding_box(tissue, 1)
    coarse, tissue = _copied(coarse, box), tissue[box].copy()
    trunk = masks.largest_piece(masks.eroded(tissue, STEP_MM, STEP_MM))
    body = masks.filled_in_slices(masks.dilated(trunk, STEP_MM, 2 * STEP_MM) & tissue)
    # Where the field of view cuts the chest wall away, only its density tells a lung from the padding.
    air = ~tissue & (body | (coarse.values > ROOM_HU))
    aerated = _parenchyma(coarse.values, air, body)
    if not aerated.any():
        return None
    aerated[_apex(aerated) + round(15 / STEP_MM) :] = False
    # A lung that has lost its air may lie anywhere in the trunk's width.
    heights = masks.bounding_box(aerated, round(_SURROUND_MM / STEP_MM))[0]
    box = (heights, *masks.bounding_box((body | aerated)[heights], 2)[1:])
    coarse, aerated, body = _copied(coarse, box), aerated[box].copy(), body[box] | aerated[box]
    airways = _airways(coarse.values, body, aerated)
    pieces = Pieces(aerated & ~masks.dilated(airways, STEP_MM, 1.5 * STEP_MM))
    aerated = pieces.painted(pieces.sizes * STEP_MM**3 / 1000 >= _SMALLEST_LUNG_ML / 4)
    if not aerated.any():
        return None
    carina = _carina(airways, aerated)
    return Lungs(
        ct=coarse,
        sides=coarse.with_values(split_sides(aerated, masks.center(body)[2])),
        body=coarse.with_values(body),
        airways=coarse.with_values(airways),
        carina_mm=None if carina is None else coarse.grid.to_patient(carina),
    )


def _copied(volume: Volume, box: Box) -> Volume:
    return volume.cropped(box).with_values(np.ascontiguousarray(volume.values[box]))


def _parenchyma(hu: NDArray[np.float32], air: Mask, body: Mask) -> Mask:
    # Erosion parts the lungs from bowel gas under a thin diaphragm.
    cores = masks.eroded(air, STEP_MM, STEP_MM)
    pieces, inner = Pieces(cores), masks.eroded(cores, STEP_MM, STEP_MM)
    sizes, inner_sizes = pieces.sizes, pieces.sums(inner)
    mean_hu = (pieces.sums(hu * inner) / np.maximum(inner_sizes, 1)).astype(np.float32)
    is_lung = (
        (sizes * STEP_MM**3 / 1000 >= _SMALLEST_LUNG_ML) & (inner_sizes > sizes / 5) & (mean_hu > _GAS_HU)
    )
    is_enclosed = pieces.sums(body) > sizes / 8
    if np.any(is_lung & ~is_enclosed):
        # A lung that the body does not enclose differs from a cushion by its vessels.
        has_vessels = pieces.sums(inner & (hu > pieces.painted(mean_hu + 80))) > inner_sizes / 100
        if np.any(is_lung & ~is_enclosed & has_vessels):
            is_enclosed |= has_vessels & (pieces.sums(masks.convex_hull(body)) > sizes / 2)
    is_lung &= is_enclosed
    if not is_lung.any():
        return np.zeros_like(air)
    # The other lung lies beside the largest; a gassy stomach beneath it; the air between raised arms above.
    largest = np.argmax(sizes * is_lung)
    below = np.cumsum(masks.areas(pieces.only(largest))) / sizes[largest]
    is_lung &= pieces.sums(cores & ((below > 0.1) & (below < 0.98))[:, None, None]) > sizes / 4
    return air & masks.dilated(pieces.painted(is_lung), STEP_MM, 2 * STEP_MM)


def _apex(aerated: Mask) -> int:
    """Find the slice above which only the trachea goes on, toward the air of the throat and the nose."""
    areas_mm2 = masks.areas(aerated) * STEP_MM**2
    widest = int(areas_mm2.argmax())
    return widest + int(np.argmax(np.append(areas_mm2[widest:], 0) < _WIDEST_AIRWAY_MM2))


def _airways(hu: NDArray[np.float32], body: Mask, aerated: Mask) -> Mask:
    """Find the largest chain of small, dark cross-sections that passes between the apices."""
    lumens, airs = (Pieces(body & (hu < level), masks.IN_SLICE) for level in (_LUMEN_HU, TISSUE_HU - 200))
    small = lumens.painted((lumens.sizes > 1) & (lumens.sizes * STEP_MM**2 < _WIDEST_AIRWAY_MM2))
    small &= airs.painted(airs.sizes * STEP_MM**2 < 2 * _WIDEST_AIRWAY_MM2) | (hu < -900)
    chains = Pieces(small)
    heights, rows, _ = masks.bounding_box(aerated)
    middle = round(masks.center(body)[2])
    reach = round(40 / STEP_MM)
    upper = np.zeros_like(body)
    upper[
        max(heights.stop - round(60 / STEP_MM), 0) : heights.stop,
        : (rows.start + 2 * rows.stop) // 3,
        max(middle - reach, 0) : middle + reach,
    ] = True
    counts = chains.sums(upper)
    if counts.max() * STEP_MM**3 < 1500:
        return np.zeros_like(body)
    return chains.only(counts.argmax())


def _carina(airways: Mask, aerated: Mask) -> NDArray[np.float64] | None:
    """Find the index at which the trachea, followed downward, has spread into two bronchi."""
    apex = masks.bounding_box(aerated)[0].stop - 1
    nearest, farthest = (round(mm / STEP_MM) for mm in _APEX_TO_CARINA_MM)
    areas = masks.areas(airways)
    usual = np.median(areas[max(apex - nearest, 0) : apex + 1])
    for z in range(apex - nearest, max(apex - farthest, 0), -1):
        ahead = max(z - round(18 / STEP_MM), 0)
        here_mm, next_mm, far_mm = (np.nonzero(airways[level])[1] * STEP_MM for level in (z, z - 1, ahead))
        if not len(here_mm):
            continue
        # Where a bronchus is blocked, or too faint in thick slices, the trachea ends or veers off instead.
        # A trachea that only narrows widens again further down.
        ends = areas[max(z - round(50 / STEP_MM), 0) : z].max() < usual / 2
        veers = (
            min(len(next_mm), len(far_mm)) > 0
            and np.ptp(far_mm) < _FORK_MM
            and abs(far_mm.mean() - here_mm.mean()) > 12
            and abs(next_mm.mean() - here_mm.mean()) > STEP_MM / 2
        )
        if np.ptp(here_mm) >= _FORK_MM or ends or veers:
            return np.array([z, *np.argwhere(airways[z : z + 4]).mean(axis=0)[1:]])
    return None


def split_sides(aerated: Mask, midline: float) -> NDArray[np.uint8]:
    """Label lungs as `RIGHT` and `LEFT` of a column. Lungs that touch part where the contact is thinnest."""
    sides, box = np.zeros(aerated.shape, dtype=np.uint8), masks.bounding_box(aerated, 1)
    columns, aerated = np.arange(aerated.shape[2])[box[2]], aerated[box].copy()
    left, far_right, far_left = (
        aerated & (sign * (columns - midline) * STEP_MM > mm) for sign, mm in ((1, 0), (-1, 35), (1, 35))
    )
    for margin_mm in np.arange(5) * STEP_MM:
        cores = Pieces(masks.eroded(aerated, STEP_MM, margin_mm))
        sizes = cores.sizes
        left_share, large = cores.sums(left) / np.maximum(sizes, 1), sizes > sizes.max() / 20
        # A field of view may leave little of one lung, so a piece's share alone does not tell.
        is_on_one_side = np.minimum(cores.sums(far_right), cores.sums(far_left)) < sizes / 50
        if np.all(((np.abs(left_share - 0.5) > 0.3) & is_on_one_side)[large]):
            right_core, left_core = (
                cores.painted(large & own) for own in (left_share < 0.5, left_share > 0.5)
            )
            left = aerated & _is_nearer_left(
                right_core, left_core, margin_mm + 2 * STEP_MM, columns > midline
            )
            break
    masks.paint(sides[box], masks.filled_in_slices(aerated & ~left), RIGHT)
    masks.paint(sides[box], masks.filled_in_slices(left), LEFT)
    return sides


def _is_nearer_left(right: Mask, left: Mask, limit_mm: float, past_midline: Mask) -> Mask:
    """Tell which voxels lie nearer to the left core. Far from both cores, their column decides."""
    # The answer can differ from the column's only near the midline, and near a core that has crossed it.
    first = np.flatnonzero(left.any(axis=(0, 1)) | past_midline).min(initial=len(past_midline))
    last = np.flatnonzero(right.any(axis=(0, 1)) | ~past_midline).max(initial=0)
    reach = 2 * round(limit_mm / STEP_MM)
    near = np.s_[..., max(first - reach, 0) : last + reach + 1]
    to_right, to_left = (masks.distance_mm(core[near], STEP_MM, limit_mm) for core in (right, left))
    result = np.broadcast_to(past_midline, left.shape).copy()
    result[near] = (to_left < to_right) | (to_left == to_right) & past_midline[near]
    return result
