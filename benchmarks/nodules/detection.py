"""Detection on marked CTs: python -m benchmarks.nodules.detection [CHEST_CT_DIR] [--shipped]

Each scan is searched by a detector that was fitted without it. With --shipped, nothing is fitted, which is a
fair test only on scans that the shipped detector never saw.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.data import real_data
from benchmarks.nodules.detector_samples import Samples
from benchmarks.nodules.fit_detector import fit_detector, make_samples
from benchmarks.nodules.scans import Scan, read_scans
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.detector import Detector, shipped_detector
from cbir_node.cases import Finding, Outcome

_THRESHOLD_CHANGES = (-1.0, 0.0, 1.0)


def tally(scan: Scan, findings: Sequence[Finding]) -> Counter[str]:
    """A second finding in one nodule is false."""
    centers_mm = np.reshape([finding.center_mm for finding in findings], (-1, 3))
    hits = np.array([nodule.holds(centers_mm) for nodule in scan.nodules])
    agreed = np.array([nodule.readers >= 3 for nodule in scan.nodules], bool)
    found, ignored = hits.any(axis=1), ~hits.any(axis=0) & scan.is_other_mark(centers_mm)
    return Counter(
        agreed=int(agreed.sum()),
        agreed_found=int((found & agreed).sum()),
        nodules=len(found),
        found=int(found.sum()),
        false=int(len(findings) - found.sum() - ignored.sum()),
    )


def findings_of(scan: Scan, detector: Detector, *, with_marks: bool) -> tuple[Finding, ...]:
    outcome = Nodule(detector).analyze(scan.study if with_marks else replace(scan.study, load_marks=tuple))
    return outcome.findings if isinstance(outcome, Outcome) else ()


def report(scans: Sequence[Scan], detectors: Sequence[Detector]) -> None:
    pairs = list(zip(scans, detectors, strict=True))
    print("| threshold | found, of 3 or more readers | found, of all | false findings in each scan |")
    for change in _THRESHOLD_CHANGES:
        threshold = detectors[0].threshold + change
        tallies = [
            tally(s, findings_of(s, replace(d, threshold=threshold), with_marks=False)) for s, d in pairs
        ]
        total = sum(tallies, Counter())
        print(
            f"| {threshold:g} | {total['agreed_found']} of {total['agreed']} "
            f"| {total['found']} of {total['nodules']} | {', '.join(str(t['false']) for t in tallies)} |"
        )
    for scan, detector in pairs:
        findings = findings_of(scan, detector, with_marks=True)
        marked = tally(scan, [finding for finding in findings if finding.attributes["source"] == "marked"])
        print(f"{scan.patient} with marks: {marked['found']} of {marked['nodules']}, {marked['false']} extra")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nodules.detection")
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--shipped", action="store_true")
    arguments = parser.parse_args()
    scans = read_scans(arguments.folder or real_data("chest-ct"))
    if arguments.shipped:
        report(scans, [shipped_detector()] * len(scans))
    else:
        samples = make_samples(scans)
        others = (Samples.joined(samples[:i] + samples[i + 1 :]) for i in range(len(scans)))
        report(scans, [Detector.of(fit_detector(some)) for some in others])


if __name__ == "__main__":
    main()
