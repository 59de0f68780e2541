"""Finds a mass, a large infarct or a cavity, over which the atlas's regions would mean nothing.

The brain is laid on the template and read in balls of `_BALL_MM`. A healthy brain mixes its tissues in every
such ball, much as the template and its own other side do. A lesion fills one.
"""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from scipy import ndimage

from cbir_node.analyses.brain.reference_structures import (
    midline_mm,
    pure_levels,
    to_template,
    ventricle_zones,
)
from cbir_node.analyses.brain.regions import cortex_numbers, numbers_of
from cbir_node.analyses.brain.template import CEREBELLUM, VOXEL_MM, Template
from cbir_node.analyses.brain.tissue import Image, Levels, ramp
from cbir_node.analyses.brain.working_set import MappedBrain, Scan
from cbir_node.imaging.masks import Mask, dilated
from cbir_node.imaging.registration import Transform
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Grid, transform_points

_BALL_MM = 24
_STEP = 2
"""Balls are centered on every second voxel."""
_LEAST_KEPT = 0.16
"""Of a tissue that should be there. Healthy heads keep a quarter or more."""
_MOST_UNLIKE = 0.7
"""The mean difference in a ball, where gray matter lies 1 from both CSF and white matter."""
_LEAST_UPTAKE = 0.4
"""Of the other side's. Degeneration leaves more."""
_PET_BALL_MM = 16
_HOT = 1.7


@dataclass(frozen=True, slots=True)
class Misfit:
    center_mm: tuple[float, float, float]
    """In the patient's space."""
    side: str
    """`left`, `right`, or empty on the midline."""
    sign: str
    """What was seen, such as `fluid where brain should be`."""


