"""Sensitivity against false findings on the ten real chests: python -m benchmarks.nodules.detection

Each chest is read without its marks, by networks that saw neither it nor its patient's crops and patches.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from cbir_node.analyses.chest.masses import find_opacities
from cbir_node.analyses.nodule.detection import Lesion, find_nodules, merged
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.shapes import center_of
from testkit.chest_scans import chest_ct
from testkit.marked_chests import anatomy_without, detector_without, read_scans, tally

_CHANGES = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0)


def main() -> None:
    thresholds = [Detector().threshold + change for change in _CHANGES]
    tallies: dict[float, list[Counter[str]]] = {threshold: [] for threshold in thresholds}
    scans = read_scans()
    for scan in scans:
        ct = chest_ct(scan.patient)
        anatomy = anatomy_without(scan.patient, ct)
        nodules = find_nodules(ct, anatomy, replace(detector_without(scan.patient), threshold=thresholds[0]))
        opacities = find_opacities(ct, anatomy)
        for threshold in thresholds:
            lesions = merged([Lesion(mask) for mask, logit in nodules if logit > threshold], opacities)
            tallies[threshold].append(tally(scan, [center_of(lesion.mask) for lesion in lesions]))
        for mask, logit in nodules:
            kinds = [f"{one.kind}/{one.readers}" for one in scan.known if one.holds(center_of(mask))]
            print(scan.patient, np.round(center_of(mask)), f"logit {logit:.1f}", *kinds[:1])
    print("Scans:", ", ".join(scan.patient for scan in scans))
    print(
        "| threshold | masses | nodules of 2 or more readers | of one reader | at no lesion | false a scan |"
    )
    for threshold, each in tallies.items():
        total = sum(each, Counter())
        found = " | ".join(
            f"{total[f'{kind} found']} of {total[kind]}" for kind in ("masses", "agreed", "single")
        )
        print(
            f"| {threshold:g} | {found} | {total['at no lesion']} | {total['false'] / len(each):.1f} |",
            f"each: {[one['false'] for one in each]}, and {total['neither']} on other marks",
        )


if __name__ == "__main__":
    main()
