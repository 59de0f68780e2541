"""The paper's first stage: mean shift on CT and on PET, superimposed, and a three-class SVM."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging import masks
from cbir_node.imaging.cores import both
from cbir_node.imaging.mean_shift import Labels, cluster, superimpose
from cbir_node.imaging.smoothing import gaussian

_RADIUS = round(6 / STEP_MM)
_CT_BANDWIDTH_HU = 200.0
_PET_BANDWIDTH = 0.25
"""In the logarithm of uptake, so that a faint lesion and a hot one are parted alike."""
_CONTEXT_MM = 9.0


class Tissue(IntEnum):
    """The paper's three classes. It masks the chest wall out, which is `NONE` here."""

    LUNG = 0
    MEDIASTINUM = 1
    ROI = 2
    NONE = 3


@dataclass(frozen=True, slots=True, eq=False)
class Regions:
    labels: Labels
    """Region i has the label i + 1."""
    features: NDArray[np.float32]
    """Per region: mean HU in thousands, the logarithm of mean uptake, and the share of lung around it."""

    def means(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        return _means(self.labels, values)[0]

    def classify(self, svm: NDArray[np.floating]) -> NDArray[np.uint8]:
        """Give each voxel its `Tissue`, by one-versus-all.

        A row of `svm` is a class's weights, then its bias.
        """
        tissues = (self.features @ svm[:, :-1].T + svm[:, -1]).argmax(axis=1)
        return np.asarray(np.append(Tissue.NONE, tissues).astype(np.uint8).take(self.labels))


def find_regions(scene: Scene) -> Regions:
    hu = np.minimum(scene.hu, 100)  # contrast and bone say nothing about a lesion
    by_ct, by_pet = both(
        lambda: cluster(hu, scene.searched, _RADIUS, _CT_BANDWIDTH_HU),
        lambda: cluster(np.log(scene.uptake + 0.3), scene.searched, _RADIUS, _PET_BANDWIDTH),
    )
    labels = superimpose(by_ct, by_pet)
    lung_around = gaussian(masks.among(scene.anatomy.zones, Zone.LUNG), _CONTEXT_MM / STEP_MM)
    mean_hu, uptake, context = _means(labels, hu, scene.uptake, lung_around)
    return Regions(
        labels, np.column_stack([mean_hu / 1000, np.log(uptake + 0.1), context]).astype(np.float32)
    )


def _means(labels: Labels, *channels: NDArray[np.generic]) -> list[NDArray[np.float64]]:
    inside = labels > 0
    members = labels[inside].astype(np.intp) - 1
    sizes = np.bincount(members)
    return [np.bincount(members, values[inside].astype(np.float64)) / sizes for values in channels]
