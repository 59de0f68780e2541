"""The ten real chest CTs with known lesions, and how findings are scored against them."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.anatomy import ChestAnatomy, find_anatomy
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.domain.study import StudyImages
from cbir_node.imaging.volume import Volume
from testkit import chest_scans
from testkit.data import real_data
from testkit.study_folders import read_study

Points = NDArray[np.float64]

NODULE, MASS, NO_LESION, OTHER = "nodule", "mass", "no lesion", "other"

_UNSIZED_MM = 10.0


@dataclass(frozen=True, slots=True, eq=False)
class Known:
    kind: str
    """`OTHER` is a nodule under 3 mm, a scar or the like, which counts as neither hit nor false finding."""
    center_mm: Points
    diameter_mm: float
    readers: int

    def holds(self, points_mm: Points) -> NDArray[np.bool_]:
        """Tell whether each point is a hit: within the lesion's radius of its center."""
        return np.linalg.norm(points_mm - self.center_mm, axis=-1) <= self.diameter_mm / 2


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    patient: str
    folder: Path
    known: tuple[Known, ...]

    def study(self) -> StudyImages:
        return read_study(self.folder)

    def of(self, *kinds: str) -> list[Known]:
        return [known for known in self.known if known.kind in kinds]


def fold_of(patient: str) -> int:
    """Return the fold that holds all of a patient: the scan, the crops and the patches."""
    if patient in chest_scans.PATIENTS:
        return chest_scans.fold_of(patient)
    return int(patient[-4:]) % len(chest_scans.FOLDS)


def read_scans() -> list[Scan]:
    usual, hard = real_data("chest-ct"), real_data("chest-ct-hard")
    rows = [row | {"kind": NODULE} for row in read_rows(usual / "nodules.csv")]
    rows += [row | {"kind": OTHER} for row in read_rows(usual / "other_marks.csv")]
    rows += read_rows(hard / "lesions.csv")
    folders = [folder for parent in (usual, hard) for folder in sorted(parent.iterdir()) if folder.is_dir()]
    return [
        Scan(folder.name, folder, tuple(_known(row) for row in rows if row["patient_id"] == folder.name))
        for folder in folders
    ]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _known(row: dict[str, str]) -> Known:
    center_mm = np.array([float(row[f"{axis}_mm"]) for axis in "xyz"])
    diameter_mm = float(row.get("diameter_mm") or _UNSIZED_MM)
    return Known(row["kind"], center_mm, diameter_mm, int(row.get("n_readers") or 0))


def tally(scan: Scan, centers_mm: Sequence[Sequence[float]]) -> Counter[str]:
    """Count hits and false findings, given each finding's center. A second finding in one lesion is false."""
    points_mm = np.reshape(centers_mm, (-1, 3))
    counts: Counter[str] = Counter()
    in_lesion, in_other = np.zeros((2, len(points_mm)), bool)
    for known in scan.known:
        hits = known.holds(points_mm)
        if known.kind == OTHER:
            in_other |= hits
        elif known.kind == NO_LESION:
            counts["at no lesion"] += int(hits.sum())
        else:
            group = "masses" if known.kind == MASS else "agreed" if known.readers >= 2 else "single"
            counts.update({group: 1, f"{group} found": int(hits.any()), "false": max(int(hits.sum()) - 1, 0)})
            in_lesion |= hits
    counts["false"] += int((~in_lesion & ~in_other).sum())
    counts["neither"] += int((~in_lesion & in_other).sum())
    return counts


def anatomy_without(patient: str, ct: Volume) -> ChestAnatomy:
    """Find the anatomy with the networks that never saw this patient."""
    anatomy = find_anatomy(ct, chest_scans.left_out(patient))
    assert anatomy is not None
    return anatomy


def detector_without(patient: str) -> Detector:
    return Detector((fold_of(patient),))
