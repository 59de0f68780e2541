"""Which CT is searched for nodules, and why each other one is not."""

from dataclasses import dataclass

from cbir_node.analyses.chest.anatomy import ChestAnatomy, find_anatomy
from cbir_node.analyses.chest.ct_choice import rank_cts
from cbir_node.analyses.chest.loading import LoadedCt
from cbir_node.analyses.chest.pet_ct_choice import PetCt, choose_pet_ct
from cbir_node.analyses.contract import Declined
from cbir_node.domain.study import Series, StudyImages
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume

_LARGEST_STEP_MM, _IDEAL_STEP_MM = 5.0, 1.25


@dataclass(frozen=True, slots=True, eq=False)
class Chest:
    series: Series
    ct: Volume
    anatomy: ChestAnatomy
    passed_over: dict[str, str]
    pet_ct: PetCt | None = None
    """Where a PET with sound SUVs lies on this CT."""


def choose(study: StudyImages) -> Chest | Declined:
    """Take a PET-CT's own CT, so that its findings can be merged. Else take the best CT that shows lungs."""
    cts = study.of("CT")
    ranked, reasons = rank_cts(cts, largest_step_mm=_LARGEST_STEP_MM, ideal_step_mm=_IDEAL_STEP_MM)
    pair = study.once(choose_pet_ct) if study.of("PT") else None
    if isinstance(pair, PetCt) and pair.ct in ranked:
        others = {ct.uid: pair.passed_over[ct.uid] for ct in cts if ct.uid in pair.passed_over}
        return Chest(pair.ct, pair.hu, pair.anatomy, others, pair)
    for series in ranked:
        try:
            ct = LoadedCt.of(series)
            if anatomy := find_anatomy(ct.whole):
                reasons.pop(series.uid, None)
                return Chest(series, ct.chest(anatomy.lungs), anatomy, reasons)
        except NotEligible as error:
            reasons[series.uid] = str(error)
            continue
        reasons[series.uid] = "The CT shows no lungs."
    return Declined(reasons)
