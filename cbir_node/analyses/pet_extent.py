"""Tells a PET of the trunk from one of the head, so that the right analysis says why a study is refused."""

import numpy as np

from cbir_node.domain.study import Series
from cbir_node.errors import NotEligible

LONGEST_HEAD_SCAN_MM = 400
_WIDEST_HEAD_MM = 240


def shows_trunk(pet: Series) -> bool:
    """Tell whether the scan is longer, or the body in it wider, than a head. It needs no SUV."""
    if np.ptp(pet.grid.bounds_mm[:, 2]) > LONGEST_HEAD_SCAN_MM:
        return True
    try:
        volume = pet.load_relative().canonical()
    except NotEligible:
        return False
    # Sums from front to back, so that neither noise nor a hot tumor moves the outline.
    coronal = volume.values.sum(axis=1)
    levels = np.percentile(coronal, 90, axis=1, keepdims=True)
    widths_mm = (coronal > 0.1 * levels).sum(axis=1) * volume.grid.spacing_mm[2]
    has_counts = levels[:, 0] > 0.1 * levels.max()  # the slices beyond the body hold only noise
    return bool(has_counts.any() and np.median(widths_mm[has_counts]) > _WIDEST_HEAD_MM)
