"""The five lobes.

A fissure is too thin to show in thick slices, but no vessel crosses it. So each fissure is taken to be the
smooth surface, near its usual place, that meets the fewest vessels.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.chest.lungs import LEFT, RIGHT, STEP_MM, Lungs
from cbir_node.imaging import masks
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.patches import sample_around
from cbir_node.imaging.smoothing import gaussian, mean_within
from cbir_node.imaging.volume import Box, Volume

LOBES = {1: "right upper", 2: "right middle", 3: "right lower", 4: "left upper", 5: "left lower"}

Numbers = NDArray[np.float64]

_ANGLES = np.arange(-24.0, 25, 6)
_ANGLE_SPREAD = 13.0
_REACH = 20
"""How many voxels a fissure may lie from its usual place."""
_EVIDENCE = 3.0
"""How many squared spreads from the usual place a plane may move to meet one deviation fewer vessels."""
_PATCH_MM, _BEND = 12.0, 7
_BAND_MM = 10.0
"""This near the oblique fissure, a lack of vessels says nothing of the horizontal one."""


@dataclass(frozen=True, slots=True)
class _Fissure:
    """Where a fissure usually lies, as a plane."""

    height_mm: float
    """Above the carina, at the carina's y."""
    rise_degrees: float
    """Toward the back."""
    spread_mm: float


_OBLIQUE = {RIGHT: _Fissure(-42, 42, 18), LEFT: _Fissure(-38, 50, 18)}
_HORIZONTAL = _Fissure(-28, 0, 14)


def find_lobes(lungs: Lungs, sides: Volume, carina_mm: Numbers) -> Volume:
    """Label the place of the lungs with the keys of `LOBES`."""
    lobes = np.zeros_like(sides.values)
    present = [side for side in (RIGHT, LEFT) if np.any(sides.values == side)]
    for box, labels in in_parallel(partial(_lobes_of, lungs, sides, carina_mm), present):
        lobes[box] += labels
    return sides.with_values(lobes)


def _lobes_of(lungs: Lungs, sides: Volume, carina_mm: Numbers, side: int) -> tuple[Box, NDArray[np.uint8]]:
    """Label one lung, in the box that holds it."""
    upper, middle, lower = (1, 2, 3) if side == RIGHT else (4, None, 5)
    box = masks.bounding_box(sides.values == side)
    lung = sides.values[box] == side
    vessels = _vessels(lungs.ct.values[box], lungs.sides.values[box] == side)[lung]
    points_mm = np.ascontiguousarray(sides.cropped(box).grid.to_patient(masks.voxels(lung)).T)
    points_mm -= np.array([points_mm[0].mean(), *carina_mm[1:]])[:, None]
    heights_mm = _heights_mm(_OBLIQUE[side], points_mm, vessels)
    above = heights_mm > 0
    labels = np.where(above, upper, lower)
    if middle and above.any():
        vessels *= heights_mm > _BAND_MM
        heights_mm = _heights_mm(_HORIZONTAL, points_mm[:, above], vessels[above])
        labels[above] = np.where(heights_mm > 0, upper, middle)
    lobes = np.zeros(lung.shape, dtype=np.uint8)
    lobes[lung] = labels
    return box, lobes


def _vessels(hu: NDArray[np.float32], aerated: masks.Mask) -> NDArray[np.float32]:
    """Measure how many more vessels each voxel has than its surroundings: -1 for none, 0 outside the lung."""
    inner = masks.eroded(np.pad(aerated, 1), STEP_MM, 1.5 * STEP_MM)[1:-1, 1:-1, 1:-1]
    usual_hu = np.median(hu[inner]) if inner.any() else 0
    background = mean_within(np.minimum(hu, usual_hu + 120), inner, 1.6)
    bright = np.clip(hu - background - 12, 0, 70) * inner
    usual = mean_within(bright, inner, 4)
    return np.asarray((gaussian(bright, 0.5) - usual) / (usual + 2) * inner)


