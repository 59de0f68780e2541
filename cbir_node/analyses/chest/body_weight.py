"""Checks a PET's stated weight against the body that its CT shows, since every SUV is proportional to it."""

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.body import IN_SLICE_MM, STEP_MM
from cbir_node.domain.study import PetFacts
from cbir_node.errors import NotEligible
from cbir_node.imaging import masks
from cbir_node.imaging.volume import Volume

_USUAL_HEIGHT_CM = 170.0
_LENGTH_SHARE = 0.75
"""A body weighs as much as a column with its chest's cross-section and this share of its height."""
_MOST_RATIO, _MOST_RATIO_IF_CUT = 1.7, 2.1
"""Of the stated weight to the estimate. Pounds give 2.2. A cut field of view hides some of the mass."""
_LEAST_RATIO, _LEAST_RATIO_WITHOUT_HEIGHT = 0.55, 0.35
"""Without a height, a child's weight is overestimated."""
_POUNDS_PER_KG = 2.2046


def require_plausible_weight(facts: PetFacts | None, hu: Volume, body: NDArray[np.bool_]) -> None:
    """Raise `NotEligible` where the body plainly contradicts the weight.

    `hu` is a coarse axial CT, and `body` the inside of the patient on the slices that hold lung.
    """
    if facts is None or facts.weight_kg is None or not body.any():
        return
    estimate_kg = estimated_weight_kg(hu, body, facts.height_cm)
    least = _LEAST_RATIO if facts.height_cm else _LEAST_RATIO_WITHOUT_HEIGHT
    most = _MOST_RATIO_IF_CUT if _is_cut(body) else _MOST_RATIO
    if least <= facts.weight_kg / estimate_kg <= most:
        return
    hint = " It may be in pounds." if least < facts.weight_kg / _POUNDS_PER_KG / estimate_kg < most else ""
    raise NotEligible(
        f"PatientWeight (0010,1030) is {facts.weight_kg:g} kg, but the body on the CT weighs about "
        f"{round(estimate_kg, -1):g} kg, so no SUV can be given.{hint} Correct it and send the PET again."
    )


def estimated_weight_kg(hu: Volume, body: NDArray[np.bool_], height_cm: float | None) -> float:
    """Estimate the body's weight from the chest's mass for each centimeter of its length."""
    levels = body.any(axis=(1, 2))
    grams = (np.clip(1 + hu.values[levels] / 1000, 0, 1.5) * body[levels]).sum(axis=(1, 2)) * hu.grid.voxel_ml
    kg_per_cm = np.median(grams) / 100 / hu.grid.spacing_mm[0]
    return float(kg_per_cm * _LENGTH_SHARE * (height_cm or _USUAL_HEIGHT_CM))


def _is_cut(body: NDArray[np.bool_]) -> bool:
    """Tell whether much of the outline runs along the image's edge or the circle that was reconstructed."""
    rows, columns = (np.abs(np.arange(size) - (size - 1) / 2) for size in body.shape[1:])
    at_edge = (rows[:, None] > rows[0] - 1) | (columns > columns[0] - 1)
    at_circle = np.abs(np.hypot(rows[:, None], columns) - max(rows[0], columns[0])) < 1.5
    outline = body & (at_edge | ~masks.eroded(body, IN_SLICE_MM, STEP_MM))
    return bool(np.count_nonzero(outline & (at_edge | at_circle)) > 0.2 * np.count_nonzero(outline))
