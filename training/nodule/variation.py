"""Random changes to the patches that the detector's networks are fitted on."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from cbir_node.analyses.nodule.patches import Floats, Points, network_input


def any_turns(tilts: NDArray[np.float64], rng: np.random.Generator) -> Points:
    """Turn about the long axis, mirror, and tilt by about so many radians."""
    count = len(tilts)
    about_z = Rotation.from_rotvec(rng.uniform(0, 2 * np.pi, (count, 1)) * np.array([0, 0, 1]))
    tilted = Rotation.from_rotvec(rng.normal(0, tilts[:, None], (count, 3)) * np.array([1, 1, 0]))
    return (tilted * about_z).as_matrix() * rng.choice([-1, 1], (count, 1, 3))


def other_contrast(hu: Floats, rng: np.random.Generator) -> Floats:
    """Make lung and soft tissue each a little denser or thinner."""
    lung_hu, tissue_hu = rng.normal(0, [[30], [35]], (2, len(hu))).astype(np.float32)[..., None, None, None]
    return hu * (1 + (tissue_hu - lung_hu) / 850) + tissue_hu


def tensors(hu: Floats, radii_mm: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
    patches, log_radii = network_input(hu, radii_mm)
    return torch.from_numpy(patches).to(memory_format=torch.channels_last_3d), torch.from_numpy(log_radii)
