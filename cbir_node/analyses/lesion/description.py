"""A marked lesion's descriptors."""

import numpy as np
from scipy import ndimage

from cbir_node.analyses.lesion.section import section_of
from cbir_node.domain.case import Blocks
from cbir_node.imaging.volume import Volume

FEATURE_VERSION = 1


def describe(image: Volume, mask: Volume, modality: str, group: str) -> Blocks:
    """Describe a lesion by its widest slice. The mask may be a crop of the image's grid."""
    section = section_of(image, mask)
    values, inside = section.values, section.inside
    values = values / (500 if modality == "CT" else max(float(values[values >= values.mean()].mean()), 1e-6))
    ring = ndimage.binary_dilation(inside, iterations=8)
    radius_mm = np.sqrt(inside.sum() * section.spacing_mm.prod() / np.pi)
    figures = [np.log(radius_mm), *(np.percentile(values[zone], [10, 50, 90]) for zone in (inside, ring))]
    return {
        "figures": np.hstack(figures).astype(np.float32)[None],
        "group": np.frombuffer(group.encode(), np.uint8).astype(np.float32)[:, None],
    }
