"""Which PET and which CT are analyzed, and why each other series is not."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cbir_node.analyses.chest.anatomy import ChestAnatomy, find_anatomy
from cbir_node.analyses.chest.body import coarse_body
from cbir_node.analyses.chest.coregistration import Coregistered, coregister
from cbir_node.analyses.chest.ct_choice import rank_cts
from cbir_node.analyses.chest.loading import LoadedCt
from cbir_node.analyses.chest.preference import best_first, why_passed_over
from cbir_node.analyses.chest.uptake import LEAST_LUNG_MM, Uptake, lay_pet
from cbir_node.analyses.contract import Declined
from cbir_node.analyses.pet_extent import shows_trunk
from cbir_node.domain.study import FDG, Series, StudyImages
from cbir_node.errors import NotEligible
from cbir_node.imaging.cores import both
from cbir_node.imaging.volume import Volume

_LARGEST_CT_STEP_MM, _IDEAL_CT_STEP_MM = 8.0, 2.5
_LENGTH_CLASS_MM = 50.0
_HARMONIZED = re.compile(r"EARL(?!Y)|EANM|HARMONI[SZ]|EQ[ ._-]?PET|QIBA")
_SHARPENED = re.compile(
    r"PSF|TRUE ?X|Q[ ._-]?CLEAR|SHARP|BSREM|HYPER|(?<![A-Z])(BPL|U?HD|QC(FX|HD)|VP(FX|HD)S)(?![A-Z])"
)


@dataclass(frozen=True, slots=True, eq=False)
class PetCt:
    pet: Series
    ct: Series
    loaded: LoadedCt
    hu: Volume
    """At least the chest, at the CT's own resolution."""
    body: Volume
    """The `coarse_body`."""
    anatomy: ChestAnatomy
    placed: Coregistered
    uptake: Uptake
    passed_over: dict[str, str] = field(default_factory=dict)


def choose_pet_ct(study: StudyImages) -> PetCt | Declined:
    """Choose the best pair in which the pixels show the lungs. Without a PET, no CT is even loaded."""
    pets, reasons = rank_pets(study.of("PT"))
    chests = _Chests(reasons)
    for pet in pets:
        cts, others = _rank(study.of("CT"), pet)
        misfits: dict[str, str] = {}
        reasons.update({uid: why for uid, why in others.items() if uid not in {ct.uid for ct in cts}})
        for position, ct in enumerate(cts):
            try:
                pair = chests.pair(pet, ct)
            except NotEligible as error:
                reasons.setdefault(pet.uid, str(error))
                misfits[ct.uid] = "The PET could not be analyzed with this CT."
                continue
            if pair is None:
                continue
            others = misfits | _rank(cts[position:], pet)[1]
            others |= {
                other.uid: why_passed_over(other, pet, partial(_flaws, pets))
                for other in pets
                if other is not pet
            }
            unused = {uid: why for uid, why in (others | reasons).items() if uid not in (pet.uid, ct.uid)}
            return replace(pair, passed_over=unused)
        lack = _why_no_ct(study, cts, reasons)
        reasons.setdefault(pet.uid, f"A PET of the thorax is analyzed with its CT, and {lack}")
    for ct in study.of("CT"):
        reasons.setdefault(ct.uid, "The study has no usable FDG PET of the thorax to go with this CT.")
    of_trunk = next(filter(shows_trunk, [*pets, *study.of("PT")]), None)
    return Declined(reasons, reasons[of_trunk.uid] if of_trunk else None)


def _why_no_ct(study: StudyImages, usable: list[Series], reasons: dict[str, str]) -> str:
    if cts := usable or study.of("CT"):
        return f"the study has no usable CT of the lungs. {reasons.get(cts[0].uid, '')}".strip()
    return f"the study has no usable CT. {study.unsound.get('CT', 'Send the CT that was acquired with it.')}"


def rank_pets(pets: list[Series]) -> tuple[list[Series], dict[str, str]]:
    """Return the usable series, best first, and by UID why each other one is not usable."""
    reasons = {pet.uid: reason for pet in pets if (reason := _refusal(pet))}
    usable = [pet for pet in pets if pet.uid not in reasons]
    return best_first(usable, partial(_flaws, usable)), reasons


