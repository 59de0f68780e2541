"""Turns readers' marks into outlined lesions. Several marks of one lesion give one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import ndimage

from cbir_node.analyses.contract import Points
from cbir_node.analyses.lesion import outline
from cbir_node.domain.footprint import Footprint
from cbir_node.domain.study import Mark, Series
from cbir_node.errors import NotEligible
from cbir_node.imaging import masks
from cbir_node.imaging.polygons import filled_polygons
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume

_OUTSIDE = "A mark lies outside its images, or is smaller than their pixels."
_SMALLEST_PIECE_MM = 3.0
_END_MM = 2.5
"""Outlines that skip slices reach half their step past the last one, and at most this far."""
_LIKE_SIZE = 0.4
"""A mark with under this share of another's radius is of a lesser lesion, or of a part of that one."""


class Origin(IntEnum):
    """Where an outline comes from, the most trusted first."""

    PAGE = 0
    MASK = 1
    LINE = 2
    CALIPERS = 3
    POINT = 4


@dataclass(frozen=True, eq=False)
class Lesion:
    series: Series
    mask: Volume
    """On a crop of the series' grid."""
    origin: Origin
    marks: tuple[Mark, ...] = ()
    calipers_mm: tuple[Points, ...] = ()
    """The reader's own measurement, where they made one on this series."""

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of_mask(self.mask)

    @cached_property
    def radius_mm(self) -> float:
        """That of a disk as large as its widest slice, so that a slice and a 3D outline compare."""
        return math.sqrt(widest_area_mm2(self.mask) / math.pi)

    @cached_property
    def reach_mm(self) -> float:
        """No part of it, nor of the slices beside it, lies further from its center."""
        return float(np.linalg.norm(self.mask.grid.spacing_mm * np.add(self.mask.grid.shape, 1)))

    @property
    def is_flat(self) -> bool:
        return len(self.mask.values) == 1


def widest_area_mm2(mask: Volume) -> float:
    return float(mask.values.sum(axis=(1, 2)).max() * mask.grid.spacing_mm[1:].prod())


def lesions_of(mark: Mark, series: Series, image: Volume) -> list[Lesion]:
    """Outline a mark on its images. A segment in several pieces is several lesions."""
    if mark.mask:
        mask = on_grid(mark.mask, series.grid)
        if mark.is_from_page:
            return [Lesion(series, mask, Origin.PAGE, (mark,))]
        return [Lesion(series, piece, Origin.MASK, (mark,)) for piece in _pieces(mask)]
    axes_mm = _axes(mark.calipers_mm, series.grid)
    if mark.outlines_mm:
        mask, origin = _filled(mark.outlines_mm, series.grid), Origin.LINE
    elif axes_mm:
        mask, origin = outline.from_calipers(image, np.array(axes_mm), series.modality), Origin.CALIPERS
    elif mark.calipers_mm:
        raise NotEligible("A measurement runs across the slices of its series.")
    else:
        mask, origin = outline.from_click(image, mark.center_mm, series.modality), Origin.POINT
    return [Lesion(series, _cropped(mask), origin, (mark,), axes_mm)]


def _axes(calipers_mm: Sequence[Points], grid: Grid) -> tuple[Points, ...]:
    """Choose the longest caliper that lies in a slice, and the longest that runs across it there."""
    flat = [line for line in calipers_mm if _in_one_slice(line, grid)]
    for line in flat[1:]:
        along, across = flat[0][1] - flat[0][0], line[1] - line[0]
        is_square = abs(along @ across) < 0.5 * np.linalg.norm(along) * np.linalg.norm(across)
        if is_square and np.ptp(grid.to_index([flat[0][0], line[0]])[:, 0]) < 0.5:
            return flat[0], line
    return tuple(flat[:1])


def on_grid(mask: Volume, grid: Grid) -> Volume:
    """Carry a mask to a crop of an image's grid."""
    reach_mm = mask.grid.spacing_mm.max()
    low_mm, high_mm = mask.grid.bounds_mm
    crop = _blank(grid).cropped(grid.box(low_mm - reach_mm, high_mm + reach_mm))
    if not crop.values.size:
        raise NotEligible(_OUTSIDE)
    return _cropped(resample(mask, crop.grid))


def distinct(lesions: Sequence[Lesion]) -> list[Lesion]:
    """Make one lesion of each group of marks that are of the same one."""
    groups: list[list[Lesion]] = []
    for lesion in sorted(lesions, key=lambda one: -one.radius_mm):
        near = [group for group in groups if any(_is_same(other, lesion) for other in group)]
        if near:
            near[0].append(lesion)
        else:
            groups.append([lesion])
    return [_joined(sorted(group, key=lesions.index)) for group in groups]


