"""Synthetic heads, made by deforming the brain template, each with a T1 and an FDG PET."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.icbm import template_file
from cbir_node.analyses.brain.person import Person
from cbir_node.analyses.brain.reference_groups import reference_for
from cbir_node.analyses.brain.template import CEREBELLUM
from cbir_node.analyses.brain.uptake import measure_uptake
from cbir_node.analyses.brain.working_set import Scan
from cbir_node.demo.phantoms.shapes import Field, ellipsoid, ripple
from cbir_node.imaging.masks import distance_mm
from cbir_node.imaging.nifti import read_nifti
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import FWHM_PER_SIGMA, mean_within, smoothed
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.imaging.warping import Warp

_WHOLE = (slice(None),) * 3
_HEAD = Grid.covering((-96, -98, -110), (96, 134, 104), 2)
_BRAIN_CENTER_MM = np.array([0.0, 22.0, 10.0])
_SITES_MM = {
    "temporal": [(30, 16, -22)],
    "parietal": [(48, 56, 36)],
    "frontal": [(30, -42, 26)],
    "temporoparietal": [(48, 60, 34), (12, 58, 38), (60, 36, -10)],
}
"""On the template's left."""
_DEFICIT_RADIUS_MM = 30
_PET_VOXEL_MM = 2.5
_PET_FWHM_MM = 6


@dataclass(frozen=True, slots=True)
class Deficit:
    """Lost gray matter and lowered uptake."""

    side: Literal["left", "right", "both"]
    site: Literal["temporal", "parietal", "frontal", "temporoparietal"] = "temporal"
    severity: float = 0.4
    """The share of uptake that is lost."""

    def share(self, grid: Grid, brain_center_mm: ArrayLike = _BRAIN_CENTER_MM, size: float = 1.0) -> Field:
        """Compute the share that each voxel of an axial grid loses."""
        loss = np.zeros(grid.shape, np.float32)
        signs = {"left": (1,), "right": (-1,), "both": (1, -1)}[self.side]
        for sign, site_mm in product(signs, _SITES_MM[self.site]):
            offset_mm = np.multiply(site_mm, (sign, 1, 1)) - _BRAIN_CENTER_MM
            ball = ellipsoid(grid, np.asarray(brain_center_mm) + size * offset_mm, size * _DEFICIT_RADIUS_MM)
            ball.paint(loss, self.severity)
        return smoothed(Volume(loss, grid.index_to_patient_mm), 3).values


@dataclass(frozen=True, slots=True, eq=False)
class Head:
    """A synthetic T1 and PET of one head. The head lies differently in the two scanners."""

    t1: Volume
    pet: Volume
    """In SUVbw."""


def synthetic_head(seed: int, deficit: Deficit | None = None, *, visit: int = 0) -> Head:
    """Make a synthetic head's T1 and PET.

    The seed gives the anatomy. Another `visit` is the same person in another pose, with other noise.
    """
    person, scanner = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, visit])
    csf, gray, white, scalp = _template_tissues()
    loss = deficit.share(_HEAD) if deficit else np.zeros(_HEAD.shape, np.float32)
    lost = gray * np.clip(0.08 + 0.08 * ripple(_HEAD, _WHOLE, 90, person) + loss, 0, 1)
    t1 = 0.2 * (csf + lost) + 0.68 * (gray - lost) + white + 0.9 * scalp
    uptake = tissue_uptake(gray, white, loss, _HEAD, person) * _healthy_pattern() + 0.1 * scalp

    warp = Warp(_HEAD, np.stack([1.5 * ripple(_HEAD, _WHOLE, 110, person) for _ in range(3)]))
    size = np.diag([*person.normal((0.92, 0.93, 0.87), 0.025), 1])
    t1_image, activity = (warp.pull(Volume(v, _HEAD.index_to_patient_mm).moved(size)) for v in (t1, uptake))
    image = resample(t1_image.moved(_pose(scanner)), _HEAD).values
    image *= 1 + 0.12 * ripple(_HEAD, _WHOLE, 400, scanner)
    noisy = np.abs(image + 0.02 * scanner.standard_normal(image.shape, np.float32))
    return Head(t1_image.with_values(600 * noisy), scanned(activity, scanner))


