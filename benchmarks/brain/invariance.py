"""python -m benchmarks.brain.invariance [DIR]

Each IXI head again: stored in another orientation, turned by 15 degrees, and with a planted deficit. The PETs
are simulated from the heads.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.brain.studies import analyzed, ixi_heads, restacked, with_atrophy
from benchmarks.data import real_data
from cbir_node.analyses.brain.analysis import Brain
from cbir_node.cases import Case
from cbir_node.phantoms.brain import Deficit, simulated_pet, turned
from cbir_node.retrieval.gallery import Gallery


def volume_change(first: Case, second: Case) -> float:
    """The median over the regions."""
    before, after = (
        np.array([f.measurements["volume_ml"] for f in case.findings]) for case in (first, second)
    )
    return float(np.median(np.abs(after / before - 1)))


def gallery_of(cases: Sequence[Case]) -> Gallery:
    brain = Brain()
    return Gallery.of([brain.embed(brain.shipped_model(), c.descriptors) for c in cases], [None] * len(cases))


def best_match(query: Case, cases: Sequence[Case]) -> int:
    brain, model = Brain(), Brain().shipped_model()
    return int(brain.scores(model, brain.embed(model, query.descriptors), gallery_of(cases)).argmax())


def lowest_region(case: Case, others: Sequence[Case]) -> str:
    """The first region with a negative z-score that the report would name."""
    highlights = Brain().appraise(Brain().shipped_model(), case, gallery_of(others)).highlights
    return next((case.findings[i].name for i, z in highlights.items() if min(z.values()) < 0), "none")


def main() -> None:
    heads = ixi_heads(Path(sys.argv[1]) if sys.argv[1:] else real_data("brain-mr-ixi"))
    mrs = [analyzed("MR", head.t1).cases[0] for head in heads]
    pets = [analyzed("PT", simulated_pet(h.t1, h.brain, seed)).cases[0] for seed, h in enumerate(heads)]
    for index, head in enumerate(heads):
        degrees = np.roll([15 if index % 2 else -15, 0, 0], index % 3)
        print(head.name)
        for name, t1 in (("restacked", restacked(head.t1)), (f"turned {degrees}", turned(head.t1, degrees))):
            case = analyzed("MR", t1).cases[0]
            found = "itself" if best_match(case, mrs) == index else "ANOTHER HEAD"
            print(f"  {name}: volumes change by {volume_change(mrs[index], case):.1%}; finds {found} first")
        deficit = Deficit("left" if index % 2 else "right", "temporal", 0.3)
        planted = (
            ("MR", with_atrophy(head, deficit), mrs),
            ("PT", simulated_pet(head.t1, head.brain, index, deficit), pets),
        )
        for modality, volume, cases in planted:
            named = lowest_region(analyzed(modality, volume).cases[0], cases[:index] + cases[index + 1 :])
            print(f"  {deficit.side} temporal deficit in {modality}: reports {named}", flush=True)


if __name__ == "__main__":
    main()
