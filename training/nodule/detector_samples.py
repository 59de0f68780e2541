"""What the detector learns from: real chests, as other scanners would show them, with real nodules planted.

A round is one chest with about a hundred nodules in it. A fold's chests get only that fold's nodules.
"""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.lungs import LEFT, RIGHT, STEP_MM, Lungs, find_lungs
from cbir_node.analyses.nodule.candidates import Blobs, contains, find_candidates, standard_copy
from cbir_node.analyses.nodule.patches import LESION
from cbir_node.analyses.nodule.shapes import center_of, padded, radius_of, reach_of
from cbir_node.demo.phantoms.nodule_shapes import TEXTURES, TYPES, Design, Planter
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.imaging import masks
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Volume
from testkit.marked_chests import MASS, NODULE, OTHER, Scan, fold_of, read_scans
from testkit.nodule_crops import Crop, read_crops, subsolid_patches
from testkit.nodule_planting import CropPlanter

FALSE = -1

_ROUNDS_PER_FOLD, _DRAWN_ROUNDS = 24, 3
_CROPS_PER_ROUND, _DRAWN_PER_ROUND = 130, 10
_DEEPEST_DENT_MM = 30.0


@dataclass(frozen=True, slots=True, eq=False)
class Outlined:
    ct: Volume
    mask: Volume
    """From 0 to 1."""
    center_mm: NDArray[np.float64]
    reach_mm: float

    @classmethod
    def of(cls, ct: Volume, mask: Volume) -> "Outlined":
        """Copy as much of the CT as the outliner may look at."""
        center_mm, reach_mm = center_of(mask), reach_of(mask)
        half_mm = 1.5 * LESION.half_width_mm(reach_mm)
        near = ct.cropped(ct.grid.box(center_mm - half_mm, center_mm + half_mm))
        tight = padded(mask.cropped(masks.bounding_box(mask.values)), 1)
        hu, share = near.values.astype(np.int16, order="C"), tight.values.astype(np.float32)
        return cls(near.with_values(hu), tight.with_values(share), center_mm, reach_mm)


@dataclass(frozen=True, slots=True, eq=False)
class Round:
    copy: Volume
    """The `standard_copy`, in whole HU."""
    blobs: Blobs
    lesions: NDArray[np.int64]
    """For each blob, the number of its lesion, or `FALSE`."""
    outlined: list[Outlined]


def fold_samples(fold: int, cache: Path) -> tuple[list[Round], list[Outlined]]:
    """Return a fold's rounds, and its crops in their own surroundings. They are kept in the cache folder."""
    path = cache / f"samples-{fold}.pickle"
    if not path.exists():
        rng = np.random.default_rng(fold)
        crops = [crop for crop in read_crops() if fold_of(crop.patient) == fold]
        donors = crops + [crop for crop in subsolid_patches() if fold_of(crop.patient) == fold]
        scans = [scan for scan in read_scans() if fold_of(scan.patient) == fold]
        count = _ROUNDS_PER_FOLD // len(scans)
        rounds = [one for scan in scans for one in real_rounds(scan, donors, count, rng)]
        rounds += [_drawn_round(number == 0, rng) for number in range(_DRAWN_ROUNDS)]
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps((rounds, [Outlined.of(crop.ct, crop.mask) for crop in crops]), 5))
    return pickle.loads(path.read_bytes())


def real_rounds(scan: Scan, crops: Sequence[Crop], count: int, rng: np.random.Generator) -> Iterator[Round]:
    study = scan.study()
    sources = [series.load().canonical() for series in study.of("CT")]
    lungs = _lungs(sources[0])
    region, aerated = _wide_region(lungs), lungs.sides.with_values(lungs.sides.values > 0)
    marked = [mark.mask for mark in study.load_marks() if mark.mask is not None]
    real = [[mask for mask in marked if known.holds(center_of(mask))] for known in scan.of(NODULE)]
    for number in range(count):
        source = sources[number % len(sources)]
        ct = source.cropped(source.grid.box(lungs.bounds_mm[0] - 25, lungs.bounds_mm[1] + 25))
        planter = CropPlanter(ct.with_values(np.maximum(ct.values, -1100, order="C")), aerated, rng)
        planter.taken += [(known.center_mm, known.diameter_mm / 2) for known in scan.of(NODULE, MASS)]
        nodules = _plant_crops(planter, crops, rng)
        painter = Planter(planter.ct, aerated, rng, noise_hu=15)
        painter.taken += [(center_mm, reach_mm + 6) for center_mm, reach_mm in planter.taken]
        nodules += _draw_nodules(painter, _DRAWN_PER_ROUND, rng)
        nodules += [readers[rng.integers(len(readers))] for readers in real if readers]
        yield _round(_on_another_scanner(planter.ct, rng), region, nodules, scan)


def _drawn_round(is_healthy: bool, rng: np.random.Generator) -> Round:
    """A drawn chest, as in the demo, whose smooth lungs and blunt vessels no real scan has."""
    seed, slice_mm = int(rng.integers(10**6, 10**9)), rng.uniform(1.5, 3.3)
    ct = nodule_study(seed, [], slice_mm=slice_mm, noise_hu=0).ct
    lungs = _lungs(ct)
    painter = Planter(ct, lungs.sides.with_values(lungs.sides.values > 0), rng)
    nodules = _draw_nodules(painter, 0 if is_healthy else 45, rng)
    ct.values[:] += rng.standard_normal(ct.values.shape, np.float32) * np.float32(rng.uniform(5, 30))
    return _round(ct, _wide_region(lungs), nodules, None)


def _lungs(ct: Volume) -> Lungs:
    if lungs := find_lungs(ct):
        return lungs
    raise SystemExit("A scan shows no lungs.")


