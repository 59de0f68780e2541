"""Rigid and affine registration. A transform is 4 x 4 and takes fixed points to moving points, in mm."""

from typing import Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from cbir_node.errors import NotEligible
from cbir_node.imaging.itk import to_itk
from cbir_node.imaging.volume import Volume

Transform = NDArray[np.float64]


def align(
    fixed: Volume,
    mask: Volume,
    moving: Volume,
    start: Transform,
    *,
    freedom: Literal["rigid", "affine"],
    metric: Literal["correlation", "mutual information"],
    first_step_mm: float = 2.0,
) -> Transform:
    """The best transform near `start`, judged at every voxel of `fixed` inside `mask`.

    Nothing is sampled at random and one thread sums the metric, so the result is repeatable.
    """
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    if metric == "correlation":
        method.SetMetricAsCorrelation()
    else:
        method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricFixedMask(to_itk(mask))
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(first_step_mm, 0.02, 80, 0.6, 1e-10)

    # The correction is sought on the fixed side of `start`, where it turns about the mask's own center.
    points_mm = mask.grid.to_patient(np.argwhere(mask.values))
    center_mm = points_mm.mean(axis=0)
    correction = sitk.Euler3DTransform() if freedom == "rigid" else sitk.AffineTransform(3)
    correction.SetCenter(center_mm.tolist())
    lever_mm2 = float(points_mm.var(axis=0).mean())
    method.SetOptimizerScales([lever_mm2] * (correction.GetNumberOfParameters() - 3) + [1.0] * 3)
    method.SetMovingInitialTransform(
        sitk.AffineTransform(start[:3, :3].ravel().tolist(), start[:3, 3].tolist())
    )
    method.SetInitialTransform(correction)
    try:
        method.Execute(to_itk(fixed), to_itk(moving))
    except RuntimeError as error:
        raise NotEligible("The images could not be registered: they are blank or do not overlap.") from error
    step = np.eye(4)
    step[:3, :3] = np.reshape(correction.GetMatrix(), (3, 3))
    step[:3, 3] = correction.TransformPoint((0.0, 0.0, 0.0))
    return start @ step


def correlation(first: NDArray[np.floating], second: NDArray[np.floating]) -> float:
    """Pearson's r of two lists of voxel values, and 0 where either is empty or constant."""
    if first.size < 2 or not (first.std() > 0 and second.std() > 0):
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])
