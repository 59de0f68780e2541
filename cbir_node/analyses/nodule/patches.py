"""Small cubes of CT around a place, as the detector's networks read them. Each scales with its lesion."""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.patches import sample_around, sample_boxes
from cbir_node.imaging.volume import Volume

Floats = NDArray[np.float32]
Points = NDArray[np.float64]

_ACROSS_AXES = ~np.eye(3, dtype=bool)[::-1]
"""The entries of a matrix from (x, y, z) to indices that are 0 where a patch lies along the array's axes."""


@dataclass(frozen=True, eq=False)
class Lattice:
    """Where a patch is sampled: from -1 to 1 along z, and along y and x, in units of its half width."""

    heights: Floats
    widths: Floats
    radii: float
    margin_mm: float

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.heights), len(self.widths), len(self.widths)

    def half_width_mm(self, radii_mm: ArrayLike) -> Points:
        return np.asarray(self.radii * np.asarray(radii_mm, float) + self.margin_mm)

    def sample(self, volume: Volume, centers_mm: Points, radii_mm: ArrayLike, turns: Points) -> Floats:
        """Return (n, z, y, x) linear samples. Beyond the volume's edge, the edge continues.

        `centers_mm` is (n, 3). `turns` is (3, 3) or (n, 3, 3), and takes the patch's axes to the patient's.
        """
        half_mm = np.broadcast_to(self.half_width_mm(radii_mm), len(centers_mm))
        to_index = np.linalg.inv(volume.index_to_patient_mm)[:3, :3] @ turns
        if to_index.ndim == 2 and not to_index[_ACROSS_AXES].any():
            steps = np.outer(to_index[~_ACROSS_AXES], half_mm)[..., None]
            z, y, x = volume.grid.to_index(centers_mm).T[..., None]
            return sample_boxes(
                volume.values,
                z + steps[0] * self.heights,
                y + steps[1] * self.widths,
                x + steps[2] * self.widths,
            )
        samples = sample_around(volume, centers_mm, turns * half_mm[:, None, None], self._offsets)
        return samples.reshape(len(centers_mm), *self.shape)

    @cached_property
    def _offsets(self) -> Floats:
        """The x, y and z of each point."""
        return np.stack(np.meshgrid(self.heights, self.widths, self.widths, indexing="ij")[::-1]).reshape(
            3, -1
        )


def _dense_in_the_middle(points: int, radii: float, margin_mm: float) -> Lattice:
    even = np.linspace(-1, 1, points)
    steps = (0.55 * even + 0.45 * even**3).astype(np.float32)
    return Lattice(steps, steps, radii, margin_mm)


GLANCE = _dense_in_the_middle(13, radii=2.2, margin_mm=6.0)
"""For screening thousands of candidates."""
SURROUNDINGS = _dense_in_the_middle(18, radii=2.6, margin_mm=8.0)
"""For telling a nodule from a vessel: fine at the center, and wide enough to follow a vessel away."""
LESION = Lattice(
    np.linspace(-1, 1, 16, dtype=np.float32), np.linspace(-1, 1, 24, dtype=np.float32), 1.35, 3.0
)
"""For outlining."""


def turn(angle: float, *, mirrored: bool = False) -> Points:
    """Return a rotation about the patient's long axis. Mirrored, it also swaps head and feet."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, -1 if mirrored else 1]])


def network_input(hu: Floats, radii_mm: ArrayLike) -> tuple[Floats, Floats]:
    """Scale (n, z, y, x) HU and their n radii to the networks' inputs, (n, 1, z, y, x) and (n, 1)."""
    log_radii = np.log(np.broadcast_to(radii_mm, len(hu)) / 5, dtype=np.float32)
    return _density(hu.ravel()).reshape(hu.shape)[:, None], log_radii[:, None]


@numba.njit(cache=True, fastmath=True, nogil=True)
def _density(hu: Floats) -> Floats:
    """Map HU to the values that the networks read.

    Ground glass gets the most contrast, and calcium the least.
    """
    result = np.empty_like(hu)
    for i in range(len(hu)):
        above_lung = min(max(hu[i], -1050), 800) + 850
        result[i] = min(above_lung, 250) / 500 + min(above_lung, 950) / 1200 + above_lung / 1500 - 0.4
    return result
