"""PET and CT of the thorax on one grid, with uptake relative to the patient's own blood pool."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.thorax.anatomy import Anatomy, Zone, survey
from cbir_node.errors import NotEligible
from cbir_node.imaging import masks
from cbir_node.imaging.lungs import STEP_MM, Lungs
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Volume

LEAST_LUNG_MM = 110.0
"""A scan of the head and neck, or of the abdomen, shows less of the lungs than this."""

_SMOOTHING_MM = 2.0
_PLAUSIBLE_BLOOD_SUV = 0.3, 6.0
_END_MM = 6.0


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    anatomy: Anatomy
    pet: Volume
    """SUVbw on the scanner's own voxels, from which every figure is read."""
    uptake: NDArray[np.float32]
    """On the anatomy's grid, lightly smoothed, in multiples of the blood pool."""
    searched: Mask
    """The lungs, the mediastinum and the inlet, without the PET's noisy end slices."""
    blood_suv: float
    noise: float
    """The standard deviation of `uptake` in the blood pool."""
    lung_share_seen: float

    @property
    def hu(self) -> NDArray[np.float32]:
        return self.anatomy.ct.values


def compose(lungs: Lungs, pet: Volume) -> Scene:
    """Raises `NotEligible` where the PET misses the lungs or its values cannot be SUV."""
    anatomy = survey(lungs)
    grid, zones = anatomy.ct.grid, anatomy.zones
    suv = resample(pet, grid, outside=-1).values
    covered = suv > -1
    aerated = zones == Zone.LUNG
    seen_mm = np.count_nonzero((aerated & covered).any(axis=(1, 2))) * STEP_MM
    if seen_mm < LEAST_LUNG_MM:
        raise NotEligible(
            f"The PET covers {seen_mm:.0f} mm of the lungs' height; {LEAST_LUNG_MM:g} mm are needed."
        )
    suv = gaussian(np.maximum(suv, 0), _SMOOTHING_MM / STEP_MM)
    blood_suv, noise = _blood_pool(anatomy, suv, covered)
    near_cavity = masks.dilated(anatomy.cavity, STEP_MM, 4 * STEP_MM)
    searched = (near_cavity | (zones == Zone.INLET)) & masks.eroded(covered, STEP_MM, _END_MM)
    share = np.count_nonzero(aerated & covered) / np.count_nonzero(aerated)
    return Scene(anatomy, pet, suv / np.float32(blood_suv), searched, blood_suv, noise, share)


def _blood_pool(anatomy: Anatomy, suv: NDArray[np.float32], covered: Mask) -> tuple[float, float]:
    """The median in the great vessels and the chambers of the heart, and the relative spread around it."""
    central = (anatomy.zones == Zone.MEDIASTINUM) | (anatomy.zones == Zone.HEART)
    lowest = anatomy.slice_of(anatomy.carina_mm - (0, 0, 60))
    central[:lowest] = False
    values = suv[masks.eroded(central & covered & (anatomy.ct.values > 0), STEP_MM, 1.5 * STEP_MM)]
    if len(values) * STEP_MM**3 < 3000:
        values = suv[central & covered & (anatomy.ct.values > -30)]
    if not len(values):
        raise NotEligible("The PET does not cover the mediastinum, whose blood pool is the reference.")
    values = values[values <= 1.8 * np.percentile(values, 25)]  # without myocardium and disease
    low, median, high = np.percentile(values, [25, 50, 75])
    if not _PLAUSIBLE_BLOOD_SUV[0] <= median <= _PLAUSIBLE_BLOOD_SUV[1]:
        raise NotEligible(
            f"The blood pool has an SUV of {median:.2g}, outside the plausible {_PLAUSIBLE_BLOOD_SUV[0]:g} to "
            f"{_PLAUSIBLE_BLOOD_SUV[1]:g}. Check PatientWeight, RadionuclideTotalDose and the injection."
        )
    return float(median), float((high - low) / 1.35 / median)
