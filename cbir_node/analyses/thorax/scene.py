"""PET and CT of the thorax on one grid, with uptake relative to the patient's own blood pool."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.anatomy import ChestAnatomy
from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.chest.uptake import Uptake
from cbir_node.analyses.thorax.anatomy import Anatomy, Zone, survey
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Volume

_RESOLUTION_MM = 4.0
"""The sigma of a usual PET, once it is lightly smoothed."""
_END_MM = 6.0


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    anatomy: Anatomy
    pet: Volume
    """SUVbw on the scanner's own voxels, from which every figure is read."""
    uptake: NDArray[np.float32]
    """On the anatomy's grid, lightly smoothed, in multiples of the blood pool."""
    expected: NDArray[np.float32]
    """What `uptake` would be at most if all soft tissue were blood: low in lung, and beside it."""
    searched: Mask
    """The lungs, the mediastinum and the inlet, without the PET's noisy end slices."""
    blood_suv: float
    noise: float
    """The standard deviation of `uptake` in the blood pool."""
    lung_ceiling: float
    """The `uptake` that noise does not reach in aerated lung."""
    has_brown_fat: bool
    lung_share_seen: float

    @property
    def hu(self) -> NDArray[np.float32]:
        return self.anatomy.ct.values


def compose(chest: ChestAnatomy, laid: Uptake) -> Scene:
    anatomy = survey(chest)
    zones, box = anatomy.zones, anatomy.box
    suv, covered, blood_suv = laid.suv[box], laid.covered[box], laid.blood_suv
    aerated, inlet = masks.among(zones, Zone.LUNG), masks.among(zones, Zone.INLET)
    near_cavity = masks.dilated(anatomy.cavity, STEP_MM, 4 * STEP_MM)
    searched = (near_cavity | inlet) & masks.eroded(covered, STEP_MM, _END_MM)
    density = np.clip(1 + anatomy.ct.values / 1100, 0.25, 1) * np.where(inlet, np.float32(0.8), 1)
    expected = gaussian(density, _RESOLUTION_MM / STEP_MM)
    uptake = suv / np.float32(blood_suv)
    return Scene(
        anatomy=anatomy,
        pet=laid.pet,
        uptake=uptake,
        expected=expected,
        searched=searched,
        blood_suv=blood_suv,
        noise=laid.noise,
        lung_ceiling=_ceiling(uptake[aerated & covered & (expected < 0.45)]),
        has_brown_fat=_has_brown_fat(anatomy, uptake),
        lung_share_seen=np.count_nonzero(aerated & covered) / np.count_nonzero(aerated),
    )


def _ceiling(values: NDArray[np.float32]) -> float:
    """Return the level seven standard deviations above the median.

    A million noisy voxels have a long tail.
    """
    median, high = np.percentile(values[::5], [50, 84]) if len(values) else (0, 0)
    return float(median + 7 * (high - median))


def _has_brown_fat(anatomy: Anatomy, uptake: NDArray[np.float32]) -> bool:
    """Tell whether the patient has active brown fat.

    Active brown fat is all but always on both sides of the neck.
    """
    hu = anatomy.ct.values
    hot = masks.among(anatomy.zones, Zone.INLET) & (hu < -35) & (hu > -180) & (uptake > 1.1)
    points_mm = anatomy.ct.grid.to_patient(masks.voxels(hot))
    across_mm = points_mm[:, 0] - anatomy.airway_mm[-1, 0]
    return bool(min(np.sum(across_mm > 20), np.sum(across_mm < -20)) * STEP_MM**3 >= 100)
