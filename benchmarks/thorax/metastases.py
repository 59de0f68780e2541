"""Reads the real PET-CT as it is, and with simulated metastases of three sizes at 17 places.

python -m benchmarks.thorax.metastases
"""

import math
from itertools import zip_longest

from benchmarks.thorax.in_process import share
from cbir_node.analyses.chest.pet_ct_choice import PetCt, choose_pet_ct
from cbir_node.analyses.chest.uptake import lay_pet
from cbir_node.analyses.thorax.detection import shipped_detector
from cbir_node.analyses.thorax.reading import read
from cbir_node.analyses.thorax.scene import compose
from cbir_node.domain.finding import Finding
from cbir_node.imaging.volume import Volume
from testkit.data import real_data
from testkit.metastases import PLACES_MM, with_metastases
from testkit.study_folders import read_study

_DIAMETERS_AND_SUVS = (12, 6), (18, 9), (30, 15)


def _findings(chosen: PetCt, pet: Volume) -> tuple[Finding, ...]:
    return read(compose(chosen.anatomy, lay_pet(chosen.anatomy, pet)), chosen.hu, shipped_detector()).findings


def main() -> None:
    chosen = choose_pet_ct(read_study(real_data("petct-thorax")))
    assert isinstance(chosen, PetCt)
    own = _findings(chosen, chosen.placed.pet)
    for finding in own:
        print(finding.name, {key: round(value, 1) for key, value in finding.measurements.items()})
    for diameter_mm, suv_max in _DIAMETERS_AND_SUVS:
        is_focus, others = [], 0
        for batch in zip_longest(*PLACES_MM.values()):
            centers_mm = [center for center in batch if center]
            found = _findings(chosen, with_metastases(chosen.placed.pet, centers_mm, diameter_mm, suv_max))
            others += sum(all(math.dist(one.center_mm, c) > 12 for c in centers_mm) for one in found) - len(
                own
            )
            for center_mm in centers_mm:
                near = [one for one in found if math.dist(one.center_mm, center_mm) <= 12]
                is_focus.append(any(one.kind == "focus" for one in near))
                print(f"  {center_mm}: {[one.name for one in near]}")
        print(f"{diameter_mm} mm, SUVmax {suv_max}: foci {share(is_focus)}, {others} further findings")


if __name__ == "__main__":
    main()
