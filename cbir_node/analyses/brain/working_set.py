"""A brain with the atlas on it: all that is measured, shown and kept of a study."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.registration import Transform
from cbir_node.imaging.volume import Volume

STEPS_PER_UNIT = {"t1": 128, "pet": 256}


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """An image that is 0 outside the brain, and the template's labels as they were warped onto its grid."""

    image: Volume
    atlas: Volume

    def moved(self, transform_mm: Transform) -> "Scan":
        return Scan(self.image.moved(transform_mm), self.atlas.moved(transform_mm))


@dataclass(frozen=True, slots=True, eq=False)
class MappedBrain:
    """A T1, a PET or both, in one patient space."""

    t1: Scan | None = None
    """Bias-corrected, with white matter at about 1."""
    pet: Scan | None = None
    """Smoothed, with the mean of the atlas's regions at 1."""

    @property
    def atlas(self) -> Volume:
        """The T1's atlas where there is one, since it follows the anatomy more closely, or else the PET's."""
        scan = self.t1 or self.pet
        assert scan
        return scan.atlas

    def working_set(self) -> dict[str, Volume]:
        """Return the volumes to store, as whole numbers, which compress several times better."""
        volumes: dict[str, Volume] = {}
        for name, scan in (("t1", self.t1), ("pet", self.pet)):
            if scan:
                steps = np.clip(np.rint(scan.image.values * STEPS_PER_UNIT[name]), 0, 2**15 - 1)
                volumes |= {name: scan.image.with_values(steps.astype(np.int16)), f"{name}_atlas": scan.atlas}
        return volumes

    @classmethod
    def of(cls, working_set: Mapping[str, Volume]) -> "MappedBrain":
        scans = {}
        for name, steps in STEPS_PER_UNIT.items():
            if stored := working_set.get(name):
                image = stored.with_values(stored.values.astype(np.float32) / steps)
                scans[name] = Scan(image, working_set[f"{name}_atlas"])
        return cls(**scans)

    def moved(self, transform_mm: Transform) -> "MappedBrain":
        return MappedBrain(self.t1 and self.t1.moved(transform_mm), self.pet and self.pet.moved(transform_mm))


def regional_sums(labels: NDArray[np.uint8], values: NDArray[np.floating], count: int) -> NDArray[np.float64]:
    """Sum the values in each of the regions 1 to `count`."""
    return np.asarray(np.bincount(labels.ravel(), values.ravel(), count + 1)[1 : count + 1], dtype=np.float64)
