"""python -m benchmarks.brain.volumes

The 13 healthy heads, each left out of the norms: as they are, and as from another scanner. Then the 12 IXI
heads with planted losses of the hippocampi, and with planted masses and cavities.
"""

from collections import Counter

import numpy as np

from cbir_node.analyses.brain.regions import SIDES
from cbir_node.domain.result import Result
from cbir_node.imaging.volume import Volume
from testkit.brain_changes import LESIONS, rescanned, with_hippocampal_loss, with_lesion
from testkit.brain_measures import deviating, with_norms_of
from testkit.data import real_data
from testkit.heads import analyzed, ixi_heads
from testkit.study_folders import read_study

_DIAMETERS_MM = 30, 30, 40, 55
_FIRST_SEED = 1000


def main() -> None:
    heads = ixi_heads(real_data("brain-mr-ixi"))
    t1s = [*(head.t1 for head in heads), read_study(real_data("brain-mr-dicom")).of("MR")[0].load()]
    people = [*((head.age_years, head.sex) for head in heads), (47, "F")]
    firsts = [analyzed("MR", head.t1, head.age_years, head.sex) for head in heads]
    brains = [with_norms_of("mr", firsts[:index] + firsts[index + 1 :]) for index in range(len(t1s))]

    def left_out(index: int, t1: Volume) -> Result:
        return analyzed("MR", t1, *people[index], brains[index])

    for name, change in (("healthy", lambda t1, _: t1), ("healthy, rescanned", rescanned)):
        results = [left_out(index, change(t1, index)) for index, t1 in enumerate(t1s)]
        flagged = [result.summary for result in results if deviating(result)]
        misfits = sum(not result.cases for result in results)
        print(f"{name}: {len(flagged)} of {len(results)} deviate {flagged}; {misfits} do not fit", flush=True)

    for name, way in (("both hippocampi", "peeled"), ("one hippocampus", "thinned")):
        exact = 0
        for index, head in enumerate(heads):
            sides = SIDES if way == "peeled" else (SIDES[index % 2],)
            found = deviating(left_out(index, with_hippocampal_loss(head, sides, way)))
            exact += [one for one in found if "hippocampus" in one] == [
                f"{side} hippocampus" for side in sides
            ]
        print(f"30% of {name} lost: just those are flagged in {exact} of {len(heads)}", flush=True)

    caught: Counter[str] = Counter()
    for number in range(len(_DIAMETERS_MM) * len(LESIONS)):
        kind, seed = LESIONS[number // len(_DIAMETERS_MM)], _FIRST_SEED + number
        diameter_mm = _DIAMETERS_MM[number % len(_DIAMETERS_MM)]
        index = int(np.random.default_rng(seed).integers(len(heads)))
        caught[kind] += not left_out(index, with_lesion(heads[index], kind, diameter_mm, seed)[0]).cases
    print(f"lesions caught, of {len(_DIAMETERS_MM)} of each kind: {dict(caught)}")


if __name__ == "__main__":
    main()
