"""Uptake and its z-scores, projected on the lateral and medial surfaces of the template's hemispheres."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from cbir_node.analyses.brain.reference_structures import midline_mm, to_template
from cbir_node.analyses.brain.regions import cortex_numbers, numbers_of
from cbir_node.analyses.brain.template import CEREBELLUM, Template
from cbir_node.analyses.brain.working_set import Scan
from cbir_node.domain.case import KeyImage
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, transform_points

_PIXELS = 480
_DEPTHS_MM = np.arange(0, 13, 3)
"""Where uptake is read beneath the surface. The highest value is shown, as in 3D-SSP."""
_MEDIAL_REACH_MM = 16
_GRAY = (205, 205, 205)


@dataclass(frozen=True, slots=True)
class _Scale:
    title: str
    values: tuple[float, ...]
    colors: tuple[tuple[int, int, int], ...]
    ticks: tuple[float, ...]

    def rgb(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.stack(
            [np.interp(values, self.values, channel) for channel in np.transpose(self.colors)], -1
        )


_Z = _Scale(
    "z",
    (-6, -4.5, -3, -2, -1.2, 0),
    ((190, 0, 110), (240, 50, 30), (255, 190, 0), (90, 170, 240), _GRAY, _GRAY),
    (-6, -4, -2, 0),
)
_UPTAKE = _Scale(
    "ratio",
    (0.4, 0.65, 0.9, 1.15, 1.4, 1.7),
    ((30, 0, 70), (20, 70, 220), (0, 190, 140), (240, 230, 0), (250, 70, 0), (255, 240, 240)),
    (0.5, 1, 1.5),
)


@dataclass(frozen=True, slots=True, eq=False)
class _Surface:
    """Four views at 1 mm. The right hemisphere is on the left, and the lateral views are above."""

    labels: NDArray[np.uint8]
    """0 outside the brain. A gap between regions has the nearest one's label."""
    light: NDArray[np.float64]
    points_mm: NDArray[np.float64]
    inward: NDArray[np.float64]
    """The way into the brain along x: 1 or -1."""


def z_map(z_by_label: Mapping[int, float], template: Template) -> KeyImage:
    """Draw the z-scores on the brain's surface. Each region has one color: that of its z in the report."""
    surface, z = _surface(template), np.zeros(256)
    z[list(z_by_label)] = list(z_by_label.values())
    picture = _picture(_Z.rgb(z[surface.labels]) * surface.light[..., None], _Z)
    return KeyImage("Uptake below that of healthy people, as z. Lateral views above, medial below", picture)


def uptake_map(pet: Scan, reference: float, template: Template) -> KeyImage:
    surface, to_patient = _surface(template), np.linalg.inv(to_template(pet.atlas, template))
    inside = surface.labels > 0
    steps_mm = np.multiply.outer(np.outer(_DEPTHS_MM, surface.inward[inside]), (1, 0, 0))
    to_index = np.linalg.inv(pet.image.index_to_patient_mm) @ to_patient
    indices = np.moveaxis(transform_points(to_index, surface.points_mm[inside] + steps_mm), -1, 0)
    rgb = np.zeros((*inside.shape, 3))
    rgb[inside] = _UPTAKE.rgb(
        ndimage.map_coordinates(pet.image.values, indices, order=1).max(axis=0) / reference
    )
    picture = _picture(rgb, _UPTAKE)
    return KeyImage("This patient's uptake over the reference, in the same views", picture)


def _picture(rgb: NDArray[np.float64], scale: _Scale) -> NDArray[np.uint8]:
    views = Image.fromarray(rgb.clip(0, 255).astype(np.uint8))
    views = views.resize((_PIXELS, _PIXELS * views.height // views.width), Image.Resampling.BICUBIC)
    picture = Image.new("RGB", (_PIXELS, _PIXELS))
    picture.paste(views, (0, 8))
    left, right, top = 110, _PIXELS - 80, _PIXELS - 52
    bar = scale.rgb(np.linspace(scale.values[0], scale.values[-1], right - left))
    picture.paste(Image.fromarray(np.tile(bar.astype(np.uint8), (16, 1, 1))), (left, top))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
    draw.text((left - 12, top + 8), scale.title, "white", font, "rm")
    for tick in scale.ticks:
        x = float(np.interp(tick, [scale.values[0], scale.values[-1]], [left, right]))
        draw.text((x, top + 20), f"{tick:g}", "white", font, "ma")
    return np.asarray(picture)


@lru_cache(maxsize=2)
def _surface(template: Template) -> _Surface:
    low_mm, high_mm = template.labels.grid.bounds_mm
    margin_mm = np.array([0, 4, 0])
    labels = resample(template.labels, Grid.covering(low_mm - margin_mm, high_mm + margin_mm, 1))
    middle = round(float(labels.grid.to_index((midline_mm(template), 0, 0))[2]))
    outer = [*cortex_numbers(template.regions), *numbers_of(template.regions, "brainstem"), CEREBELLUM]
    right, left = np.arange(middle), np.arange(middle + 1, labels.values.shape[2])
    views = [
        _view(labels.values, labels.grid, columns, shown, faces_right)
        for columns, shown, faces_right in (
            (right, outer, True),
            (left[::-1], outer, False),
            (right[::-1][:_MEDIAL_REACH_MM], list(range(1, CEREBELLUM + 1)), False),
            (left[:_MEDIAL_REACH_MM], list(range(1, CEREBELLUM + 1)), True),
        )
    ]
    return _Surface(
        *(
            np.concatenate([np.concatenate(parts[:2], axis=1), np.concatenate(parts[2:], axis=1)])
            for parts in zip(*views, strict=True)
        )
    )


def _view(
    labels: NDArray[np.uint8], grid: Grid, columns: NDArray[np.intp], shown: list[int], faces_right: bool
) -> tuple[NDArray[np.generic], ...]:
    """Compute the fields of a `_Surface` for rays that pass through these columns, in this order."""
    slab = labels[:, :, columns]
    is_shown = np.isin(slab, shown)
    is_hit, depth = is_shown.any(axis=2), is_shown.argmax(axis=2)
    inside = ndimage.binary_fill_holes(ndimage.binary_closing(is_hit, iterations=3))
    gap_mm, nearest = ndimage.distance_transform_edt(~is_hit, return_indices=True)
    seen = np.take_along_axis(slab, depth[..., None], axis=2)[..., 0][tuple(nearest)]
    depth = depth[tuple(nearest)].astype(np.float64)
    smooth = ndimage.gaussian_filter(depth, 3)
    slope = np.hypot(*np.gradient(smooth))
    groove = np.clip(ndimage.gaussian_filter(depth, 0.7) - smooth, 0, 5) / 5
    light = (0.55 + 0.45 / np.hypot(1, slope)) * (1 - 0.4 * groove) * np.where(gap_mm > 2, 0.35, 1) * inside
    step = np.sign(columns[1] - columns[0])
    points_mm = grid.to_patient(np.stack([*np.indices(depth.shape), columns[0] + step * smooth], axis=-1))
    seen = np.where(gap_mm > 2, 255, seen) * inside
    fields = seen.astype(np.uint8), light, points_mm, np.full(depth.shape, float(step))
    return tuple(one[::-1, :: -1 if faces_right else 1] for one in fields)
