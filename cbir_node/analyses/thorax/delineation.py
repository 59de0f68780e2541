"""The one rule that outlines a lesion, and the figures read from it, all on the scanner's own voxels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.distance import pdist

from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume

RULE = (
    "Each lesion is outlined on the PET's own voxels, at its local background plus 15% of the mean of the "
    "voxels above 70% of its SUVmax, and at no less than 33% (up to 10 ml) to 15% (from 40 ml) of the mean "
    "of its five hottest voxels."
)

_SHARE, _HOT = 0.15, 0.7
_BACKGROUND_MM = 9.0, 18.0
"""From the half-maximum outline. Nearer than that, the lesion's own blur would count."""
_BACKGROUND_PERCENTILE = 90
"""A lesion on the chest wall has to stand out from the wall and its noise, not from the lung."""
_LEAST_SHARE_BY_ML = (10, 40), (0.33, _SHARE)
"""Without this rule the scanner's blur would triple a small lesion's volume."""
_MARGIN_MM = 30.0
_PEAK_RADIUS_MM = 6.2


def delineate_within(pet: Volume, territory: Volume, peaks_mm: NDArray[np.float64]) -> Volume:
    """Outline the lesion that has these peaks, within a mask on any grid."""
    pet = pet.cropped(pet.grid.box(*territory.grid.bounds_mm + np.array([[-_MARGIN_MM], [_MARGIN_MM]])))
    allowed = resample(territory, pet.grid).values
    seeds = []
    for peak in pet.grid.to_index(peaks_mm):
        near = np.clip(
            np.floor(peak).astype(int) + np.argwhere(np.ones((2, 2, 2))), 0, np.array(allowed.shape) - 1
        )
        seeds.append(near[pet.values[tuple(near.T)].argmax()])
        allowed[tuple(seeds[-1])] = True
    return delineate(pet, np.array(seeds), allowed)


def delineate(pet: Volume, seeds: NDArray[np.intp], allowed: Mask | None = None) -> Volume:
    """Outline the lesion that holds the seed voxels, (n, 3), as a mask in the box around it.

    The rule is relative, so any multiple of the PET gives the same mask. `allowed` keeps neighbors apart.
    """
    values, seeded = np.ascontiguousarray(pet.values), np.zeros(pet.values.shape, dtype=bool)
    seeded[tuple(seeds.T)] = True

    def above(level: float) -> Mask:
        hot = values >= level
        return masks.pieces_with(hot if allowed is None else hot & allowed, seeded)

    # In a noisy image the hottest voxel may lie beside a seed and far above it.
    summit = np.where(above(_HOT * values[seeded].max()), values, -np.inf).argmax()
    seeded.flat[summit] = True
    hottest = float(values.flat[summit])
    level = float(values[above(_HOT * hottest)].mean())
    cooler = values[values < _HOT * hottest]
    roughly = above((hottest + np.percentile(cooler, 75)) / 2 if len(cooler) else 0.9 * hottest)
    distance_mm = masks.distance_mm(masks.filled_in_slices(roughly), pet.grid.spacing_mm, _BACKGROUND_MM[1])
    shell = values[(distance_mm > _BACKGROUND_MM[0]) & (distance_mm <= _BACKGROUND_MM[1])]
    shell = shell[shell < hottest]  # without a hotter neighbor
    background = float(np.percentile(shell, _BACKGROUND_PERCENTILE)) if len(shell) else 0.0
    mask = above(min(background + _SHARE * level, (background + hottest) / 2))
    top = float(np.sort(values[mask])[-5:].mean())
    mask &= above(top * float(np.interp(mask.sum() * pet.grid.voxel_ml, *_LEAST_SHARE_BY_ML)))
    return pet.with_values(mask).cropped(masks.bounding_box(mask, 1))


def measure(pet: Volume, outline: Volume) -> dict[str, float]:
    """Read the figures of a mask that lies on the PET's own voxels."""
    start = np.round(pet.grid.to_index(outline.grid.to_patient((0, 0, 0)))).astype(int)
    voxels = np.argwhere(outline.values) + start
    suv = pet.values[tuple(voxels.T)]
    volume_ml = len(voxels) * pet.grid.voxel_ml
    return {
        "volume_ml": volume_ml,
        "diameter_mm": _longest_diameter_mm(outline),
        "suv_max": float(suv.max()),
        "suv_peak": _suv_peak(pet, voxels[np.argsort(-suv, kind="stable")[:2000]]),
        "suv_mean": float(suv.mean()),
        "tlg_g": volume_ml * float(suv.mean()),
    }


def _longest_diameter_mm(outline: Volume) -> float:
    """Measure the longest diameter in any direction, between two voxel centers. It is at least one voxel."""
    surface = np.argwhere(outline.values & ~ndimage.binary_erosion(outline.values))
    points_mm = outline.grid.to_patient(surface)
    if len(points_mm) > 500:
        directions = np.random.default_rng(0).normal(size=(3, 500))
        reaches = points_mm @ directions
        points_mm = points_mm[np.union1d(reaches.argmax(axis=0), reaches.argmin(axis=0))]
    return float(pdist(points_mm).max(initial=outline.grid.spacing_mm.max()))


def _suv_peak(pet: Volume, voxels: NDArray[np.intp]) -> float:
    """Find the highest mean in a ball of 1 ml around one of these voxels, with voxels counted in part."""
    spacing_mm = pet.grid.spacing_mm
    reach = np.ceil(_PEAK_RADIUS_MM / spacing_mm - 0.5).astype(int)
    steps = np.argwhere(np.ones(2 * reach + 1)) - reach
    within = (np.argwhere(np.ones((5, 5, 5))) - 2) / 5
    shares = (np.linalg.norm((steps[:, None] + within) * spacing_mm, axis=2) <= _PEAK_RADIUS_MM).mean(axis=1)
    neighbors = np.clip(voxels[:, None] + steps[shares > 0], 0, np.array(pet.values.shape) - 1)
    return float((pet.values[tuple(neighbors.T)].T @ shares[shares > 0]).max() / shares.sum())