def _rank(cts: list[Series], pet: Series) -> tuple[list[Series], dict[str, str]]:
    return rank_cts(cts, largest_step_mm=_LARGEST_CT_STEP_MM, ideal_step_mm=_IDEAL_CT_STEP_MM, pet=pet)


class _Chests:
    """Loads CTs, keeps only the last in memory, and notes why one shows no chest."""

    def __init__(self, reasons: dict[str, str]) -> None:
        self._reasons = reasons
        self._last: dict[str, tuple[LoadedCt, Volume, Volume, ChestAnatomy]] = {}

    def pair(self, pet: Series, ct: Series) -> PetCt | None:
        """Lay a PET on a CT. Return None if the CT is of no use, and raise `NotEligible` if the PET is."""
        if ct.uid in self._reasons:
            return None
        if ct.uid in self._last:
            loaded, hu, body, anatomy = self._last[ct.uid]
            placed = _place(pet, ct, body)
        else:
            self._last.clear()
            try:
                loaded = LoadedCt.of(ct)
                anatomy, (body, placed) = both(
                    partial(_anatomy, loaded.whole), partial(_place_on_body, pet, ct, loaded.whole)
                )
                hu = loaded.chest(anatomy.lungs)
            except NotEligible as error:
                self._reasons[ct.uid] = str(error)
                return None
            self._last[ct.uid] = loaded, hu, body, anatomy
        if isinstance(placed, NotEligible):
            raise placed
        return PetCt(pet, ct, loaded, hu, body, anatomy, placed, lay_pet(anatomy, placed.pet))


def _place_on_body(pet: Series, ct: Series, hu: Volume) -> tuple[Volume, Coregistered | NotEligible]:
    body = coarse_body(hu)
    return body, _place(pet, ct, body)


def _place(pet: Series, ct: Series, body: Volume) -> Coregistered | NotEligible:
    """Return the PET's refusal instead of raising it, since it counts only if the CT shows a chest."""
    try:
        return coregister(pet, ct, body)
    except NotEligible as error:
        return error


def _anatomy(hu: Volume) -> ChestAnatomy:
    anatomy = find_anatomy(hu)
    if anatomy is None:
        raise NotEligible("The CT shows no lungs.")
    height_mm = np.ptp(anatomy.lungs.bounds_mm[:, 2])
    if height_mm < LEAST_LUNG_MM:
        raise NotEligible(
            f"The CT shows {height_mm:.0f} mm of the lungs' height; {LEAST_LUNG_MM:g} mm are needed."
        )
    return anatomy


def _refusal(pet: Series) -> str | None:
    if pet.pet is None:
        return "The series has no radiopharmaceutical information."
    if pet.pet.tracer not in (FDG, None):
        return f"The tracer is {pet.pet.tracer}. The thorax analysis reads only FDG."
    return pet.pet.suv_refusal


def _flaws(usable: list[Series], pet: Series) -> dict[str, float]:
    """List a PET's flaws in order of importance, each under the merit that it lacks.

    A longer scan comes first, since a short one is a head or a late view.

    A harmonized reconstruction comes next, because its SUVs compare with those of other scanners.
    """
    longest_mm = max(np.ptp(other.grid.bounds_mm[:, 2]) for other in usable)
    words = f"{pet.description} {pet.pet.reconstruction if pet.pet else ''}".upper()
    return {
        "names FDG as its tracer": pet.pet is None or pet.pet.tracer is None,
        "covers more of the patient": (longest_mm - np.ptp(pet.grid.bounds_mm[:, 2])) // _LENGTH_CLASS_MM,
        "is harmonized between scanners": not _HARMONIZED.search(words),
        "is an original reconstruction": "DERIVED" in pet.image_type,
        "has no resolution modeling, which raises SUVmax": bool(_SHARPENED.search(words)),
        "has finer voxels": round(pet.grid.voxel_ml, 3),
    }
