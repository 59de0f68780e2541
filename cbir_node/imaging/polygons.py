"""Fills closed outlines that lie in the slices of a grid."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def filled_polygons(
    shape: tuple[int, ...], polygons: Iterable[NDArray[np.float64]], *, with_holes: bool = False
) -> NDArray[np.bool_]:
    """Mask the voxels within polygons of (n, 3) indices, each on the slice that is nearest to it.

    `with_holes`, a polygon inside another is cut out of it. One beyond the slices is left out.
    """
    from skimage.measure import grid_points_in_poly  # slow to import, and the clerk fills none

    values, combine = np.zeros(shape, bool), np.logical_xor if with_holes else np.logical_or
    for indices in polygons:
        if values.size and 0 <= (number := round(indices[:, 0].mean())) < len(values):
            values[number] = combine(values[number], grid_points_in_poly(shape[1:], indices[:, 1:]))
    return values
