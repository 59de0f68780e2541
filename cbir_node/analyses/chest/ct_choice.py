"""Which of several CT reconstructions an analysis reads, and why each other one is passed over."""

import math
import re
from collections.abc import Sequence

from cbir_node.analyses.chest.loading import LoadedCt
from cbir_node.analyses.chest.lungs import find_lungs
from cbir_node.analyses.chest.preference import best_first, why_passed_over
from cbir_node.domain.study import Series
from cbir_node.errors import NotEligible

_PROJECTION = re.compile(r"(?<![A-Z])(MIP|MINIP|MAXIP|VRT)(?![A-Z])")
_SHARP_KERNEL = re.compile(r"LUNG|BONE|EDGE|SHARP|^[BIH][A-Z]?[5-9]\d|^FC[358]\d|^Y[A-D]$|^[DEL]$")
_CONVENTIONAL_KEV = 70
"""At this energy a monoenergetic image has about the HU of a scan at 120 kV."""
_LENGTH_CLASS_MM = 40.0
"""Series that differ by less than this in length cover the same anatomy."""


def rank_cts(
    cts: Sequence[Series], *, largest_step_mm: float, ideal_step_mm: float, pet: Series | None = None
) -> tuple[list[Series], dict[str, str]]:
    """Return the usable series, best first, and a reason by UID for every series but the best.

    Try them in order, since only the pixels tell whether a series shows the lungs. With a PET, a CT in
    its frame of reference comes first, and length counts only where the two overlap.
    """
    reasons = {ct.uid: reason for ct in cts if (reason := _refusal(ct, largest_step_mm))}
    usable = [ct for ct in cts if ct.uid not in reasons]
    if not usable:  # another reconstruction is no remedy for a scan of the head
        reasons |= {ct.uid: "The CT shows no lungs." for ct in cts if _lacks_lungs(ct)}
    longest_mm = max((_length_mm(ct, pet) for ct in usable), default=0.0)

    def flaws(ct: Series) -> dict[str, float]:
        normal = ct.grid.index_to_patient_mm[:3, 0] / ct.grid.spacing_mm[0]
        return {
            "shares the PET's frame of reference": pet is not None and not _same_frame(ct, pet),
            "covers more of the patient": (longest_mm - _length_mm(ct, pet)) // _LENGTH_CLASS_MM,
            "is a conventional CT, or closer to one": _unlike_conventional(ct),
            "was not compressed lossily": ct.is_lossy,
            "is axial": abs(normal[2]) < 0.8,
            "is an original reconstruction": "DERIVED" in ct.image_type,
            "has a more suitable slice spacing": round(abs(ct.largest_step_mm - ideal_step_mm), 1),
            "has a smoother kernel": bool(_SHARP_KERNEL.search(ct.kernel.upper())),
        }

    ranked = best_first(usable, flaws)
    reasons |= {ct.uid: why_passed_over(ct, ranked[0], flaws) for ct in ranked[1:]}
    return ranked, reasons


def _refusal(ct: Series, largest_step_mm: float) -> str | None:
    if _is_projection(ct):
        return "The series is a projection, not a reconstruction of slices."
    if ct.largest_step_mm > largest_step_mm + 0.05:
        return (
            f"Slices are {ct.largest_step_mm:.3g} mm apart; the limit is {largest_step_mm:g} mm. "
            "Send a thinner reconstruction."
        )
    return None


def _lacks_lungs(ct: Series) -> bool:
    try:
        return not _is_projection(ct) and find_lungs(LoadedCt.of(ct).whole) is None
    except NotEligible:
        return False


def _is_projection(ct: Series) -> bool:
    return bool(_PROJECTION.search(" ".join([*ct.image_type, ct.description.upper()])))


def _unlike_conventional(ct: Series) -> float:
    if not ct.is_spectral:
        return 0
    return 1 + abs(ct.energy_kev - _CONVENTIONAL_KEV) if ct.energy_kev else math.inf


def _same_frame(ct: Series, pet: Series) -> bool:
    return bool(ct.frame_of_reference_uid) and ct.frame_of_reference_uid == pet.frame_of_reference_uid


def _length_mm(ct: Series, pet: Series | None) -> float:
    low_mm, high_mm = ct.grid.bounds_mm[:, 2]
    if pet is not None and _same_frame(ct, pet):
        low_mm, high_mm = max(low_mm, pet.grid.bounds_mm[0, 2]), min(high_mm, pet.grid.bounds_mm[1, 2])
    return float(high_mm - low_mm)