@cache
def _template_tissues() -> tuple[Field, Field, Field, Field]:
    """Load the template's CSF, gray matter and white matter, and draw the soft tissue around the skull."""
    t1, gray, white = (
        resample(smoothed(read_nifti(template_file(n)), 0.6, 2), _HEAD).values / 255
        for n in ("t1", "gm", "wm")
    )
    brain = t1 > 0.1
    outside_mm = distance_mm(brain, 2, 16)
    scalp = ((outside_mm > 7) & (outside_mm < 13)).astype(np.float32)
    ellipsoid(_HEAD, (0, 15, -80), (58, 72, 60)).within(outside_mm > 7).paint(scalp, 0.6)
    return np.clip(brain - gray - white, 0, 1), gray * brain, white * brain, scalp


@cache
def _healthy_pattern() -> Field:
    """Find the factor that gives each region of an evenly active brain the uptake of the shipped norms."""
    brain, (_, gray, white, _) = Brain(), _template_tissues()
    atlas, count = resample(brain.reference.labels, _HEAD), len(brain.regions)
    reference = reference_for("pet", Person(), brain.shipped_model(), brain.shipped_model())
    assert reference
    wanted, logs = reference.norms.predict(Person()).center, np.zeros(_HEAD.shape, np.float32)
    is_named = (atlas.values > 0) & (atlas.values <= CEREBELLUM)
    for _ in range(4):
        seen = smoothed(atlas.with_values((gray + 0.27 * white) * np.exp(logs)), 4)
        gaps = np.zeros(256, np.float32)
        gaps[[*range(1, count + 1), CEREBELLUM]] = (
            wanted - measure_uptake(Scan(seen, atlas), brain.reference).measures
        )[: count + 1]
        logs += mean_within(gaps[atlas.values], is_named, 2)
    return np.exp(logs)


def tissue_uptake(gray: Field, white: Field, loss: Field, grid: Grid, rng: np.random.Generator) -> Field:
    return (gray + 0.27 * white) * (1 - loss) * (1 + 0.05 * ripple(grid, _WHOLE, 90, rng))


def scanned(activity: Volume, rng: np.random.Generator) -> Volume:
    """Simulate a PET scan, with a pose, blur and noise of its own."""
    moved = smoothed(activity, _PET_FWHM_MM / FWHM_PER_SIGMA).moved(
        _pose(rng, activity.grid.bounds_mm.mean(axis=0))
    )
    pet = resample(moved, axial_around(activity, _PET_VOXEL_MM, margin_mm=10))
    noise = smoothed(pet.with_values(rng.standard_normal(pet.values.shape, np.float32)), 2).values
    noisy = pet.values + 0.15 * np.sqrt(np.maximum(pet.values, 0)) * noise
    return pet.with_values(np.maximum(noisy, 0) * np.float32(rng.uniform(8, 12)))


def axial_around(volume: Volume, voxel_mm: float, margin_mm: float = 0) -> Grid:
    low_mm, high_mm = volume.grid.bounds_mm
    return Grid.covering(low_mm - margin_mm, high_mm + margin_mm, voxel_mm)


def _pose(rng: np.random.Generator, center_mm: ArrayLike = _BRAIN_CENTER_MM) -> NDArray[np.float64]:
    return rigid(rng.uniform(-1, 1, 3) * (10, 4, 5), rng.uniform(-4, 4, 3), center_mm)


def rigid(degrees: ArrayLike, shift_mm: ArrayLike, center_mm: ArrayLike) -> NDArray[np.float64]:
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    transform[:3, 3] = np.add(center_mm, shift_mm) - transform[:3, :3] @ np.asarray(center_mm)
    return transform
