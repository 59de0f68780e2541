"""Simulated slices of no particular organ, each with one lesion and its true outline."""

import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Grid, Volume

_PIXELS = 176
_TISSUES = {
    "CT": ([-900, -800, -100, -80, 10, 30, 45, 60, 100, 160, 400, 900], 15, -1000),
    "MR": ([10, 30, 60, 80, 90, 100, 110, 120, 140, 170, 220, 280], 7, 0),
}
"""The tissues' values, the usual noise, and the value of air."""
_COMMONNESS = np.array([1, 2, 1, 2, 2, 3, 4, 4, 3, 2, 1, 1]) / 26

Plane = NDArray[np.float32]


def painted_lesion(seed: int, modality: str) -> tuple[Volume, Volume]:
    """Paint a body of overlapping organs and vessels, and in it a lesion of 5 to 70 mm."""
    random = np.random.default_rng(seed)
    tissues, noise, air = _TISSUES[modality]
    radius_mm = np.exp(random.uniform(np.log(2.5), np.log(35)))
    pixel_mm = random.uniform(0.65, 1.1) * max(1, radius_mm / 25)

    def tissue() -> float:
        return float(random.choice(tissues, p=_COMMONNESS) + random.normal(0, noise))

    middle = np.full(2, _PIXELS / 2)
    image = np.full((_PIXELS, _PIXELS), tissue(), np.float32)
    for radius in np.geomspace(60, 4, 14):
        image[_blob(random, random.uniform(0, _PIXELS, 2), radius) < 1] = tissue()
    center, radius = middle + random.uniform(-1, 1, 2) * (45 - radius_mm / pixel_mm), radius_mm / pixel_mm
    organ = tissue()
    image[_blob(random, center + random.normal(0, radius + 4, 2), 2 * radius + 18) < 1] = organ
    vessels = (np.abs(_clouds(random, random.uniform(3, 9))) < 0.12) & (
        _clouds(random, 6) > random.uniform(0, 2)
    )
    image[vessels] += 0.6 * (tissue() - image[vessels])
    image[_blob(random, middle, random.uniform(72, 95), roughness=0.02, stretch=0.12) > 1] = air

    reach = _blob(random, center, radius, roughness=random.uniform(0.02, 0.16))
    own = max(tissue(), air / 2) if random.random() < 0.6 else organ
    if abs(own - organ) < 3 * noise:
        own = organ + random.choice([-1, 1]) * random.uniform(2.5, 8) * noise
    lesion = own + _clouds(random, random.uniform(1, 4)) * abs(own - organ) * random.uniform(0, 0.6) ** 2
    if random.random() < 0.35:
        lesion[reach + 0.1 * _clouds(random, 3) < random.uniform(0.4, 0.85)] = (
            organ - random.uniform(0, 5) * noise
        )
    if random.random() < 0.3:
        image -= _smooth(reach < 1.6, radius / 4) * random.uniform(1, 3) * noise
    image += (lesion - image) * _smooth(reach < 1, random.uniform(0.3, 1 + radius / 12))
    image = _smooth(image + _clouds(random, 5) * noise / 2, random.uniform(0.4, 1))
    image += _clouds(random, random.uniform(0.3, 0.9)) * noise * random.uniform(0.3, 1.3)
    matrix = Grid.axial((1, _PIXELS, _PIXELS), (5, pixel_mm, pixel_mm), (0, 0, 0)).index_to_patient_mm
    return Volume((image if modality == "CT" else np.abs(image))[None], matrix), Volume(
        (reach < 1)[None], matrix
    )


def _blob(
    random: np.random.Generator,
    center: np.ndarray,
    radius: float,
    roughness: float = 0.12,
    stretch: float = 0.35,
) -> Plane:
    """Give each pixel's distance from the center, in units in which a random lobed outline lies at 1."""
    rows, columns = (np.arange(_PIXELS) - center[:, None]).astype(np.float32)
    angle, distance = np.arctan2(rows[:, None], columns), np.hypot(rows[:, None], columns)
    turn, lobes = np.linspace(-np.pi, np.pi, 257), np.arange(2, 9)[:, None]
    sizes = random.normal(0, 2 * roughness, lobes.shape) / lobes
    sizes[0] = random.uniform(0, stretch)
    outline = radius * np.exp((sizes * np.cos(lobes * turn + random.uniform(0, 7, lobes.shape))).sum(axis=0))
    return distance / outline.astype(np.float32)[((angle + np.pi) * (128 / np.pi)).astype(int)]


def _clouds(random: np.random.Generator, sigma: float) -> Plane:
    clouds = _smooth(random.standard_normal((_PIXELS, _PIXELS), np.float32), sigma)
    return clouds / clouds.std()


def _smooth(plane: np.ndarray, sigma: float) -> Plane:
    return gaussian(plane[None], np.round([0, sigma, sigma], 1))[0]
