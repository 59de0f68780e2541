"""The same chest, scanned or sent in other ways: python -m benchmarks.nodules.robustness

Each variant's findings are paired with those of the original, by the shipped networks. Given folders of DICOM
files, it takes the first as the original and the others as its variants.
"""

import sys
from pathlib import Path

import numpy as np

from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.shapes import overlap
from cbir_node.domain.finding import Finding
from cbir_node.domain.result import Result
from cbir_node.domain.study import StudyImages
from cbir_node.imaging.resampling import AIR_HU
from testkit.chest_scans import chest_ct
from testkit.nodule_trials import overlapping_slices, small_field_of_view, study_of
from testkit.study_folders import read_study


def read(study: StudyImages) -> Result:
    result = Nodule().analyze(study)
    assert isinstance(result, Result)
    return result


def compare(title: str, original: Result, study: StudyImages) -> None:
    result = read(study)
    ct = next(series for series in study.series if series.uid == result.used[0]).load()
    print(f"{title}. {result.searched}")
    unpaired = dict(enumerate(result.findings))
    for index, before in enumerate(original.findings):
        same = [i for i in unpaired if overlap(original.outlines[index].mask, result.outlines[i].mask)]
        after = unpaired.pop(same[0]) if same else None
        voxel = np.rint(ct.grid.to_index(before.center_mm)).astype(int)
        if after:
            ratio = after.measurements["volume_ml"] / before.measurements["volume_ml"]
            outcome = f"{ratio:.2f} times the volume" + f", as {after.name}" * (after.name != before.name)
        elif ((voxel < 0) | (voxel >= ct.values.shape)).any() or ct.values[tuple(voxel)] <= AIR_HU:
            outcome = "out of view"
        else:
            outcome = "LOST"
        print(f"  {_named(before)}: {outcome}")
    for new in unpaired.values():
        print(f"  {_named(new)}: NEW")


def _named(finding: Finding) -> str:
    return f"{finding.name}, {finding.measurements['volume_ml']:.2g} ml" + ", doubtful" * finding.doubtful


def main() -> None:
    if folders := [Path(name) for name in sys.argv[1:]]:
        original = read(read_study(folders[0]))
        for folder in folders[1:]:
            compare(folder.name, original, read_study(folder))
        return
    first, second = (study_of(chest_ct("Lung_Dx-A0001", kernel)) for kernel in (0, 1))
    compare("Lung_Dx, the other kernel", read(first), second)
    ct = chest_ct("LIDC-IDRI-0003")
    original = read(study_of(ct))
    noise = np.random.default_rng(0).standard_normal(ct.values.shape, np.float32)
    for title, variant in {
        "rounded to 16 HU": ct.with_values(np.rint(ct.values / 16) * 16),
        "a 220 mm field of view": small_field_of_view(ct),
        "overlapping slices": overlapping_slices(ct),
        "with 60 HU of noise": ct.with_values(ct.values + 60 * noise),
    }.items():
        compare(f"0003, {title}", original, study_of(variant))


if __name__ == "__main__":
    main()