def _heights_mm(fissure: _Fissure, points_mm: Numbers, vessels: NDArray[np.float32]) -> Numbers:
    """Fit a fissure to points given as (3, n), and return how far above it each lies."""
    points_mm = points_mm - np.array([[0], [0], [fissure.height_mm]])
    axes, offset_mm = _best_plane(fissure, points_mm[:, ::3], vessels[::3])
    along_mm = axes @ points_mm
    places = ((along_mm - along_mm.min(axis=1, keepdims=True)) / _PATCH_MM).astype(np.float32)
    heights_mm = along_mm[2] - offset_mm
    for width in (2.0, 1.4):
        heights_mm = heights_mm - _bend_mm(places, heights_mm, vessels, width)
    return np.asarray(heights_mm)


def _best_plane(fissure: _Fissure, points_mm: Numbers, vessels: NDArray[np.float32]) -> tuple[Numbers, float]:
    """Return two directions within the plane and its normal, as rows, and its offset along that normal."""
    offsets_mm = np.arange(-_REACH, _REACH + 1) * STEP_MM
    tilts = np.array(list(product(_ANGLES, _ANGLES)))
    rises, rolls = np.radians(tilts + np.array([fissure.rise_degrees, 0])).T
    normals = np.column_stack([np.sin(rolls), -np.sin(rises) * np.cos(rolls), np.cos(rises) * np.cos(rolls)])
    met = ndimage.convolve1d(
        _in_layers(np.ascontiguousarray(points_mm) / STEP_MM, vessels.copy(), normals),
        (1, 2, 1),
        mode="constant",
    )
    costs = _EVIDENCE * met / (met.std() + 1e-6) + (offsets_mm / fissure.spread_mm) ** 2
    costs += (tilts**2).sum(axis=1, keepdims=True) / _ANGLE_SPREAD**2
    best, layer = np.unravel_index(costs.argmin(), costs.shape)
    uphill = np.array([0, np.cos(rises[best]), np.sin(rises[best])])
    return np.stack([np.cross(uphill, normals[best]), uphill, normals[best]]), float(offsets_mm[layer])


def _bend_mm(places: masks.Floats, heights_mm: Numbers, vessels: masks.Floats, width: float) -> Numbers:
    """Find how far the surface should move at each point, judging by the patches within this width."""
    rows, columns, layers = (
        np.rint(one).astype(np.intp) for one in (*places[:2], heights_mm / STEP_MM + _BEND)
    )
    shape = rows.max() + 1, columns.max() + 1, 2 * _BEND + 1
    near = np.flatnonzero((layers >= 0) & (layers <= 2 * _BEND))
    cells = np.ravel_multi_index((rows[near], columns[near], layers[near]), shape)
    met = np.bincount(cells, vessels[near], np.prod(shape)).reshape(shape)
    moves_mm = np.arange(-_BEND, _BEND + 1) * STEP_MM
    costs = 2.5 * gaussian(met, (width, width, 0.7)) + (moves_mm / 10) ** 2
    weights = np.exp(costs.min(axis=2, keepdims=True) - costs)
    bend_mm = ndimage.gaussian_filter(weights @ moves_mm / weights.sum(axis=2), 0.8)
    surface = Volume(bend_mm[..., None].astype(np.float32), np.eye(4))
    return np.asarray(sample_around(surface, np.zeros((1, 3)), np.eye(3)[None], places)[0], np.float64)


@numba.njit(cache=True, nogil=True)
def _in_layers(points: Numbers, vessels: NDArray[np.float32], normals: Numbers) -> Numbers:
    """Add up the vessels in each layer of one voxel across each normal, to `_REACH` on either side."""
    met = np.zeros((len(normals), 2 * _REACH + 1))
    for point in range(len(vessels)):
        if vessels[point]:
            x, y, z = points[0, point], points[1, point], points[2, point]
            for way in range(len(normals)):
                layer = x * normals[way, 0] + y * normals[way, 1] + z * normals[way, 2] + _REACH + 0.5
                if 0 <= layer < 2 * _REACH + 1:
                    met[way, np.uintp(int(layer))] += vessels[point]
    return met
