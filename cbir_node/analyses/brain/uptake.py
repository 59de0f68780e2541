"""FDG uptake by region, against the parts of the brain that Alzheimer's disease spares."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain.reference_structures import to_template
from cbir_node.analyses.brain.regions import LOBES, SIDES, Region, numbers_of
from cbir_node.analyses.brain.template import CEREBELLUM, Template
from cbir_node.analyses.brain.working_set import Scan
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.volume import Volume, transform_points

ADDED_REGIONS = ("cerebellum", "pons")

TEMPOROPARIETAL, FRONTOTEMPORAL, OCCIPITAL = "temporoparietal", "frontotemporal", "occipital"
AREAS = {
    TEMPOROPARIETAL: (
        ("precuneus", "isthmus of the cingulate"),
        ("inferior parietal",),
        ("middle temporal", "inferior temporal"),
    ),
    FRONTOTEMPORAL: (
        ("superior frontal", "rostral middle frontal", "caudal middle frontal", "frontal pole"),
        ("pars opercularis", "pars triangularis", "pars orbitalis", "lateral orbitofrontal"),
        ("medial orbitofrontal", "rostral anterior cingulate", "caudal anterior cingulate", "temporal pole"),
    ),
    OCCIPITAL: (("lateral occipital",), ("cuneus", "pericalcarine", "lingual")),
}
"""The area of each pattern, in parts that count equally."""

_SPARED = (("brainstem",), ("putamen",), ("precentral", "postcentral", "paracentral"), ("pericalcarine",))
"""With the cerebellum, these are the reference. They count equally too."""
_PONS_MM = -6, 12
"""Its lower and upper end, from the center of the template's brainstem."""


@dataclass(frozen=True, slots=True, eq=False)
class Uptake:
    measures: NDArray[np.float32]
    """In the order of `pet_measures`, as logarithms of ratios. NaN where the atlas lacks a structure."""
    reference: float
    """The value in the scan that counts as 1."""


def pet_measures(regions: tuple[Region, ...]) -> tuple[tuple[str, str], ...]:
    """List what is compared with healthy people, as (side, name).

    These are the regions, the areas, and left over right by lobe.
    """
    return (
        *((region.side, region.structure) for region in regions),
        *(("", name) for name in ADDED_REGIONS),
        *((side, area) for area in AREAS for side in SIDES),
        *(("", lobe) for lobe in LOBES),
    )


def measure_uptake(pet: Scan, template: Template) -> Uptake:
    regions, inside = template.regions, pet.atlas.values > 0
    values, labels = pet.image.values[inside], pet.atlas.values[inside]
    sums, counts = np.bincount(labels, values, 256), np.bincount(labels, minlength=256)

    def level(numbers: list[int]) -> float:
        count = counts[numbers].sum()
        return float(np.log(max(sums[numbers].sum() / count, 1e-3))) if count else np.nan

    def parts(groups: tuple[tuple[str, ...], ...], side: str | None = None) -> list[float]:
        return [level(numbers_of(regions, *structures, side=side)) for structures in groups]

    whole = level(list(range(1, len(regions) + 1)))
    spared = [one for one in (level([CEREBELLUM]), *parts(_SPARED)) if np.isfinite(one)]
    reference = float(np.mean(spared or [whole]))
    pons = pet.image.values[added_regions(pet.atlas, template)["pons"]]
    own = [*(level([number]) for number in range(1, len(regions) + 1)), level([CEREBELLUM])]
    own.append(np.log(max(pons.mean(), 1e-3)) if len(pons) else np.nan)
    # A pattern is an area that is low against the spared parts and against the rest of the brain alike.
    areas = [
        np.mean(parts(groups, side)) - (reference + whole) / 2 for groups in AREAS.values() for side in SIDES
    ]
    sides = [parts((lobe,), SIDES[0])[0] - parts((lobe,), SIDES[1])[0] for lobe in LOBES.values()]
    return Uptake(
        np.array([*np.subtract(own, reference), *areas, *sides], np.float32), float(np.exp(reference))
    )


def added_regions(atlas: Volume, template: Template) -> dict[str, Mask]:
    """Find the voxels of each of `ADDED_REGIONS`. The pons is the middle of the brainstem."""
    pons = np.zeros(atlas.values.shape, bool)
    for number in numbers_of(template.regions, "brainstem"):
        voxels = np.argwhere(atlas.values == number)
        points_mm = transform_points(to_template(atlas, template), atlas.grid.to_patient(voxels))
        heights_mm = points_mm[:, 2] - template.centers_mm[number - 1, 2]
        pons[tuple(voxels[(heights_mm > _PONS_MM[0]) & (heights_mm < _PONS_MM[1])].T)] = True
    return {"cerebellum": atlas.values == CEREBELLUM, "pons": pons}
