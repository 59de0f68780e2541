"""A stored study's lesions as the lookup page shows them."""

import math

import numpy as np

from cbir_node.analyses.closeups import CT_WINDOWS, Closeup, Layer
from cbir_node.cases import Case

_CT_WINDOWS = {"Wide": CT_WINDOWS["Wide"], **CT_WINDOWS}
_TOP_SUV = 5, 20
"""Within these, the scale ends at the study's SUVmax."""


def closeups(case: Case) -> dict[int, Closeup]:
    hottest = max(finding.measurements["suv_max"] for finding in case.findings)
    suv_windows = {"SUV": (0, float(np.clip(math.ceil(hottest), *_TOP_SUV)))}
    kept = case.working_set
    return {
        index: Closeup(
            finding.center_mm,
            float(np.ptp(kept[f"ct-{index}"].grid.bounds_mm, axis=0)[:2].max()),
            Layer("CT", kept[f"ct-{index}"], "HU", _CT_WINDOWS),
            Layer("PET", kept[f"suv-{index}"], "SUV", suv_windows),
            (kept[f"mask-{index}"], 1),
        )
        for index, finding in enumerate(case.findings)
        if f"ct-{index}" in kept
    }
