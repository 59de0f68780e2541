"""Whether the pixels of an MR show a head, and there its weighting and contrast."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from cbir_node.analyses.lesion.overview import Overview

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_RAY_MM = np.arange(0, 150, 1.5)
_SCALP_STEPS, _SKULL_STEPS, _BRAIN_STEPS = 9, 18, 10
_SKULL_MM, _BRAIN_DEPTH_MM = 12.0, 22.0
_HEAD_MM, _SMALL_HEAD_MM = (100.0, 290.0), 175.0
"""The longest extent of a slice. A sagittal one takes in the neck, and a small one may be of a limb."""


def shows_head(view: Overview) -> bool:
    """Look for a skull in a body of a head's size. The flanks of a trunk have dark bands too."""
    if not view.bodies or not _HEAD_MM[0] <= view.extent_mm.max() <= _HEAD_MM[1]:
        return False
    return _skull_share(view) > (0.3 if view.extent_mm.max() < _SMALL_HEAD_MM else 0.2)


def shows_bright_fluid(view: Overview, radius_mm: float) -> bool:
    """Tell whether a head is weighted by T2. Far more of it is then bright than any agent makes it."""
    values = view.values[(view.depth_mm > _SKULL_MM) & (view.from_point_mm > radius_mm + 4)]
    return bool(values.size and (values > 1.55 * np.percentile(values, 60)).mean() > 0.11)


def shows_enhancement(view: Overview, beside: Sequence[Overview], radius_mm: float) -> bool:
    """Tell whether a T1 of the head has an enhancing lesion, or enhanced sinuses in most of its slices.

    One slice through the skull's base can deceive, since fat and arteries are bright there without an agent.
    """
    own = view.values[view.from_point_mm <= max(radius_mm, 3)]
    if own.size and np.percentile(own, 90) > 1.4 * _white_matter(view, radius_mm):
        return True
    heads = [one for one in (view, *beside) if one.bodies and (one.depth_mm > _BRAIN_DEPTH_MM).any()]
    peaks = [
        np.percentile(one.values[one.depth_mm > _SKULL_MM], 99.5) / _white_matter(one, radius_mm)
        for one in heads
    ]
    return bool(peaks and np.median(peaks) > 1.5)


def _white_matter(view: Overview, radius_mm: float) -> float:
    brain = view.depth_mm > _BRAIN_DEPTH_MM
    healthy = brain & (view.from_point_mm > radius_mm + 4)
    where = healthy if healthy.sum() >= 20 else brain if brain.any() else view.tissue
    return max(float(np.percentile(view.values[where], 75)), 1e-9) if where.any() else np.inf


def _skull_share(view: Overview) -> float:
    """Give the share of the body's rim along which a dark band lies between the skin and the inside."""
    body = view.bodies[0]
    level = float(np.median(view.values[body]))
    center = np.argwhere(body).mean(axis=0)
    steps = (
        np.stack([np.sin(_ANGLES), np.cos(_ANGLES)])[:, :, None] * _RAY_MM / view.spacing_mm[:, None, None]
    )
    places = center[:, None, None] + steps
    inside, values = (
        ndimage.map_coordinates(one, places, order=n) for one, n in ((body, 0), (view.values, 1))
    )
    count = 0
    for own, ray in zip(inside, values, strict=True):
        inward = ray[: np.flatnonzero(own).max(initial=0) + 1][::-1]
        if len(inward) >= _SKULL_STEPS + _BRAIN_STEPS:
            scalp = int(np.argmax(inward[:_SCALP_STEPS] >= 0.6 * inward[:_SCALP_STEPS].max()))
            skull = scalp + 1 + int(inward[scalp + 1 : _SKULL_STEPS].argmin())
            beyond = float(np.median(inward[skull + 2 : skull + 2 + _BRAIN_STEPS]))
            count += inward[skull] < 0.7 * min(beyond, 1.15 * level, inward[:skull].max())
    return count / len(_ANGLES)
