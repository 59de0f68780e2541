"""A brain with the atlas on it: all that is measured, shown and kept of a study."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.registration import Transform
from cbir_node.imaging.volume import Volume

_STEPS_PER_UNIT = {"t1": 128, "pet": 256}


@dataclass(frozen=True, slots=True, eq=False)
class MappedBrain:
    """Volumes on one grid in the patient's space, 0 outside the brain. There is a T1, a PET or both."""

    atlas: Volume
    """The template's labels, warped."""
    t1: Volume | None = None
    """Bias-corrected, with white matter at about 1."""
    pet: Volume | None = None
    """Smoothed, with the mean of the atlas's regions at about 1."""

    def working_set(self) -> dict[str, Volume]:
        """Whole numbers compress several times better."""
        volumes = {"atlas": self.atlas}
        for name, image in (("t1", self.t1), ("pet", self.pet)):
            if image:
                steps = np.clip(np.rint(image.values * _STEPS_PER_UNIT[name]), 0, 2**15 - 1)
                volumes[name] = image.with_values(steps.astype(np.int16))
        return volumes

    @classmethod
    def of(cls, working_set: Mapping[str, Volume]) -> "MappedBrain":
        images = {
            name: working_set[name].with_values(working_set[name].values.astype(np.float32) / steps)
            for name, steps in _STEPS_PER_UNIT.items()
            if name in working_set
        }
        return cls(working_set["atlas"], **images)

    def moved(self, transform_mm: Transform) -> "MappedBrain":
        t1, pet = (image and image.moved(transform_mm) for image in (self.t1, self.pet))
        return MappedBrain(self.atlas.moved(transform_mm), t1, pet)


def regional_sums(labels: NDArray[np.uint8], values: NDArray[np.floating], count: int) -> NDArray[np.float64]:
    """The sum of the values in each of the regions 1 to `count`."""
    return np.asarray(np.bincount(labels.ravel(), values.ravel(), count + 1)[1 : count + 1], dtype=np.float64)
