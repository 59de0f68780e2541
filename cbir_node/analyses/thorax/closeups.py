"""A stored study's lesions as the lookup page shows them."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from cbir_node.analyses.closeups import CT_WINDOWS, Closeup, Layer
from cbir_node.domain.case import Case
from cbir_node.domain.finding import Finding
from cbir_node.lazy_mapping import LazyMapping

_CT_WINDOWS = {"Wide": CT_WINDOWS["Wide"], **CT_WINDOWS}
_TOP_SUV = 6, 20
"""Within these, the scale ends at the finding's SUVmax."""


def closeups(case: Case) -> Mapping[int, Closeup]:
    """Give the close-ups of the lesions that have a crop. Only those that are looked at are read."""
    cropped = (index for index in range(len(case.findings)) if f"ct-{index}" in case.working_set)
    return LazyMapping(cropped, partial(_closeup, case))


def _closeup(case: Case, index: int) -> Closeup:
    finding, kept = case.findings[index], case.working_set
    return Closeup(
        finding.center_mm,
        float(np.ptp(kept[f"ct-{index}"].grid.bounds_mm, axis=0)[:2].min()),
        Layer("CT", kept[f"ct-{index}"], "HU", _CT_WINDOWS),
        Layer("PET", kept[f"suv-{index}"], "SUV", {"SUV": (0, _top_suv(finding))}),
        (kept[f"mask-{index}"], 1),
    )


def _top_suv(finding: Finding) -> float:
    return float(np.clip(math.ceil(finding.measurements["suv_max"]), *_TOP_SUV))
