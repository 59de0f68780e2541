"""The template and its atlas, prepared for registration."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.brain.regions import Region, cortex_numbers, numbers_of, read_regions
from cbir_node.analyses.brain.tissue import Image, Levels, tissue_levels
from cbir_node.errors import Refused
from cbir_node.imaging.itk import resample_by_itk
from cbir_node.imaging.masks import Mask, bounding_box, dilated, distance_mm, largest_piece
from cbir_node.imaging.nifti import read_nifti
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Grid, Volume

VOXEL_MM = 2.0
"""Every brain is analyzed and kept at this size, so that thin and thick slices give the same figures."""

CEREBELLUM, WHITE, UNNAMED = 253, 254, 255
"""Beside its regions, numbered from 1, a label map has these: the last is the rest of the brain."""

_MARGIN_MM = 14
_LOW_UPTAKE = ("hippocampus", "amygdala", "entorhinal", "parahippocampal", "temporal pole", "brainstem")


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    regions: tuple[Region, ...]
    labels: Volume
    """On the grid of the template's file."""
    centers_mm: NDArray[np.float64]
    t1: Volume
    """White matter is 1. Like all that follow, it has `VOXEL_MM` voxels and a margin around the brain."""
    fdg: Volume
    """What a healthy brain would take up, before a scanner blurs it. Gray matter is 1."""
    outside_mm: Volume
    """The distance to the brain: 0 within it."""
    group: str
    """Names the atlas and template by their voxels. Cases from different atlases are never compared."""


@lru_cache(maxsize=2)
def load_template(atlas: Path, template: Path) -> Template:
    regions = read_regions(atlas)
    fine = read_nifti(template).canonical()
    brain = fine.values > 0
    if not 800 < brain.sum() * fine.grid.voxel_ml < 2400:
        raise Refused(
            f"The template {template} must be a T1 of an adult's brain that is 0 outside the brain."
        )
    low_mm, high_mm = fine.cropped(bounding_box(brain)).grid.bounds_mm
    fine = fine.cropped(fine.grid.box(low_mm - 4, high_mm + 4))
    grid = Grid.covering(low_mm - _MARGIN_MM, high_mm + _MARGIN_MM, VOXEL_MM)
    t1 = resample(smoothed(fine, 0.6), grid)
    inside = resample(fine.with_values(fine.values > 0), grid).values
    levels = tissue_levels(t1.values[inside])
    labels = _read_labels(atlas, regions, fine.grid)
    centers_mm = region_centers(labels, len(regions))
    _check_sides(atlas, regions, centers_mm)
    digest = hashlib.sha256(labels.values.tobytes() + fine.values.tobytes())
    coarse = resample(labels, grid).values
    rest = resample(t1.with_values(_rest_of_brain(levels.white_share(t1.values), inside, coarse)), fine.grid)
    np.copyto(labels.values, rest.values, where=(labels.values == 0) & (fine.values > 0))
    return Template(
        regions=regions,
        labels=labels,
        centers_mm=centers_mm,
        t1=t1.with_values(t1.values / np.float32(levels.white)),
        fdg=t1.with_values(expected_fdg(t1.values, levels, coarse, regions)),
        outside_mm=t1.with_values(distance_mm(inside, VOXEL_MM, _MARGIN_MM)),
        group=f"atlas {digest.hexdigest()[:8]}",
    )


def region_centers(labels: Volume, count: int) -> NDArray[np.float64]:
    """Find the (x, y, z) centroid of each region, as (count, 3). A region without a voxel gets NaN."""
    indices = np.nonzero((labels.values > 0) & (labels.values <= count))
    numbers = labels.values[indices]
    sums = np.stack([np.bincount(numbers, index, count + 1)[1:] for index in indices], axis=1)
    sizes = np.bincount(numbers, minlength=count + 1)[1:, None]
    return labels.grid.to_patient(sums / np.where(sizes > 0, sizes, np.nan))


def expected_fdg(t1: Image, levels: Levels, labels: NDArray[np.uint8], regions: tuple[Region, ...]) -> Image:
    """Predict the uptake of healthy tissue: 1 in most gray matter, 0.3 in white matter and 0 in CSF."""
    gray = np.isin(labels, cortex_numbers(regions) + numbers_of(regions, "thalamus", "putamen", "caudate"))
    quiet = np.isin(labels, [CEREBELLUM, *numbers_of(regions, *_LOW_UPTAKE)])
    # The deep nuclei, and thin cortex, are nearly as bright as white matter on T1.
    white = levels.white_share(t1) * np.where(gray, 0.3, 1)
    return np.asarray(
        levels.tissue_share(t1) * (1 - white) * np.where(quiet, 0.7, 1) + 0.3 * white, np.float32
    )


def _rest_of_brain(white: Image, inside: Mask, labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Label the brain outside the atlas's regions as cerebellum, white matter or unnamed.

    The atlas has no cerebellum. It is the largest body of gray matter that lies away from every region.
    """
    rest = np.full(labels.shape, UNNAMED, np.uint8)
    apart = inside & (white < 0.5) & ~dilated(labels > 0, VOXEL_MM, 6)
    rest[dilated(largest_piece(ndimage.binary_opening(apart)), VOXEL_MM, 6)] = CEREBELLUM
    rest[ndimage.binary_erosion(white > 0.8)] = WHITE
    return rest


def _read_labels(atlas: Path, regions: tuple[Region, ...], grid: Grid) -> Volume:
    if not 4 <= len(regions) < CEREBELLUM:
        raise Refused(f"The atlas {atlas} lists {len(regions)} regions; it needs 4 to {CEREBELLUM - 1}.")
    stored = read_nifti(atlas)
    # Stored cases name their atlas by a digest of these labels, so ties must fall as they do in ITK.
    low_mm, high_mm = grid.bounds_mm
    margin_mm = stored.grid.spacing_mm.max()
    if (near := stored.cropped(stored.grid.box(low_mm - margin_mm, high_mm + margin_mm))).values.size:
        stored = near
    ids = resample_by_itk(stored.with_values(np.rint(stored.values).clip(0).astype(np.int32)), grid)
    numbers = np.zeros(max(ids.values.max(), *(region.atlas_id for region in regions)) + 1, np.uint8)
    numbers[[region.atlas_id for region in regions]] = np.arange(1, len(regions) + 1)
    return ids.with_values(numbers[ids.values])


def _check_sides(atlas: Path, regions: tuple[Region, ...], centers_mm: NDArray[np.float64]) -> None:
    midline_mm = np.nanmean(centers_mm[:, 0])
    for region, (x_mm, _, _) in zip(regions, centers_mm, strict=True):
        if np.isnan(x_mm):
            raise Refused(f"The atlas {atlas} has no voxel of {region.name} inside the template.")
        if region.side == ("right" if x_mm > midline_mm else "left"):
            raise Refused(f"In the atlas {atlas}, {region.name} lies on the other side. Check its header.")