def _wide_region(lungs: Lungs) -> Volume:
    """More than the node searches, so that the networks also learn to pass over the spine and the hila."""
    right, left = (
        masks.closed(lungs.sides.values == side, STEP_MM, _DEEPEST_DENT_MM) for side in (RIGHT, LEFT)
    )
    return lungs.sides.with_values(masks.dilated(right | left, STEP_MM, 1.5 * STEP_MM))


def _plant_crops(planter: CropPlanter, crops: Sequence[Crop], rng: np.random.Generator) -> list[Volume]:
    """The crops hold few large nodules and little ground glass, so some are enlarged and some faded."""
    weights = np.array([1.0 if crop.texture == "solid" else 0.7 for crop in crops])
    chosen = []
    for index in rng.choice(len(crops), _CROPS_PER_ROUND, p=weights / weights.sum()):
        crop, scale = crops[index], rng.lognormal(0, 0.12)
        radius_mm = radius_of(crop.mask)
        if radius_mm > 4 and rng.uniform() < (0.2 if crop.texture == "solid" else 0.4):
            scale = min(rng.uniform(1.3, 2.6), 21 / reach_of(crop.mask))
        if crop.texture == "solid" and radius_mm > 4 and rng.uniform() < 0.15:
            faded = gaussian(
                np.minimum(crop.share.values, 1), rng.uniform(0.3, 1) / crop.share.grid.spacing_mm
            )
            crop = replace(crop, share=crop.share.with_values(faded * np.float32(rng.uniform(0.15, 0.5))))
        chosen.append((scale * radius_mm, crop, scale))
    chosen.sort(key=lambda choice: -choice[0])
    planted = (planter.plant(crop, planter.site_for(crop), scale) for _, crop, scale in chosen)
    return [mask for mask in planted if mask]


def _draw_nodules(painter: Planter, count: int, rng: np.random.Generator) -> list[Volume]:
    planted = []
    for diameter_mm in np.sort(5 * 8 ** rng.beta(1.3, 2.0, count))[::-1]:
        design = Design(
            float(diameter_mm),
            str(rng.choice(TYPES, p=(0.4, 0.15, 0.3, 0.15))),
            str(rng.choice(TEXTURES, p=(0.6, 0.25, 0.15))) if diameter_mm > 9 else "solid",
            rng.uniform(0, 1.1),
            rng.uniform(200, 1000) if rng.uniform() < 0.1 and diameter_mm < 16 else rng.uniform(-20, 70),
        )
        planted.append(painter.plant(design, in_clear_lung=False))
    return [nodule.mask for nodule in planted if nodule]


def _on_another_scanner(ct: Volume, rng: np.random.Generator) -> Volume:
    """Thicker slices, a softer or sharper kernel, less dose, a shallower or deeper breath."""
    step_mm = ct.grid.spacing_mm[0]
    thinning = 2 if step_mm < 2.6 and rng.uniform() < 0.17 else 1
    if thinning > 1 or rng.uniform() < 0.25:
        side = np.float32(0.25 if thinning > 1 else 0.15)
        blurred = side * (ct.values[:-2] + ct.values[2:]) + (1 - 2 * side) * ct.values[1:-1]
        ct = ct.cropped((slice(1, -1, thinning), slice(None), slice(None))).with_values(blurred[::thinning])
    hu = ct.values
    hu += np.float32(rng.uniform(-1.5, 1)) * (gaussian(hu, (0, 1.1, 1.1)) - hu)
    grain = rng.uniform(0.3, 0.9)
    noise = gaussian(rng.standard_normal((23, *hu.shape[1:]), np.float32), (0, grain, grain))
    hu += (noise * np.float32(rng.uniform(0, 9) ** 2 / noise.std()))[np.arange(len(hu)) % len(noise)]
    hu -= np.float32(rng.uniform(-0.06, 0.14)) * np.minimum(hu, 0)
    return ct.with_values(hu)


def _round(ct: Volume, region: Volume, nodules: Sequence[Volume], scan: Scan | None) -> Round:
    """Label the candidates that the node would find. Those at a lesion's rim teach neither yes nor no."""
    copy = standard_copy(ct, region)
    blobs = find_candidates(copy, region)
    lesions, is_free = np.full(len(blobs), FALSE), np.ones(len(blobs), bool)

    def mark(number: int, center_mm: NDArray[np.float64], radius_mm: float, reach_mm: float) -> None:
        away_mm = np.linalg.norm(blobs.centers_mm - center_mm, axis=1)
        fits = (blobs.radii_mm > 0.4 * radius_mm) & (blobs.radii_mm < 1.6 * radius_mm + 1)
        lesions[fits & (away_mm < 0.7 * radius_mm + 1.2)] = number
        is_free[away_mm < reach_mm + 2 + 0.5 * blobs.radii_mm] = False

    for number, known in enumerate(scan.of(NODULE, MASS, OTHER) if scan else []):
        radius_mm = known.diameter_mm / 2
        if known.kind == NODULE:
            mark(len(nodules) + number, known.center_mm, 0.75 * radius_mm, radius_mm)
        else:
            mark(FALSE, known.center_mm, 0, 1.2 * radius_mm if known.kind == MASS else radius_mm - 2)
    for number, mask in enumerate(nodules):
        mark(number, center_of(mask), radius_of(mask), reach_of(mask))
        is_free &= ~contains(mask, blobs.centers_mm)
    kept = is_free | (lesions != FALSE)
    outlined = [Outlined.of(ct, mask) for mask in nodules]
    return Round(copy.with_values(copy.values.astype(np.int16)), blobs[kept], lesions[kept], outlined)
