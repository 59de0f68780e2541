"""A PET placed on its CT, by their shared frame of reference or by rigid registration. Either is checked."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cbir_node.analyses.chest.body import IN_SLICE_MM, STEP_MM, opened
from cbir_node.analyses.chest.body_weight import require_plausible_weight
from cbir_node.domain.study import Series
from cbir_node.errors import NotEligible
from cbir_node.imaging import masks
from cbir_node.imaging.coarsening import coarsened
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.registration import Transform, align, center_of_mass_mm, correlation, covered, inverse
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Volume, transform_points

_VOXEL_MM = 2 * STEP_MM
_SEARCH_STEP_MM = 16.0
_BACKGROUND_BY_HU = ([-950, -800, -300, -100, 20], [0, 0.35, 0.45, 0.4, 1])
"""Uptake relative to soft tissue in air, lung, dense lung, fat and soft tissue."""
_LEAST_OVERLAP_MM = 80
_MOST_ROTATION_DEGREES = 20
_LEAST_SHARED_FIT = 0.7, 0.15
"""Lets breathing and moved arms pass. A real chest scores 0.94 and 0.75; 10 cm off, the latter is 0.09."""
_LEAST_REGISTERED_FIT = 0.85, 0.65
"""Stricter, because registration makes any two chests fit a little."""
_UNMISTAKABLE_FIT, _PLAINLY_BETTER = 0.65, 0.12
"""In the chest. The real one scores 0.47 when it is mirrored, and 0.24 when it is upside down."""
_SIDES = "left and right", "front and back", "head and feet"


@dataclass(frozen=True, slots=True, eq=False)
class Coregistered:
    pet: Volume
    """The PET's own voxels, in SUVbw, placed in the CT's frame of reference."""
    transform_mm: Transform
    """From the PET's frame of reference to the CT's."""
    note: str | None
    """For the report, where the PET had to be moved."""


@dataclass(frozen=True, slots=True, eq=False)
class _Body:
    background: Volume
    """The PET that this body would give with no focus in it."""
    chest: NDArray[np.bool_]
    """The inside of the body, on the slices that hold lung."""
    around_lungs: NDArray[np.bool_]
    """The same out to the skin, on the CT's finer grid."""


def coregister(pet: Series, ct: Series, coarse: Volume) -> Coregistered:
    """Place a PET on its CT, and check the fit.

    Raises `NotEligible` where the PET does not show the chest that the CT shows.

    `coarse` is the `coarse_body`: shoulders and trunk hold the registration where the diaphragm would not.
    """
    suv = pet.load()
    body = _body(coarse)
    require_plausible_weight(pet.pet, coarse, body.around_lungs)
    if pet.frame_of_reference_uid and pet.frame_of_reference_uid == ct.frame_of_reference_uid:
        # The higher ceiling keeps the chest's contrast where muscle is as cool as lung.
        seen = _background(suv, 85)
        _require_fit(body, seen, _LEAST_SHARED_FIT, ", although they share a FrameOfReferenceUID")
        return Coregistered(suv, np.eye(4), None)

    seen = _background(suv, 65)
    transform = _register(body, seen)
    cause = ": their FrameOfReferenceUIDs differ, and no rigid registration aligns them"
    _require_fit(body, seen.moved(transform), _LEAST_REGISTERED_FIT, cause)
    degrees = np.degrees(Rotation.from_matrix(transform[:3, :3]).magnitude())
    if degrees > _MOST_ROTATION_DEGREES:
        raise NotEligible(f"The PET does not fit the CT: it would have to turn by {degrees:.0f} degrees.")
    center_mm = suv.grid.bounds_mm.mean(axis=0)
    shift_mm = np.linalg.norm(transform_points(transform, center_mm) - center_mm)
    note = (
        "PET and CT share no frame of reference. "
        f"The PET was moved by {shift_mm:.0f} mm and turned by {degrees:.0f} degrees to fit the CT."
    )
    return Coregistered(suv.moved(transform), transform, note)


def _body(hu: Volume) -> _Body:
    tissue = opened(hu.values > -400, 2 * STEP_MM)  # without the couch
    inside = masks.filled_in_slices(masks.dilated(tissue, IN_SLICE_MM, STEP_MM))
    uptake = np.zeros_like(hu.values)
    uptake[inside] = np.interp(hu.values[inside], *_BACKGROUND_BY_HU)
    background = smoothed(hu.with_values(uptake), STEP_MM, 2)
    interior = masks.eroded(np.pad(inside[::2, ::2, ::2], 1), IN_SLICE_MM, 2 * STEP_MM)[1:-1, 1:-1, 1:-1]
    lung = interior & (hu.values[::2, ::2, ::2] < -400)
    holds_lung = lung.sum(axis=(1, 2)) > 0.05 * interior.sum(axis=(1, 2))
    level = ndimage.binary_dilation(holds_lung, iterations=3)[:, None, None]
    return _Body(background, interior & level, inside & level.repeat(2, axis=0)[: len(inside)])


