"""Corrects an outline with a round brush, one slice at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from skimage.draw import line

from cbir_node.errors import Refused
from cbir_node.imaging.masks import bounding_box
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume

Point = tuple[float, float, float]


@dataclass(frozen=True, slots=True)
class Sweep:
    """One movement of the brush, on the slice of its first point."""

    path_mm: Sequence[Point]
    radius_mm: float
    erases: bool


def brushed(image: Volume, mask: Volume, sweeps: Sequence[Sweep], only_slice: int | None = None) -> Volume:
    """Apply the sweeps to a mask on any grid, and give the result as a crop of the image's grid.

    With `only_slice`, the mask is first cut down to that slice. Every point must lie in the image.
    """
    grid = image.grid
    paths = [np.rint(grid.to_index(sweep.path_mm)).astype(int) for sweep in sweeps]
    numbers = [int(path[0, 0]) for path in paths]
    held = grid.box(*mask.grid.bounds_mm)[0]
    first, stop = min([held.start, *numbers]), max([held.stop - 1, *numbers]) + 1
    slab = image.cropped((slice(first, stop), slice(None), slice(None)))
    inside = np.zeros(slab.values.shape, bool)
    box = slab.grid.box(*mask.grid.bounds_mm)
    inside[box] = resample(mask, slab.cropped(box).grid).values
    if only_slice is not None:
        inside[np.arange(first, stop) != only_slice] = False
    for sweep, number, path in zip(sweeps, numbers, paths, strict=True):
        _sweep(inside[number - first], path[:, 1:], grid.spacing_mm[1:], sweep)
    if not inside.any():
        raise Refused("Nothing would be left of the outline.")
    return slab.with_values(inside).cropped(bounding_box(inside))


def _sweep(
    plane: NDArray[np.bool_], path: NDArray[np.int_], spacing_mm: NDArray[np.float64], sweep: Sweep
) -> None:
    reach = np.ceil(sweep.radius_mm / spacing_mm).astype(int)
    path = path.clip(0, np.array(plane.shape) - 1)
    start, stop = np.maximum(path.min(axis=0) - reach, 0), path.max(axis=0) + reach + 1
    near = plane[start[0] : stop[0], start[1] : stop[1]]
    is_off_path = np.ones(near.shape, bool)
    for one, other in pairwise([path[0] - start, *(path - start)]):
        is_off_path[line(*one, *other)] = False
    near[distance_transform_edt(is_off_path, spacing_mm) <= sweep.radius_mm] = not sweep.erases
