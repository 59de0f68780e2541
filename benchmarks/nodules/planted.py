"""Held-out real nodules, planted in left-out chests: python -m benchmarks.nodules.planted [SEED]

It gives the share that is found, and how well the outlines agree with the readers' masks.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cbir_node.analyses.nodule.detection import detect
from cbir_node.analyses.nodule.measuring import measure
from cbir_node.analyses.nodule.shapes import center_of, overlap, padded, radius_of
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume
from testkit.chest_scans import chest_ct
from testkit.marked_chests import MASS, NODULE, Scan, anatomy_without, detector_without, fold_of, read_scans
from testkit.nodule_crops import Crop, read_crops
from testkit.nodule_planting import CropPlanter

_PER_CHEST = 20
_SMALLEST_MM = 5.0
_SIZES_MM = (5, 6, 8, 10, 20, 60)


@dataclass(frozen=True, slots=True)
class Trial:
    diameter_mm: float
    texture: str
    site: str
    agreement: tuple[float, float] | None
    """Dice, and the error of the long diameter in mm. None if it was missed."""


def mean_diameter_mm(mask: Volume) -> float:
    return sum(axial_diameters_mm(mask)) / 2


def agreement(truth: Volume, found: Volume) -> tuple[float, float]:
    """Compare on the voxels on which the readers drew."""
    truth = padded(truth, 12)
    ours = resample(found.with_values(found.values.astype(np.float32)), truth.grid).values >= 0.5
    dice = 2 * (ours & truth.values).sum() / (ours.sum() + truth.values.sum())
    return float(dice), axial_diameters_mm(found)[0] - axial_diameters_mm(truth)[0]


def trials(scan: Scan, crops: Sequence[Crop], rng: np.random.Generator) -> Iterator[Trial]:
    ct = chest_ct(scan.patient).canonical()
    lungs = anatomy_without(scan.patient, ct).lungs.sides
    planter = CropPlanter(ct.with_values(ct.values.copy()), lungs.with_values(lungs.values > 0), rng)
    planter.taken += [(known.center_mm, known.diameter_mm / 2) for known in scan.of(NODULE, MASS)]
    sites = [planter.site_for(crop) for crop in crops]
    planted = [planter.plant(crop, site) for crop, site in zip(crops, sites, strict=True)]
    lesions = detect(planter.ct, anatomy_without(scan.patient, planter.ct), detector_without(scan.patient))
    for crop, site, truth in zip(crops, sites, planted, strict=True):
        if truth:
            found = next(
                (one.mask for one in lesions if not one.widespread and overlap(one.mask, truth)), None
            )
            yield Trial(mean_diameter_mm(crop.mask), crop.texture, site, found and agreement(truth, found))


def print_found(title: str, some: Sequence[Trial]) -> None:
    found = sum(trial.agreement is not None for trial in some)
    print(f"| {title} | {found} of {len(some)} | {found / max(len(some), 1):.0%} |")


def print_agreement(title: str, pairs: Sequence[tuple[float, float]]) -> None:
    dice, errors_mm = np.transpose(pairs)
    print(
        f"{title} ({len(pairs)}): median Dice {np.median(dice):.2f}, median error of the long diameter "
        f"{np.median(np.abs(errors_mm)):.2f} mm, with a median bias of {np.median(errors_mm):+.2f} mm"
    )


def in_their_own_surroundings(crops: Sequence[Crop], rng: np.random.Generator) -> None:
    """Outline each crop from a point about a millimeter off its center, and from one size for all."""
    pairs, textures = [], []
    for crop in crops:
        start_mm = center_of(crop.mask) + rng.normal(0, 0.6, 3)
        found = detector_without(crop.patient).outline(crop.ct, start_mm, 5.0)
        pairs.append(agreement(crop.mask, found) if found else (0.0, -axial_diameters_mm(crop.mask)[0]))
        textures.append(bool(found) and measure(crop.ct, found).texture == crop.texture)
    print_agreement("In their own surroundings", pairs)
    print(f"The texture is the readers' for {sum(textures)} of {len(textures)}.")


def main(seed: int) -> None:
    rng = np.random.default_rng(seed)
    crops = [crop for crop in read_crops() if mean_diameter_mm(crop.mask) >= _SMALLEST_MM]
    unused = [crops[index] for index in rng.permutation(len(crops))]
    everything, used = [], []
    for scan in read_scans():
        own = [crop for crop in unused if fold_of(crop.patient) == fold_of(scan.patient)][:_PER_CHEST]
        unused, used = [crop for crop in unused if crop not in own], used + own
        everything += trials(scan, sorted(own, key=lambda crop: -radius_of(crop.mask)), rng)
    print_found("all", everything)
    for low_mm, high_mm in pairwise(_SIZES_MM):
        print_found(
            f"{low_mm} to {high_mm} mm", [one for one in everything if low_mm <= one.diameter_mm < high_mm]
        )
    for field in ("texture", "site"):
        for value in sorted({getattr(one, field) for one in everything}):
            print_found(value, [one for one in everything if getattr(one, field) == value])
    print_agreement("Planted and found", [one.agreement for one in everything if one.agreement])
    in_their_own_surroundings(used, rng)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
