"""python -m benchmarks.brain.patterns [--changed N] [--planted N]

The real PETs, written as DICOM and read as `cbir-node analyze` reads them, each with norms from the other
folds. Then the same scans blurred and tilted, and some of the normal ones with planted deficits.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.regions import LOBES
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.dicom.volumes import folders
from cbir_node.domain.corrections import Corrections
from cbir_node.domain.patient import Patient
from cbir_node.domain.result import Result
from cbir_node.services.intake.cataloging import new_study
from cbir_node.services.pipeline.examine import examine
from cbir_node.store.files.spool import Source
from testkit.brain_changes import blurred, turned, with_low_uptake
from testkit.brain_measures import deviating, judged_by, with_norms_of
from testkit.data import real_data
from testkit.heads import RealPet, analyzed, real_pets
from testkit.study_folders import write_study

_AD_PATTERN = "temporoparietal hypometabolism"
_PREFRONTAL = [name for name in LOBES["frontal lobe"] if name not in ("precentral", "paracentral")]
_PLANTED = {
    "frontotemporal hypometabolism": (_PREFRONTAL, None),
    "occipital hypometabolism": (LOBES["occipital lobe"], None),
    "marked asymmetry": (LOBES["temporal lobe"], "left"),
}
_PLANTED_LOSS = 0.2


def _from_dicom(pet: RealPet) -> Result:
    study = SyntheticStudy(
        Patient(pet.name, "", "Benchmark", f"{2024 - pet.age_years}0101", pet.sex), pet.name
    )
    with tempfile.TemporaryDirectory() as folder:
        write_study(Path(folder), study, {"PT": pet.volume})
        instances = folders.load(sorted(Path(folder).rglob("*.dcm"))).instances
        row = new_study(instances[0], Source.INDEXED, 0)
        analyses = {"brain": Brain()}
        return examine(row, instances, analyses, Corrections(), lambda _: Brain().shipped_model()).results[
            "brain"
        ]


def _share(name: str, calls: Sequence[bool]) -> None:
    print(f"{name}: {sum(calls)} of {len(calls)} ({np.mean(calls):.1%})", flush=True)


def _print_calls(pets: Sequence[RealPet], results: Sequence[Result]) -> None:
    for has_ad, name in ((True, "AD"), (False, "others")):
        own = [(pet, result) for pet, result in zip(pets, results, strict=True) if pet.has_ad == has_ad]
        for ages, words in ((range(120), ""), (range(70), " under 70"), (range(70, 120), " of 70 and more")):
            calls = [_AD_PATTERN in result.patterns for pet, result in own if pet.age_years in ages]
            _share(f"{name}{words}, temporoparietal", calls)
        medial = ("precuneus", "isthmus of the cingulate", "posterior cingulate")
        named = [any(name.endswith(medial) for name in deviating(result)) for _, result in own]
        _share(f"{name}, precuneus or posterior cingulate deviates", named)
        _share(
            f"{name}, nothing stands out",
            [not (one.patterns or deviating(one)) and bool(one.cases) for _, one in own],
        )
        _share(f"{name}, the anatomy does not fit", [not result.cases for _, result in own])
        print(f"{name}, all patterns:", dict(Counter(one for _, result in own for one in result.patterns)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.brain.patterns")
    parser.add_argument("--changed", type=int, metavar="N", help="blur and tilt a seeded part of the scans")
    parser.add_argument("--planted", type=int, default=20, metavar="N", help="scans for each deficit")
    arguments = parser.parse_args()
    pets = real_pets(real_data("brain-pet"))
    results = [_from_dicom(pet) for pet in pets]
    healthy = [
        (pet, result) for pet, result in zip(pets, results, strict=True) if result.cases and not pet.has_ad
    ]
    brains = {
        fold: with_norms_of("pet", [result for pet, result in healthy if pet.fold != fold])
        for fold in {pet.fold for pet in pets}
    }
    results = [judged_by(brains[pet.fold], result) for pet, result in zip(pets, results, strict=True)]
    _print_calls(pets, results)

    changes = {
        "4 mm more blur": lambda volume, _: blurred(volume, 4),
        "15 degrees of tilt": lambda volume, i: turned(volume, np.roll([15 if i % 2 else -15, 0, 0], i % 3)),
    }
    for name, change in changes.items():
        differences = []
        for index in np.random.default_rng(0).permutation(len(pets))[: arguments.changed]:
            pet = pets[index]
            again = analyzed("PT", change(pet.volume, index), pet.age_years, pet.sex, brains[pet.fold])
            differences.append((_AD_PATTERN in again.patterns) != (_AD_PATTERN in results[index].patterns))
        _share(f"{name}, calls that change", differences)

    chosen = [healthy[i][0] for i in np.random.default_rng(0).permutation(len(healthy))[: arguments.planted]]
    for pattern, (structures, side) in _PLANTED.items():
        planted = [
            analyzed(
                "PT",
                with_low_uptake(p.volume, structures, _PLANTED_LOSS, side),
                p.age_years,
                p.sex,
                brains[p.fold],
            )
            for p in chosen
        ]
        _share(f"planted {pattern}", [pattern in result.patterns for result in planted])
        print("  all patterns:", dict(Counter(one for result in planted for one in result.patterns)))


if __name__ == "__main__":
    main()
