"""A mapped brain as a case: its regions with their figures, and its descriptors. No norms go into it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain.blocks import measure_blocks
from cbir_node.analyses.brain.deviations import Key
from cbir_node.analyses.brain.features import anatomy, pet_features
from cbir_node.analyses.brain.person import Person
from cbir_node.analyses.brain.placement import rigid_fit
from cbir_node.analyses.brain.regions import SIDES, name_of
from cbir_node.analyses.brain.template import Template, region_centers
from cbir_node.analyses.brain.uptake import added_regions, measure_uptake, pet_measures
from cbir_node.analyses.brain.volumes import FILLING, HIPPOCAMPUS, MR_MEASURES, measure_volumes
from cbir_node.analyses.brain.working_set import MappedBrain, Scan
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.kinds import REGION
from cbir_node.imaging.cores import both
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, transform_points

Figures = dict[Key, dict[str, float]]
Centers = dict[Key, NDArray[np.float64]]


def describe(brain: MappedBrain, template: Template, people: Mapping[str, Person]) -> Case:
    """Measure a mapped brain's regions, and make its case.

    Everything is measured on the working set as it is stored, so that it can be measured again.

    `people` has an entry for each of the brain's modalities.
    """
    working_set = brain.working_set()
    brain = MappedBrain.of(working_set)
    centers_mm = _region_centers(brain, template)
    figures: Figures = {key: {} for key in centers_mm}
    descriptors: dict[str, NDArray[np.float32]] = {}
    if brain.t1:
        descriptors |= _add_volumes(brain.t1, template, people["mr"], figures, centers_mm)
    if brain.pet:
        descriptors |= _add_uptake(brain, template, people["pet"], figures, centers_mm)
    findings = []
    for (side, structure), measured in figures.items():
        x, y, z = centers_mm[side, structure].tolist()
        findings.append(
            Finding(REGION, name_of(side, structure), (x, y, z), measured, {"side": side} if side else {})
        )
    return Case(template.group, tuple(findings), descriptors, working_set=working_set)


def _region_centers(brain: MappedBrain, template: Template) -> Centers:
    centers_mm = region_centers(brain.atlas, len(template.regions))
    # A site's atlas may have a region that is too small to keep a voxel.
    guesses_mm = transform_points(rigid_fit(template.centers_mm, centers_mm), template.centers_mm)
    centers_mm = np.where(np.isnan(centers_mm), guesses_mm, centers_mm)
    return {
        (one.side, one.structure): center for one, center in zip(template.regions, centers_mm, strict=True)
    }


def _add_volumes(
    t1: Scan, template: Template, person: Person, figures: Figures, centers_mm: Centers
) -> Blocks:
    shape, volumes = both(
        lambda: anatomy(t1.image, t1.atlas, template.regions), lambda: measure_volumes(t1, template)
    )
    for index, region in enumerate(template.regions):
        figures[region.side, region.structure] |= {
            "volume_ml": float(shape.volume_ml[index]),
            "gray_matter_ml": float(shape.gray_matter_ml[index]),
            "solidity": float(shape.features[index, 1]),
            "convexity": float(shape.features[index, 2]),
        }
    measured = dict(zip(MR_MEASURES, np.exp(volumes.measures).tolist(), strict=True))
    for row, share in volumes.shares.items():
        own = figures.setdefault(row, {})
        own["volume_ml"] = measured[row]
        if "gray_matter_ml" in own:
            own["gray_matter_ml"] = min(own["gray_matter_ml"], measured[row])
        centers_mm.setdefault(row, _center_mm(share, t1.image.grid))
    for side in (side for side in SIDES if (side, HIPPOCAMPUS) in volumes.shares):
        figures[side, HIPPOCAMPUS]["filling_percent"] = 100 * measured[side, FILLING]
    person = replace(person, head_ml=volumes.head_ml)
    return {"mr": shape.features, **measure_blocks("mr", volumes.measures, person)}


def _add_uptake(
    brain: MappedBrain, template: Template, person: Person, figures: Figures, centers_mm: Centers
) -> Blocks:
    """Add the PET's figures to `figures` and `centers_mm`, and return its descriptors.

    Searches and norms meet PETs without a T1, so they always use the PET's own regions. Under the T1's
    regions, uptake differs from that by as much as people differ.
    """
    pet, count = brain.pet, len(template.regions)
    assert pet
    features = in_t1 = pet_features(pet.image, pet.atlas, count)
    if brain.t1:
        in_t1 = pet_features(resample(pet.image, brain.atlas.grid), brain.atlas, count)
    for name, mask in added_regions(pet.atlas, template).items():
        if mask.any():
            figures.setdefault(("", name), {})
            centers_mm.setdefault(("", name), _center_mm(mask, pet.atlas.grid))
    measures = measure_uptake(pet, template).measures
    for key, ratio in zip(pet_measures(template.regions), np.exp(measures).tolist(), strict=True):
        if key in figures and np.isfinite(ratio):
            figures[key]["uptake_ratio"] = ratio
    for region, index in zip(template.regions, in_t1[:, 0].tolist(), strict=True):
        figures[region.side, region.structure]["mean_index"] = index
    return {"pet": features, **measure_blocks("pet", measures, person)}


def _center_mm(share: NDArray[np.float32] | NDArray[np.bool_], grid: Grid) -> NDArray[np.float64]:
    """Find the center of mass, or that of the grid where there is no mass."""
    profiles = (share.sum(axis=others, dtype=np.float64) + 1e-9 for others in ((1, 2), (0, 2), (0, 1)))
    return grid.to_patient([np.average(np.arange(len(one)), weights=one) for one in profiles])
