"""The small network that outlines a marked lesion in a square window of one slice."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.lesion.section import Floats, Pair, Section, sampling
from cbir_node.imaging.networks import run_network

NETWORK = Path(__file__).with_name("model") / "outline.onnx"
PIXELS = 48
FIRST_WIDTH_MM = 80.0
"""Of the window around a click, before the lesion's size is known."""
_LEAST_WIDTH_MM = 20.0

Lines = NDArray[np.float64]
"""Calipers in a section, as (lines, 2 ends, 2). A click is a line whose ends coincide."""


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    center_mm: Pair
    width_mm: float

    @classmethod
    def around(cls, points_mm: NDArray[np.float64]) -> "Window":
        """Make the window in which these points, (n, 2), take up half of the width."""
        low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
        center_mm = (low_mm + high_mm) / 2
        return cls(center_mm, max(4 * np.hypot(*(points_mm - center_mm).T).max(), _LEAST_WIDTH_MM))

    @property
    def step_mm(self) -> float:
        return self.width_mm / PIXELS


def channels(section: Section, window: Window, lines_mm: Lines) -> Floats:
    """Make the network's input, (4, pixels, pixels).

    It holds the contrast to the marked tissue on a relative and on a fixed scale, the nearness to the
    marks, and the circle over the longest of them.
    """
    gray = section.window(window.center_mm, window.step_mm, PIXELS)
    # Points are complex numbers here, in the window's pixels.
    steps = np.arange(PIXELS, dtype=np.float32) - (PIXELS - 1) / 2
    pixels = steps[:, None] + 1j * steps
    ends = (((lines_mm - window.center_mm) / window.step_mm) @ [1, 1j]).astype(np.complex64)
    first, along = ends[:, 0, None, None], (ends[:, 1] - ends[:, 0])[:, None, None]
    share = np.clip(((pixels - first) * along.conj()).real / (np.abs(along) ** 2 + 1e-6), 0, 1)
    nearness = 1 / (1 + np.abs(pixels - first - share * along).min(axis=0) / 2)
    longest = np.abs(along).argmax()
    radius = np.abs(along[longest]) / 2
    circle = np.maximum(1.5 - np.abs(pixels - ends[longest].mean()) / (radius + 1e-6), 0) * (radius > 0)
    contrast = gray - np.average(gray, weights=nearness**4)
    relative = contrast / (np.sqrt(np.average(contrast**2, weights=nearness**2)) + 0.02)
    return np.array(
        [np.arcsinh(relative), 0.5 * np.arcsinh(contrast / 0.1), 2 * nearness, circle], np.float32
    )


def lesion_pixels(section: Section, window: Window, lines_mm: Lines) -> tuple[Floats, tuple[slice, slice]]:
    """Run the network. Gives its logits on the slice's own pixels in the window, and those pixels' ranges."""
    logits = run_network(NETWORK, channels(section, window, lines_mm)[None])[0][0, 0]
    spans, weights = [], []
    for center_mm, pixel_mm, length in zip(
        window.center_mm, section.spacing_mm, section.values.shape, strict=True
    ):
        first = max(int(np.floor((center_mm - window.width_mm / 2) / pixel_mm)), 0)
        last = min(int(np.ceil((center_mm + window.width_mm / 2) / pixel_mm)), length - 1)
        middle = ((first + last) / 2 * pixel_mm - center_mm) / window.step_mm + (PIXELS - 1) / 2
        spans.append(slice(first, last + 1))
        weights.append(sampling(middle, pixel_mm / window.step_mm, last - first + 1, PIXELS))
    (rows, down), (columns, along) = weights
    return down @ logits[rows, columns] @ along.T, (spans[0], spans[1])
