"""A T1 of the head to a skull-stripped brain with the atlas on it."""

import numpy as np
import SimpleITK as sitk

from cbir_node.analyses.brain.misfit import t1_misfit
from cbir_node.analyses.brain.placement import (
    around_brain,
    check_pose,
    find_pose,
    refined_pose,
    standardized,
)
from cbir_node.analyses.brain.template import CEREBELLUM, VOXEL_MM, WHITE, Template
from cbir_node.analyses.brain.tissue import Image, tissue_levels
from cbir_node.analyses.brain.working_set import Scan
from cbir_node.errors import NotEligible
from cbir_node.imaging.itk import from_itk, to_itk
from cbir_node.imaging.masks import Mask, dilated, eroded, filled_in_slices, largest_piece
from cbir_node.imaging.registration import correlation
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import mean_within
from cbir_node.imaging.volume import Volume
from cbir_node.imaging.warping import Level, deform

_LEVELS = (Level(3, 20, 9, 8, 3), Level(2, 30, 6, 5, 2), Level(1, 15, 4, 3, 1))
_STEEP_BIAS_MM, _BIAS_MM = 20, 14
_LEAST_AFFINE_FIT = 0.25
_LEAST_FIT, _LEAST_FIT_WITH_LESION = 0.7, 0.55
_LEAST_CONTRAST = 1.05
_MOST_MISSING = 0.1
_MOST_FOLDED = 0.002
_NOT_A_T1 = "This is not a T1-weighted image of a brain, or it is spoiled by motion or artifacts."


def map_t1(scan: Volume, template: Template) -> Scan:
    """Correct a T1's bias, strip the skull, and register the atlas to it.

    Raises `NotEligible` where the pixels are not those of a T1 of the whole brain.
    """
    head = standardized(scan)
    del scan  # it may be thirty times as large
    # The wide ventricles of dementia would spoil the correlation of a brain that is placed well.
    pose, fit = find_pose(head, template.t1, template, depth_mm=24)
    _require_fit(fit, _LEAST_AFFINE_FIT)
    check_pose(pose, head.grid, template, most_missing=_MOST_MISSING)
    head = around_brain(head, pose, template)
    outside_mm = resample(template.outside_mm.moved(pose), head.grid, outside=np.inf).values
    head = _without_bias(head, outside_mm == 0)
    brain = head.with_values(head.values * _brain_mask(head.values, outside_mm))
    pose = refined_pose(brain, template.t1, template, pose)
    model = template.t1.moved(pose)
    warp = deform(brain, model, _LEVELS)
    atlas, expected = warp.pull(template.labels.moved(pose)), warp.pull(model).values
    inside = atlas.values > 0
    t1 = _with_even_white_matter(brain.values, expected) * dilated(inside, VOXEL_MM, VOXEL_MM)

    fit, folded = correlation(t1[inside], expected[inside]), np.mean(warp.expansion()[inside] <= 0)
    _require_fit(fit, _LEAST_FIT_WITH_LESION)
    _require_contrast(t1, atlas)
    mapped = Scan(head.with_values(t1), atlas)
    # A large lesion spoils the fit too, and then the report shows the lesion.
    if (fit < _LEAST_FIT or folded > _MOST_FOLDED) and not t1_misfit(mapped, template):
        _require_fit(fit, _LEAST_FIT)
        raise NotEligible(f"The registration to the template folds in {folded:.1%} of the brain. {_NOT_A_T1}")
    return mapped


def _without_bias(head: Volume, inside: Mask) -> Volume:
    """Remove the bias field by N4, fitted at a third of the resolution.

    Afterwards white matter is about 1.
    """
    # N4 is slow to remove a steep field, so it starts from the mean of the tissue around each voxel.
    tissue = inside & (head.values > 0.6 * mean_within(head.values, inside, _STEEP_BIAS_MM / VOXEL_MM))
    level = mean_within(head.values, tissue, _STEEP_BIAS_MM / VOXEL_MM)
    head = head.with_values(np.minimum(head.values / np.maximum(level, 0.1 * level.max()), 3))
    sparse = (slice(1, None, 3),) * 3
    mask = head.with_values(eroded(inside, VOXEL_MM, 2) & (head.values > 0.4))
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetNumberOfThreads(1)
    n4.SetNumberOfWorkUnits(1)
    n4.SetMaximumNumberOfIterations([15, 15, 10])
    n4.SetConvergenceThreshold(0)
    n4.Execute(to_itk(head.cropped(sparse)), to_itk(mask.cropped(sparse)))
    values = head.values / np.exp(from_itk(n4.GetLogBiasFieldAsImage(to_itk(head))).values)
    return head.with_values(values / np.percentile(values[inside], 85))


def _brain_mask(t1: Image, outside_mm: Image) -> Mask:
    """Mask the brain: tissue that joins its middle by more than a thin bridge, and the CSF in its folds."""
    levels = tissue_levels(t1[outside_mm == 0])
    tissue = (t1 > 0.8 * levels.csf + 0.2 * levels.gray) & (t1 < 1.35) & (outside_mm <= 6)
    core = largest_piece(eroded(tissue, VOXEL_MM, 3))
    return filled_in_slices(eroded(dilated(core, VOXEL_MM, 10), VOXEL_MM, 5))


def _with_even_white_matter(t1: Image, expected: Image) -> Image:
    """Remove the bias that N4 leaves, such as the bright center at 3 T, by the template's white matter."""
    white = expected > 0.93
    for _ in range(4):
        # Dark voxels are left out: they are lesions, or ventricles that the warp did not reach.
        sound = white & (t1 > 0.85 * np.median(t1[white]))
        log_ratio = np.log(np.maximum(t1, 0.1) / np.maximum(expected, 0.1))
        t1 = np.asarray(t1 / np.exp(mean_within(log_ratio, sound, _BIAS_MM / VOXEL_MM)), dtype=np.float32)
    return t1


def _require_fit(fit: float, least: float) -> None:
    if fit < least:
        raise NotEligible(f"{_NOT_A_T1} It correlates with the template at {fit:.2f}, and {least} is needed.")


def _require_contrast(t1: Image, atlas: Volume) -> None:
    """Raise `NotEligible` unless white matter is brighter than gray matter, as on a T1.

    A FLAIR has dark CSF too. The upper part of the gray values is free of CSF.
    """
    gray = np.percentile(t1[(atlas.values > 0) & (atlas.values < CEREBELLUM)], 70)
    contrast = np.median(t1[atlas.values == WHITE]) / max(gray, 1e-6)
    if contrast < _LEAST_CONTRAST:
        raise NotEligible(
            f"{_NOT_A_T1} White matter is {contrast:.2f} times as bright as gray matter, "
            f"and {_LEAST_CONTRAST} is needed."
        )
