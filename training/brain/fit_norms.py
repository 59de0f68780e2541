"""python -m training.brain.fit_norms

Writes the brain analysis's shipped model from `brain-pet` and `brain-mr-ixi`, in about five minutes. It holds
summary figures alone: each region's mean, spread and trends, and its mean shift under simulated scanners.
"""

from collections.abc import Sequence

from cbir_node.analyses.brain.analysis import MODEL_FOLDER, Brain
from cbir_node.analyses.brain.description import describe
from cbir_node.analyses.brain.misfit import misfit_of
from cbir_node.analyses.brain.person import Person
from cbir_node.analyses.brain.pet import map_pet
from cbir_node.analyses.brain.reference_groups import SHIPPED, fitted_norms
from cbir_node.analyses.brain.t1 import map_t1
from cbir_node.analyses.brain.working_set import MappedBrain
from cbir_node.domain.case import Case
from cbir_node.retrieval.model import Model, combined
from testkit.brain_measures import search_figures, with_scanner_shifts
from testkit.data import real_data
from testkit.heads import ixi_heads, real_pets


def _part(modality: str, everyone: Sequence[Case], healthy: Sequence[Case]) -> Model:
    search = search_figures(modality, [with_scanner_shifts(case) for case in everyone])
    norms = fitted_norms(modality, SHIPPED, [case.descriptors for case in healthy], Brain().regions)
    return combined([search, Model(norms, {})])


def main() -> None:
    template, heads = Brain().reference, ixi_heads(real_data("brain-mr-ixi"))
    mrs = [
        describe(
            MappedBrain(t1=map_t1(head.t1, template)), template, {"mr": Person(head.age_years, head.sex)}
        )
        for head in heads
    ]
    pets, healthy = [], []
    for pet in real_pets(real_data("brain-pet")):
        if not misfit_of(brain := MappedBrain(pet=map_pet(pet.volume, template)), template):
            pets.append(describe(brain, template, {"pet": Person(pet.age_years, pet.sex)}))
            healthy += [] if pet.has_ad else [pets[-1]]
    model = combined([_part("pet", pets, healthy), _part("mr", mrs, mrs)])
    model.save(MODEL_FOLDER)
    print(f"Model {model.version}: norms from {len(healthy)} PETs and {len(mrs)} T1s.")


if __name__ == "__main__":
    main()
