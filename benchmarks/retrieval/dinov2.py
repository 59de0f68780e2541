"""DINOv2-small on a lesion's crop. It needs the `bench` extra and a download, and gets one thread."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.lesion.outline_network import Window
from cbir_node.analyses.lesion.section import section_of
from cbir_node.imaging.masks import voxels
from testkit.outlined_lesions import Marked

_PIXELS = 112
_MEAN, _SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]


def lesion_crop(lesion: Marked) -> NDArray[np.float32]:
    """Cut out a square of twice the lesion's length, as the network's input (3, pixels, pixels)."""
    section, inside = section_of(lesion.image, lesion.mask, lesion.modality)
    window = Window.around(voxels(inside) * section.spacing_mm)
    gray = section.window(window.center_mm, window.width_mm / _PIXELS, _PIXELS)
    return (np.clip(gray / 2, 0, 1) - _MEAN) / _SPREAD


def embed_crop(crops: NDArray[np.float32]) -> NDArray[np.float32]:
    """Compute the class token at unit length, with a row for each crop."""
    import torch

    with torch.inference_mode():
        tokens = _network()(torch.from_numpy(crops).reshape(-1, 3, _PIXELS, _PIXELS)).pooler_output
    return torch.nn.functional.normalize(tokens).numpy()


@cache
def _network() -> Any:
    import torch
    from transformers import AutoModel

    torch.set_num_threads(1)
    return AutoModel.from_pretrained("facebook/dinov2-small").eval()
