"""Local features in a lesion, at its rim and in rings around it (Song et al.), and their visual words."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.lesion.section import Floats, Section
from cbir_node.imaging.masks import voxels
from cbir_node.imaging.smoothing import gaussian

ZONES = CORE, MIDDLE, RIM, NEAR, FAR = range(5)

_USUAL_RADIUS_MM = 16.0
_RINGS = 8, 24
"""Where the two rings end, in pixels of the close view. At the usual radius a pixel is 1 mm."""
_MOST_PIXELS_ACROSS = 128
_SAMPLES = 384
_SCALES = 0.7, 3.0
_USUAL_FEATURES = np.tile(np.array([1, 0, 0.1, 0, 0, 0.15], np.float32), len(_SCALES))
_GRAY_STEPS = 0.15, 0.35, 0.6, 0.75, 0.88, 1.0, 1.12, 1.3, 1.5, 1.7
_EDGE_STEPS = 0.08, 0.16, 0.28
_WORD_PARTS = len(ZONES), len(_GRAY_STEPS) + 1, len(_EDGE_STEPS) + 1
_SAMPLES_PER_WORD = 8

WORDS = int(np.prod(_WORD_PARTS))


@dataclass(frozen=True, slots=True, eq=False)
class CloseView:
    """A lesion and its rings, in square pixels that grow with the root of its radius."""

    gray: Floats
    outward: Floats
    """Each pixel's distance from the outline, in pixels. It is negative inside."""
    radius_mm: float
    """Of a disk with the lesion's area."""


def close_view(section: Section, inside: NDArray[np.bool_]) -> CloseView:
    points_mm = voxels(inside) * section.spacing_mm
    low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
    radius_mm = float(np.sqrt(len(points_mm) * section.spacing_mm.prod() / np.pi))
    size_mm = high_mm - low_mm + section.spacing_mm
    step_mm = max((radius_mm / _USUAL_RADIUS_MM) ** 0.5, size_mm.max() / _MOST_PIXELS_ACROSS)
    grid = (low_mm + high_mm) / 2, step_mm, (size_mm / step_mm).astype(int) + 2 * _RINGS[-1] + 4
    share = section.resampled(inside, *grid)
    lesion = share > 0.499 * share.max()
    # A lesion that touches the slice's edge must not be repeated past it.
    lesion[: _RINGS[-1]] = lesion[-_RINGS[-1] :] = lesion[:, : _RINGS[-1]] = lesion[:, -_RINGS[-1] :] = False
    outward = ndimage.distance_transform_edt(~lesion) - ndimage.distance_transform_edt(lesion)
    return CloseView(section.window(*grid), outward.astype(np.float32), radius_mm)


def local_features(view: CloseView) -> Floats:
    """Measure evenly spread pixels of each zone, as (zones, samples, features).

    At a fine and a coarse scale: the gray value, its slope outward and along the outline, its curvature in
    those two directions, and how much it is a line and not a spot. No turn or mirroring changes them.
    """
    places, width = _samples(view.outward), view.gray.shape[1]
    steps = np.add.outer([-width, 0, width], [-1, 0, 1])

    def neighbors(values: Floats, sigma: float) -> Floats:
        return np.asarray(gaussian(values[None], (0, sigma, sigma)).ravel()[np.add.outer(steps, places)])

    around = neighbors(view.outward, 2)
    down, right = around[2, 1] - around[0, 1], around[1, 2] - around[1, 0]
    down, right = np.array([down, right]) / (np.hypot(down, right) + 1e-3)
    features = []
    for sigma in _SCALES:
        gray = neighbors(view.gray, sigma)
        y, x = (gray[2, 1] - gray[0, 1]) * sigma / 2, (gray[1, 2] - gray[1, 0]) * sigma / 2
        yy = (gray[0, 1] + gray[2, 1] - 2 * gray[1, 1]) * sigma**2
        xx = (gray[1, 0] + gray[1, 2] - 2 * gray[1, 1]) * sigma**2
        xy = (gray[0, 0] + gray[2, 2] - gray[0, 2] - gray[2, 0]) * sigma**2 / 4
        across = yy * down**2 + 2 * xy * down * right + xx * right**2
        slopes = y * down + x * right, np.abs(y * right - x * down)
        changes = np.array([*slopes, across, yy + xx - across, np.hypot(yy - xx, 2 * xy)])
        # Compressed, so that one edge of bone or air does not drown the texture beside it.
        features += [gray[1, 1], *(0.12 * np.arcsinh(changes / 0.03))]
    return np.stack(features, axis=-1)


def moments(features: Floats) -> Floats:
    """Sum up each zone by its features' means and covariances, as (zones, figures).

    They are the upper triangle of the square root of the moment matrix. After that root, Euclidean
    distance compares distributions well, and there is no vocabulary to fit.
    """
    padded = np.pad(features - _USUAL_FEATURES, ((0, 0), (0, 0), (0, 1)), constant_values=0.2).astype(float)
    values, vectors = np.linalg.eigh(padded.swapaxes(1, 2) @ padded / padded.shape[1])
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.swapaxes(1, 2)
    return np.asarray(roots[:, *np.triu_indices(padded.shape[2])], np.float32)


def words(features: Floats) -> Floats:
    """Make a lesion's bag of words, as one column of numbers below `WORDS`.

    A word is a zone, a gray level and a strength of edge, so the vocabulary is the same at every site.
    """
    level = np.digitize(features[..., 0], _GRAY_STEPS)
    edge = np.digitize(np.hypot(features[..., 1], features[..., 2]), _EDGE_STEPS)
    numbers = np.ravel_multi_index((np.array(ZONES)[:, None], level, edge), _WORD_PARTS)
    return np.sort(numbers, axis=None)[_SAMPLES_PER_WORD // 2 :: _SAMPLES_PER_WORD, None].astype(np.float32)


def _samples(outward: Floats) -> NDArray[np.intp]:
    """Choose flat indices in each zone. A lesion too thin for an inner zone gives it all its pixels."""
    depth = -float(outward.min())
    zones = np.digitize(outward, [-0.55 * depth, -min(2.5, 0.3 * depth), 0, *_RINGS])
    zones[[0, -1]] = zones[:, [0, -1]] = len(ZONES)
    places = []
    for zone in ZONES:
        pixels = np.flatnonzero(zones == zone if (zones == zone).any() else outward < 0)
        places.append(pixels[np.arange(_SAMPLES) * len(pixels) // _SAMPLES])
    return np.array(places)
