"""The eight features of each region. docs/validation/brain.md defines them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.special import expit
from skimage.measure import marching_cubes, mesh_surface_area

from cbir_node.analyses.brain.regions import Region, cortex_numbers
from cbir_node.analyses.brain.template import CEREBELLUM, UNNAMED, VOXEL_MM
from cbir_node.analyses.brain.tissue import Image, Levels, tissue_levels
from cbir_node.analyses.brain.working_set import regional_sums
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.masks import eroded
from cbir_node.imaging.smoothing import gaussian, mean_within
from cbir_node.imaging.volume import Volume

PET_FEATURES = ("mean index", "Fisher index", "DoG area", "DoG contrast", "DoG mean")
MR_FEATURES = ("gray matter volume", "solidity", "convexity")
"""The columns of the blocks `pet` and `mr`. The first of each is the one that readers are told about."""

_DOG_MM = 2.0, 10.0
_LESION_DEPTH = 0.08
_LESION_SOFTNESS = 0.02
_T1_BLUR_MM = 1.0
_LEAST_GRAY_ML = 0.02
_AS_BRIGHT_AS_WHITE = ("thalamus", "pallidum", "brainstem")
_BRIGHTER_THAN_CORTEX = ("putamen", "caudate")
_NEIGHBORS = ((2, -1), (1, -1), (0, -1), (0, 1), (1, 1), (2, 1))
"""Each as an axis and a step. A voxel between two regions goes to the one that this order meets first."""


@dataclass(frozen=True, slots=True, eq=False)
class Anatomy:
    volume_ml: NDArray[np.float64]
    gray_matter_ml: NDArray[np.float64]
    """The gray matter within that volume."""
    features: NDArray[np.float32]
    """(regions, `MR_FEATURES`). The volume is the logarithm of a share of the head's size."""


def pet_features(pet: Volume, atlas: Volume, count: int) -> NDArray[np.float32]:
    """Compute each region's PET features, shaped (regions, `PET_FEATURES`)."""
    named = (atlas.values > 0) & (atlas.values < CEREBELLUM)
    labels = atlas.values[named]
    uptake = pet.values[named] / pet.values[named].mean(dtype=np.float64)

    def mean(values: NDArray[np.floating], weights: NDArray[np.floating]) -> NDArray[np.float64]:
        return regional_sums(labels, values * weights, count) / (
            regional_sums(labels, weights, count) + 1e-12
        )

    evenly = np.ones_like(uptake)
    index = mean(uptake, evenly)
    variance = np.maximum(mean(uptake**2, evenly) - index**2, 0)
    fisher = (index - 1) / np.sqrt(variance + uptake.var() + 1e-12)
    # Smoothing within the regions alone compares gray matter with gray matter, not with what lies beside it.
    narrow, wide = (mean_within(pet.values, named, mm / VOXEL_MM)[named] for mm in _DOG_MM)
    depth = 1 - narrow / np.maximum(wide, 1e-6)
    lesion = expit((depth.astype(np.float64) - _LESION_DEPTH) / _LESION_SOFTNESS) + 1e-6
    columns = index, fisher, mean(lesion, evenly), mean(depth, lesion), mean(uptake, lesion)
    return np.stack(columns, axis=1).astype(np.float32)


def fitted_regions(
    t1: Volume, atlas: Volume, regions: tuple[Region, ...]
) -> tuple[NDArray[np.uint8], Image, Image]:
    """Fit the atlas's regions to the patient's own tissue.

    Returns each voxel's label, the share of it that is gray matter, and the share that counts for its region.
    """
    labels = _with_whole_cortex(atlas.values, regions)
    # Slight smoothing keeps the volumes from depending on how sharp the scan was.
    values = gaussian(t1.values, _T1_BLUR_MM / VOXEL_MM)
    gray = _gray_share(values, labels, regions, tissue_levels(values[atlas.values > 0]))
    # A steeper ramp than the mixing itself, so that the spread of values within a tissue costs no volume.
    return labels, gray, np.clip(2 * gray - 0.5, 0, 1)


def anatomy(t1: Volume, atlas: Volume, regions: tuple[Region, ...]) -> Anatomy:
    """Measure each region's volume and shape on a T1."""
    labels, gray, member = fitted_regions(t1, atlas, regions)

    voxel_ml = t1.grid.voxel_ml
    gray_ml = regional_sums(labels, gray, len(regions)) * voxel_ml
    boxes = ndimage.find_objects(labels, len(regions))

    def shape_of(index: int) -> tuple[float, float]:
        box = boxes[index]
        return _solidity_and_convexity(member[box] * (labels[box] == index + 1)) if box else (1.0, 1.0)

    shapes = np.array(in_parallel(shape_of, range(len(regions))))
    share = np.maximum(gray_ml, _LEAST_GRAY_ML) / (np.count_nonzero(atlas.values) * voxel_ml)
    return Anatomy(
        volume_ml=regional_sums(labels, member, len(regions)) * voxel_ml,
        gray_matter_ml=regional_sums(labels, np.minimum(gray, member), len(regions)) * voxel_ml,
        features=np.column_stack([np.log(share), shapes]).astype(np.float32),
    )


def _gray_share(t1: Image, labels: NDArray[np.uint8], regions: tuple[Region, ...], levels: Levels) -> Image:
    """Estimate the share of each voxel that is gray matter. The deep nuclei are brighter than the cortex."""
    gray = levels.gray_share(t1)
    for number, region in enumerate(regions, 1):
        if (
            region.structure in _AS_BRIGHT_AS_WHITE + _BRIGHTER_THAN_CORTEX
            and (own := labels == number).any()
        ):
            gray[own] = levels.tissue_share(t1[own])
            if region.structure in _BRIGHTER_THAN_CORTEX:
                level = min(float(np.median(t1[own])), 0.95 * levels.white)
                rim = own & ~eroded(own, VOXEL_MM, VOXEL_MM)
                gray[rim] *= 1 - replace(levels, gray=level).white_share(t1[rim])
    return gray


def _with_whole_cortex(labels: NDArray[np.uint8], regions: tuple[Region, ...]) -> NDArray[np.uint8]:
    """Give each cortical region the unnamed voxels that touch it, since no warp matches every fold."""
    cortex = np.pad(labels * np.isin(labels, cortex_numbers(regions)), 1)
    grown = labels.copy()
    for axis, step in _NEIGHBORS:
        neighbor = np.roll(cortex, -step, axis)[1:-1, 1:-1, 1:-1]
        np.copyto(grown, neighbor, where=(grown == UNNAMED) & (neighbor > 0))
    return grown


def _solidity_and_convexity(member: Image) -> tuple[float, float]:
    """Measure a region's solidity and convexity on its surface.

    The surface lies between voxels, and so depends little on how the head lay.
    """
    soft = gaussian(np.pad(member, 2), 0.5)
    if soft.max() <= 0.41:
        return 1.0, 1.0
    vertices, faces, _, _ = marching_cubes(soft, 0.4)
    hull = ConvexHull(vertices, qhull_options="QJ" if len(vertices) < 12 else None)
    corners = vertices[faces].astype(np.float64)
    volume = abs(np.einsum("ij,ij", corners[:, 0], np.cross(corners[:, 1], corners[:, 2]))) / 6
    return volume / hull.volume, hull.area / mesh_surface_area(vertices, faces)
