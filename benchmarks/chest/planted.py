"""Plants disease in left-out real chests, and counts what is found: python -m benchmarks.chest.planted

The 100 held-out tumor shapes are painted at each CT's own resolution. Each chest also gets two effusions
and two pneumonias, at 3 mm.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.chest.anatomy import ChestAnatomy, Part, find_anatomy
from cbir_node.analyses.chest.lungs import LEFT, RIGHT, STEP_MM
from cbir_node.analyses.chest.masses import LEAST_CONFIDENCE, Opacity, find_opacities
from cbir_node.imaging import masks
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume
from testkit.chest_scans import PATIENTS, chest_ct, left_out_thrice
from testkit.painted_disease import canvas_around, plant
from testkit.tumor_shapes import held_out, lay_on, shapes

_THRESHOLDS = 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95
_SITES = {Part.MEDIASTINUM: "hilum or mediastinum", Part.WALL: "wall", Part.ABDOMEN: "diaphragm"}
_LEAST_COVER = 0.25


@dataclass(frozen=True, slots=True)
class Trial:
    name: str
    site: str
    long_mm: float
    confidence: float
    """Of the mass that covers a quarter of the planted one, or 0."""
    findings: int
    dice: float


@dataclass(frozen=True, slots=True, eq=False)
class Chest:
    patient: str
    ct: Volume
    anatomy: ChestAnatomy
    own: masks.Mask
    """Near what is found in this chest before anything is planted."""

    @classmethod
    def of(cls, patient: str) -> "Chest":
        ct = chest_ct(patient).canonical()
        anatomy = find_anatomy(ct, left_out_thrice(patient))
        own = np.zeros(anatomy.parts.values.shape, dtype=bool)
        for opacity in find_opacities(ct, anatomy):
            own |= resample(opacity.mask, anatomy.parts.grid).values
        return cls(patient, ct, anatomy, masks.dilated(own, STEP_MM, 12))

    def coarse(self, mask: Volume) -> masks.Mask:
        return resample(mask, self.anatomy.parts.grid).values

    def new_in(self, ct: Volume, least: float = LEAST_CONFIDENCE) -> list[Opacity]:
        found = find_opacities(ct, find_anatomy(ct, left_out_thrice(self.patient)), least)
        return [each for each in found if self.own[self.coarse(each.mask)].mean() < 0.5]


def mass_trial(chest: Chest, name: str) -> Trial | None:
    """Plant a patient's largest lesion. None if it would touch the chest's own, which would give it away."""
    disease = lay_on(shapes()[name], chest.anatomy)
    outline = disease.with_values(masks.largest_piece(disease.values))
    if np.any(outline.values & chest.own):
        return None
    ct, planted = plant(chest.ct, chest.anatomy, outline, np.random.default_rng(held_out().index(name)))
    truth = chest.coarse(planted)
    solid = [each for each in chest.new_in(ct, _THRESHOLDS[0]) if not each.widespread]
    found = [(each, mask) for each in solid if np.any((mask := chest.coarse(each.mask)) & truth)]
    found.sort(key=lambda pair: -np.sum(pair[1] & truth))
    best, mask = found[0] if found else (None, np.zeros_like(truth))
    shared = np.sum(mask & truth)
    return Trial(
        name,
        _site(chest.anatomy, truth),
        axial_diameters_mm(planted)[0],
        best.confidence if shared >= _LEAST_COVER * truth.sum() else 0.0,
        sum(each.confidence >= LEAST_CONFIDENCE for each, _ in found),
        2 * shared / (mask.sum() + truth.sum()),
    )


def _site(anatomy: ChestAnatomy, tumor: masks.Mask) -> str:
    border = anatomy.parts.values[masks.dilated(tumor, STEP_MM, 2 * STEP_MM) & ~tumor]
    shares = {part: np.mean(np.where(border == Part.BONE, Part.WALL, border) == part) for part in _SITES}
    most = max(shares, key=shares.get)
    return _SITES[most] if shares[most] > 0.05 else "free in the lung"


def other_trials(chest: Chest) -> Counter[str]:
    counts = Counter()
    anatomy = chest.anatomy
    for side in (RIGHT, LEFT):
        rng = np.random.default_rng([PATIENTS.index(chest.patient), side])
        for kind in ("effusion", "pneumonia"):
            ct = anatomy.lungs.ct.with_values(anatomy.lungs.ct.values.copy())
            canvas, lung = canvas_around(ct, anatomy, ct.with_values(anatomy.sides.values == side), rng)
            if kind == "effusion":
                canvas.effusion(lung.values, rng.uniform(0.05, 0.4))
            else:
                field = canvas.noise(35)
                canvas.pneumonia(
                    lung.values & (field > np.quantile(field[lung.values], rng.uniform(0.2, 0.7)))
                )
            found = chest.new_in(ct)
            widespread = sum(each.widespread for each in found)
            counts[f"{kind}: {widespread} widespread, {len(found) - widespread} masses"] += 1
    return counts


def summarize(label: str, trials: list[Trial]) -> None:
    found = [trial for trial in trials if trial.confidence >= LEAST_CONFIDENCE]
    dice = np.median([trial.dice for trial in found]) if found else 0
    once = sum(trial.findings == 1 for trial in found)
    print(f"{label}: {len(found)} of {len(trials)} found, {once} once, median Dice {dice:.2f}")


def main() -> None:
    pending, trials, others = list(held_out()), [], Counter()
    # The chests with a mass of their own come first, so that the others can take the shapes that they refuse.
    for index, patient in enumerate(sorted(PATIENTS, key=lambda name: "-00" in name)):
        chest, wanted = Chest.of(patient), len(held_out()) * (index + 1) // len(PATIENTS)
        for name in list(pending):
            if len(trials) < wanted and (trial := mass_trial(chest, name)):
                print(patient, trial, flush=True)
                trials.append(trial)
                pending.remove(name)
        others += other_trials(chest)
    summarize("all", trials)
    for low_mm, high_mm in ((0, 40), (40, 60), (60, 100), (100, 999)):
        summarize(f"{low_mm} to {high_mm} mm", [each for each in trials if low_mm <= each.long_mm < high_mm])
    for site in sorted({trial.site for trial in trials}):
        summarize(site, [trial for trial in trials if trial.site == site])
    for least in _THRESHOLDS:
        print(f"confidence of {least} or more: {sum(trial.confidence >= least for trial in trials)} found")
    for outcome, count in sorted(others.items()):
        print(f"{outcome}: {count}")


if __name__ == "__main__":
    main()
