"""Where a lesion lies in the body that its slice shows, and what lies around it.

Both are read from the pixels, since patient coordinates have no origin that patients share. Left and right
count as the same: the slice is mirrored so that the lesion lies to the right of the body's middle.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.lesion.section import OVERVIEW_MM, Floats, Section
from cbir_node.imaging.masks import voxels

_LEAST_FIELD_MM = 100
"""A smaller slice is a cut-out, whose edges would pass for the skin."""
_RADII_MM = 15, 25, 42, 70
_DIRECTIONS = 8
_WIDE_PIXELS, _WIDE_STEP_MM = 64, 2.5
_PLACE_FIGURES = 7


def place_and_surroundings(section: Section, inside: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Measure the place and the surroundings, as one row each, or none where the slice cannot tell.

    The place is: the way from the body's middle to the side, downward and in all, each as a share of the
    body's radius; the least and the mean depth under the skin, as shares of the greatest; and the
    logarithms of the least and the greatest depth. The surroundings are the gray value, the strength of
    edges and the lack of symmetry in sectors around the lesion.
    """
    if section.extent_mm.max() < _LEAST_FIELD_MM or not section.tissue.any():
        sectors = 3 * len(_RADII_MM) * _DIRECTIONS
        return np.empty((0, _PLACE_FIGURES), np.float32), np.empty((0, sectors), np.float32)
    body = _filled(section.tissue)
    points_mm = voxels(inside) * section.spacing_mm
    points = (points_mm - section.extent_mm / 2) / OVERVIEW_MM + (np.array(body.shape) - 1) / 2
    everywhere = np.argwhere(body)
    down, aside = (points.mean(axis=0) - everywhere.mean(axis=0)) / (2 * everywhere.std(axis=0) + 1)
    under_skin_mm = ndimage.distance_transform_edt(np.pad(body, 1)) * OVERVIEW_MM
    depths_mm = ndimage.map_coordinates(under_skin_mm, points.T + 1, order=1)
    deepest_mm = under_skin_mm.max()
    place = [
        abs(aside),
        down,
        np.hypot(aside, down),
        depths_mm.min() / deepest_mm,
        depths_mm.mean() / deepest_mm,
    ]
    place += [np.log(depths_mm.min() + 5) / 2, np.log(deepest_mm)]
    wide = section.window(points_mm.mean(axis=0), _WIDE_STEP_MM, _WIDE_PIXELS)[:, :: -1 if aside < 0 else 1]
    maps = np.array([wide, np.sqrt(np.hypot(*np.gradient(wide))), np.sqrt(np.abs(wide - wide[:, ::-1]))])
    return np.array([place], np.float32), (maps.reshape(len(maps), -1) @ _sectors()).reshape(1, -1)


def _filled(tissue: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Keep what has tissue on all four sides, after dropping thin things such as the table."""
    solid = ndimage.binary_opening(tissue)
    solid = solid if solid.any() else tissue
    body = np.ones_like(solid)
    for axis in (0, 1):
        counts = solid.cumsum(axis=axis)
        body &= (counts > 0) & (counts - solid < solid.sum(axis=axis, keepdims=True))
    return body


@cache
def _sectors() -> Floats:
    """Make the weights of soft-edged sectors of the wide view, as (pixels, sectors)."""
    y, x = (
        np.indices((_WIDE_PIXELS, _WIDE_PIXELS)).reshape(2, -1, 1, 1) - (_WIDE_PIXELS - 1) / 2
    ) * _WIDE_STEP_MM
    off_ring = np.log(np.hypot(y, x) / np.array(_RADII_MM)[:, None]) / 0.25
    off_direction = np.arctan2(y, x) - np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    weights = np.exp(np.maximum(6 * np.cos(off_direction) - off_ring**2 / 2, -20)).reshape(len(y), -1)
    return np.asarray(weights / weights.sum(axis=0), np.float32)