def _is_same(large: Lesion, small: Lesion) -> bool:
    if large.series.space_uid != small.series.space_uid:
        return False
    apart_mm = math.dist(large.footprint.center_mm, small.footprint.center_mm)
    if apart_mm > large.reach_mm + small.radius_mm:
        return False
    if small.radius_mm < _LIKE_SIZE * large.radius_mm:
        # A small ellipse in a lesion reads off its values, or outlines its last slice.
        is_part = small.origin in (Origin.LINE, Origin.POINT) or apart_mm < small.radius_mm
        return is_part and _share_within(small, large) >= 0.5
    return apart_mm <= small.radius_mm or _share_within(small, large) >= 0.5


def _share_within(small: Lesion, large: Lesion) -> float:
    """Give the share of one lesion in another, which reaches into the next slice if it was drawn on one."""
    values = large.mask.values
    mask = large.mask
    if large.is_flat:
        shift = np.eye(4)
        shift[0, 3] = -1
        mask = Volume(np.repeat(values, 3, axis=0), mask.index_to_patient_mm @ shift)
    return float(resample(mask, small.mask.grid).values[small.mask.values].mean())


def _joined(group: list[Lesion]) -> Lesion:
    """Choose a group's outline: the last one from the page, or else the middle one of the best kind."""
    marks = tuple(dict.fromkeys(mark for one in group for mark in one.marks))
    widest_mm = max(one.radius_mm for one in group)
    whole = [one for one in group if one.origin == Origin.PAGE or one.radius_mm >= 0.6 * widest_mm]
    origin = min(one.origin for one in whole)
    best = [one for one in whole if one.origin == origin]
    if origin == Origin.PAGE:
        return replace(best[-1], marks=marks)
    best.sort(key=lambda one: one.radius_mm)
    chosen = best[len(best) // 2 if origin == Origin.MASK else -1]
    beside = [one for one in group if one.series is chosen.series]
    if origin == Origin.LINE:  # a reader may outline one slice after another
        by_slice = {
            _slice_of(one): one
            for one in sorted(beside, key=lambda one: one.radius_mm)
            if one.origin == origin
        }
        if len(by_slice) == max(by_slice) - min(by_slice) + 1 > 1:
            lines_mm = [line for one in by_slice.values() for line in one.marks[0].outlines_mm]
            chosen = replace(chosen, mask=_filled(lines_mm, chosen.series.grid))
    measured = [one.calipers_mm for one in beside if one.calipers_mm and one in whole]
    longest = max(measured, key=lambda lines: (math.dist(*lines[0]), len(lines)), default=())
    return replace(chosen, marks=marks, calipers_mm=longest)


def _slice_of(lesion: Lesion) -> int:
    return round(float(lesion.series.grid.to_index(lesion.footprint.center_mm)[0]))


def _in_one_slice(line_mm: Points, grid: Grid) -> bool:
    return bool(np.ptp(grid.to_index(line_mm)[:, 0]) < 1)


def _filled(outlines_mm: Sequence[Points], grid: Grid) -> Volume:
    """Fill one lesion's outlines. A slice that was skipped takes the nearest one's."""
    points_mm = np.concatenate(outlines_mm)
    crop = _blank(grid).cropped(grid.box(points_mm.min(axis=0) - _END_MM, points_mm.max(axis=0) + _END_MM))
    if not all(_in_one_slice(line_mm, grid) for line_mm in outlines_mm):
        raise NotEligible("An outline runs across the slices of its series.")
    values = filled_polygons(crop.values.shape, map(crop.grid.to_index, outlines_mm))
    if len(drawn := np.flatnonzero(values.any(axis=(1, 2)))) > 1:
        beyond = min((np.diff(drawn).min() - 1) // 2, int(_END_MM / grid.spacing_mm[0]))
        numbers = np.arange(max(drawn[0] - beyond, 0), min(drawn[-1] + beyond + 1, len(values)))
        values[numbers] = values[drawn[np.abs(numbers[:, None] - drawn).argmin(axis=1)]]
    return _cropped(crop.with_values(values))


def _pieces(mask: Volume) -> Iterator[Volume]:
    """Split a mask where it is in pieces that lie apart. Specks beside a larger piece are dropped."""
    labels, sizes = masks.pieces(mask.values, np.ones((3, 3, 3), bool))
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        piece = mask.cropped(box).with_values(labels[box] == number)
        if sizes[number] == sizes.max() or widest_area_mm2(piece) >= _SMALLEST_PIECE_MM**2:
            yield piece


def _blank(grid: Grid) -> Volume:
    return Volume(np.broadcast_to(False, grid.shape), grid.index_to_patient_mm)


def _cropped(mask: Volume) -> Volume:
    if not mask.values.any():
        raise NotEligible(_OUTSIDE)
    crop = mask.cropped(masks.bounding_box(mask.values))
    return crop.with_values(crop.values.copy())