def _background(pet: Volume, percentile: float) -> Volume:
    """Clip the PET at the level of soft tissue, so that no focus or organ pulls at the fit."""
    tissue = pet.values[pet.values > 0.15]
    ceiling = np.percentile(tissue, percentile) if tissue.size else 1.0
    clipped = coarsened(pet.with_values(np.clip(pet.values / ceiling, 0, 1)), STEP_MM, outside=0)
    return smoothed(clipped, STEP_MM, 2)


def _register(body: _Body, seen: Volume) -> Transform:
    """Center the two bodies, slide one along the other, and refine the best place."""
    expected = body.background
    best = _best_slide(body, seen)
    near_body = ndimage.binary_dilation(expected.values > 0.1, iterations=3)
    # The first pass takes every second voxel. The second judges the overlap that the first one found.
    for step_mm, stride in ((4.0, 2), (1.0, 1)):
        overlap = masks.eroded(np.pad(covered(expected, seen.moved(best)), 1), 1, 1)[1:-1, 1:-1, 1:-1]
        if (judged := near_body & overlap).any():
            z, y, x = (slice(span.start, span.stop, stride) for span in masks.bounding_box(judged))
            fixed, mask = (expected.with_values(one).cropped((z, y, x)) for one in (expected.values, judged))
            start = inverse(best)
            found = align(
                fixed, mask, seen, start, freedom="rigid", metric="correlation", first_step_mm=step_mm
            )
            best = inverse(found)
    return best


def _best_slide(body: _Body, seen: Volume) -> Transform:
    expected = body.background
    lengths_mm = [np.ptp(volume.grid.bounds_mm[:, 2]) for volume in (expected, seen)]
    reach_mm = max(lengths_mm) / 2 - min(lengths_mm) / 4
    slides_mm = np.arange(-reach_mm, reach_mm + 1, _SEARCH_STEP_MM)
    places = np.tile(np.eye(4), (len(slides_mm), 1, 1))
    places[:, :3, 3] = center_of_mass_mm(expected) - center_of_mass_mm(seen) + np.outer(slides_mm, (0, 0, 1))
    best: Transform = max(places, key=lambda place: sum(_fit(body, seen.moved(place))))
    return best


def _fit(body: _Body, seen: Volume) -> tuple[float, float]:
    """Correlate the PET with the body, over the field of view and in the chest.

    Outlines decide the first correlation, and lungs the second.
    """
    expected = body.background
    overlap = covered(expected, seen)
    if (overlap & body.chest).any(axis=(1, 2)).sum() * _VOXEL_MM < _LEAST_OVERLAP_MM:
        return 0.0, 0.0
    values = resample(seen, expected.grid).values
    whole, chest = (
        correlation(expected.values[mask], values[mask]) for mask in (overlap, overlap & body.chest)
    )
    return whole, chest


def _require_fit(body: _Body, seen: Volume, least: tuple[float, float], cause: str) -> None:
    fit = _fit(body, seen)
    for part, value, limit in zip(("outlines", "chests"), fit, least, strict=True):
        if value < limit:
            raise NotEligible(
                f"The PET does not fit the CT{cause}. Their {part} correlate at {value:.2f}, and "
                f"{limit:g} is needed. Send the CT that was acquired with the PET."
            )
    if fit[1] < _UNMISTAKABLE_FIT:
        _require_upright(body, seen)


def _require_upright(body: _Body, seen: Volume) -> None:
    """Refuse a PET that fits plainly better when it is turned over. A trunk's outline fits either way."""

    def best_fit(signs: tuple[int, ...]) -> float:
        turned = seen.moved(np.diag([*signs, 1.0]))
        return _fit(body, turned.moved(_best_slide(body, turned)))[1]

    upright, *turns = product((1, -1), repeat=3)
    fits = dict(zip(turns, in_parallel(best_fit, turns), strict=True))
    best = max(turns, key=fits.__getitem__)
    if fits[best] > max(best_fit(upright), _fit(body, seen)[1]) + _PLAINLY_BETTER:
        swaps = [name for sign, name in zip(best, _SIDES, strict=True) if sign < 0]
        raise NotEligible(
            f"The PET does not fit the CT: it fits much better with {', and '.join(swaps)} exchanged. "
            "Its orientation or its slices' positions must be wrong. Send the scanner's own series."
        )
