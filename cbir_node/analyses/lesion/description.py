"""A marked lesion's descriptors: its texture, words, size, shape, place and surroundings on one slice."""

import numpy as np

from cbir_node.analyses.lesion import texture
from cbir_node.analyses.lesion.place import place_and_surroundings
from cbir_node.analyses.lesion.section import Floats, section_of
from cbir_node.analyses.lesion.traits import measure_traits
from cbir_node.domain.case import Blocks
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Volume

FEATURE_VERSION = 1


def describe(image: Volume, mask: Volume, modality: str, group: str) -> Blocks:
    """Describe a lesion by its widest slice, so that a mark on one slice compares with a 3D outline.

    The image holds whole slices, and the mask may be any crop of its grid. The group is that of the case.
    It is kept with the descriptors, because each group has its own part of a model.
    """
    section, inside = section_of(image, mask, modality)
    view = texture.close_view(section, inside)
    features = texture.local_features(view)
    place, surroundings = place_and_surroundings(section, inside)
    shape = _shape(view)
    return {
        "texture": texture.moments(features),
        "words": texture.words(features),
        "size": np.log([[view.radius_mm]], dtype=np.float32),
        "shape": shape[None],
        "place": place,
        "surroundings": surroundings,
        "traits": measure_traits(features, shape, place, modality),
        "group": np.frombuffer(group.encode(), np.uint8).astype(np.float32)[:, None],
    }


def group_of(descriptors: Blocks) -> str:
    """Read the group that a lesion was described for."""
    return descriptors["group"].astype(np.uint8).tobytes().decode()


def _shape(view: texture.CloseView) -> Floats:
    """Compare the outline with a disk's: the logarithms of its elongation, its length and its depth."""
    lesion = view.outward < 0
    points = np.argwhere(lesion)
    radius = np.sqrt(len(points) / np.pi)
    narrow, wide = np.linalg.eigvalsh(np.cov(points.T, bias=True)) + 1 / 12
    length = np.hypot(*np.gradient(gaussian(lesion[None], (0, 1, 1))[0])).sum()
    ratios = np.sqrt(wide / narrow), length / (2 * np.pi * radius), -view.outward.min() / radius
    return np.log(ratios).astype(np.float32)