@dataclass(frozen=True, slots=True, eq=False)
class _Space:
    """The template on a grid whose columns are mirror images of each other."""

    grid: Grid
    inside: Mask
    ventricles: Mask
    """Wherever a lateral ventricle may reach."""
    nuclei: Mask
    """Gray matter that may be as bright as white matter."""
    shades: Image
    _shares: dict[float, Image] = field(default_factory=dict)

    @property
    def is_lateral(self) -> Mask:
        """For each ball, whether it lies clear of its mirror image."""
        columns = np.arange(0, self.grid.shape[2], _STEP)
        return np.asarray(np.abs(columns - columns.mean()) * VOXEL_MM >= _BALL_MM / 2)

    def means(self, values: Image | Mask, ball_mm: float = _BALL_MM) -> Image:
        """Average the values over each ball's part that lies within the brain."""
        return np.asarray(_ball_means(values * self.inside, ball_mm) / np.maximum(self.shares(ball_mm), 1e-3))

    def shares(self, ball_mm: float = _BALL_MM) -> Image:
        """Return the share of each ball that lies within the brain."""
        if ball_mm not in self._shares:
            self._shares[ball_mm] = _ball_means(self.inside, ball_mm)
        return self._shares[ball_mm]

    def misfit(self, ball: int, sign: str, placement: Transform) -> Misfit:
        index = np.array(np.unravel_index(ball, [-(-n // _STEP) for n in self.grid.shape]))
        x, y, z = transform_points(np.linalg.inv(placement), self.grid.to_patient(index * _STEP)).tolist()
        side = "left" if index[2] * _STEP > self.grid.shape[2] / 2 else "right"
        return Misfit((x, y, z), side if self.is_lateral[index[2]] else "", sign)


def misfit_of(brain: MappedBrain, template: Template) -> Misfit | None:
    """Find a lesion over which the atlas does not fit, or None.

    Where there is a T1 it decides, because an area without uptake may be anatomically whole.
    """
    if brain.t1:
        return t1_misfit(brain.t1, template)
    return _pet_misfit(brain.pet, template) if brain.pet else None


def t1_misfit(t1: Scan, template: Template) -> Misfit | None:
    space, placement = _space(template), to_template(t1.atlas, template)
    levels = pure_levels(t1.image.values, t1.atlas.values, template.regions)
    shades = _shades(resample(t1.image.moved(placement), space.grid).values, levels)
    ventricles = space.ventricles[::_STEP, ::_STEP, ::_STEP]

    def kept(own: Image, usual: Image, symmetric: Mask) -> Image:
        """Compare each ball's amount of a tissue with the template or the other side.

        Below 1 is too little.
        """
        seen, wanted = space.means(own), space.means(usual)
        wanted = np.where(symmetric, np.minimum(wanted, seen[..., ::-1]), wanted)
        ratios = np.where(space.shares() > 0.8, (seen + 0.02) / (wanted + 0.02), 1)
        return np.asarray(ratios / _LEAST_KEPT, np.float32)

    tissue, white, darker = _tissues(shades)
    usual_tissue, usual_white, usual_darker = _tissues(space.shades)
    # A shrunken gyrus has little white matter too, but it has CSF around it.
    white_or_fluid = white + 1 - ramp(shades, 0.15, 0.4)
    unlike = space.means(np.minimum(np.abs(shades - space.shades), np.abs(shades - shades[..., ::-1])))
    signs = {
        "fluid where brain should be": kept(tissue, usual_tissue, space.is_lateral | ventricles),
        "a dark area where white matter should be": kept(white_or_fluid, usual_white, space.is_lateral),
        "a bright area where gray matter should be": kept(
            darker, usual_darker * ~space.nuclei, space.is_lateral
        ),
        "an area unlike both the template and the other side": (
            _MOST_UNLIKE / (unlike * ((space.shares() > 0.95) & ~ventricles) + 1e-3)
        ),
    }
    sign = min(signs, key=lambda one: signs[one].min())
    return space.misfit(int(signs[sign].argmin()), sign, placement) if signs[sign].min() < 1 else None


def _pet_misfit(pet: Scan, template: Template) -> Misfit | None:
    """Find an area whose uptake differs grossly from the other side.

    Lesser differences are deficits like any other.
    """
    space, placement = _space(template), to_template(pet.atlas, template)
    uptake = space.means(resample(pet.image.moved(placement), space.grid).values, _PET_BALL_MM)
    # A scan may end within the brain.
    seen = space.means(resample(pet.atlas.moved(placement), space.grid).values > 0, _PET_BALL_MM)
    is_judged = (space.shares(_PET_BALL_MM) > 0.9) & (seen > 0.9)
    other = uptake[..., ::-1]
    ratio = np.where(is_judged & is_judged[..., ::-1] & (other > 0.7), uptake / np.maximum(other, 0.7), 1)
    ball = int(ratio.argmin())
    if ratio.flat[ball] >= _LEAST_UPTAKE:
        return None
    if other.flat[ball] < _HOT:
        return space.misfit(ball, "an area with almost no uptake", placement)
    return space.misfit(int(ratio[..., ::-1].argmin()), "a focus of very high uptake", placement)


def _shades(t1: Image, levels: Levels) -> Image:
    """Rescale a T1 so that CSF is 0, gray matter 1 and white matter 2, whatever its contrast."""
    steps = [levels.csf, levels.gray, levels.white, 3 * levels.white - 2 * levels.gray]
    return np.interp(t1, steps, [0, 1, 2, 4]).astype(np.float32)


def _tissues(shades: Image) -> tuple[Image, Image, Image]:
    """Return the share of each voxel that is tissue, that is white matter, and that is darker than that."""
    return ramp(shades, 0.4, 0.65), ramp(shades, 1.45, 1.75), 1 - ramp(shades, 1.25, 1.55)


def _ball_means(values: Image | Mask, ball_mm: float) -> Image:
    radius = ball_mm / 2 / (_STEP * VOXEL_MM)
    ball = np.linalg.norm(np.indices((2 * int(radius) + 1,) * 3) - int(radius), axis=0) <= radius + 0.1
    return np.asarray(ndimage.convolve(gaussian(values, 0.7, _STEP), ball / ball.sum(), mode="constant"))


@lru_cache(maxsize=2)
def _space(template: Template) -> _Space:
    low_mm, high_mm = template.t1.grid.bounds_mm
    reach_mm = (high_mm[0] - low_mm[0]) // (2 * _STEP * VOXEL_MM) * _STEP * VOXEL_MM
    low_mm[0], high_mm[0] = midline_mm(template) - reach_mm, midline_mm(template) + reach_mm
    grid = Grid.covering(low_mm, high_mm, VOXEL_MM)
    t1, labels = resample(template.t1, grid).values, resample(template.labels, grid).values
    gray = cortex_numbers(template.regions) + numbers_of(template.regions, "hippocampus", "amygdala")
    zones = resample(ventricle_zones(template), grid)
    return _Space(
        grid=grid,
        inside=resample(template.outside_mm, grid, outside=np.inf).values < 1,
        ventricles=dilated(zones.values > 0, VOXEL_MM, 6),
        nuclei=dilated((labels > 0) & (labels < CEREBELLUM) & ~np.isin(labels, gray), VOXEL_MM, 4),
        shades=_shades(t1, pure_levels(t1, labels, template.regions)),
    )
