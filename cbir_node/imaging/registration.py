"""Rigid and affine registration. A transform is 4 x 4 and takes fixed points to moving points, in mm."""

from typing import Any, Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.errors import NotEligible
from cbir_node.imaging.itk import to_itk
from cbir_node.imaging.resampling import resample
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
    """Find the best transform near `start`, judged at every voxel of `fixed` inside `mask`.

    Nothing is sampled at random and one thread sums the metric, so the result is repeatable.
    """
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    if metric == "correlation":
        method.SetMetricAsCorrelation()
    else:
        method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)

    # In a space where the mask has its center at 0 and a radius of 1, a step of any parameter moves the
    # voxels about equally far. In millimeters, a step that suits a shift would wreck a rotation.
    points_mm = mask.grid.to_patient(np.argwhere(mask.values))
    radius_mm = max(float(np.sqrt(points_mm.var(axis=0).mean())), 1.0)
    from_unit = np.diag([radius_mm, radius_mm, radius_mm, 1.0])
    from_unit[:3, 3] = points_mm.mean(axis=0)
    to_unit = np.linalg.inv(from_unit)
    begin = to_unit @ start @ from_unit
    correction: Any = sitk.Euler3DTransform() if freedom == "rigid" else sitk.AffineTransform(3)
    method.SetMetricFixedMask(to_itk(mask.moved(to_unit)))
    method.SetOptimizerAsRegularStepGradientDescent(
        first_step_mm / radius_mm, 0.02 / radius_mm, 80, 0.6, 1e-10
    )
    method.SetMovingInitialTransform(
        sitk.AffineTransform(begin[:3, :3].ravel().tolist(), begin[:3, 3].tolist())
    )
    method.SetInitialTransform(correction)
    try:
        method.Execute(to_itk(fixed.moved(to_unit)), to_itk(moving.moved(to_unit)))
    except RuntimeError as error:
        raise NotEligible("The images could not be registered: they are blank or do not overlap.") from error
    step = np.eye(4)
    step[:3, :3] = np.reshape(correction.GetMatrix(), (3, 3))
    step[:3, 3] = correction.GetTranslation()
    return np.asarray(start @ from_unit @ step @ to_unit, dtype=np.float64)


def correlation(first: NDArray[np.floating], second: NDArray[np.floating]) -> float:
    """Compute Pearson's r of two lists of voxel values. It is 0 where either is empty or constant."""
    if first.size < 2 or not (first.std() > 0 and second.std() > 0):
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def inverse(transform: Transform) -> Transform:
    return np.linalg.inv(transform).astype(np.float64)


def center_of_mass_mm(volume: Volume) -> NDArray[np.float64]:
    return volume.grid.to_patient(ndimage.center_of_mass(volume.values + 1e-6))


def covered(fixed: Volume, moving: Volume) -> NDArray[np.bool_]:
    """Tell which voxels of one volume lie within the other's field of view."""
    return resample(moving.with_values(np.ones(moving.values.shape, bool)), fixed.grid).values
