"""The table of volumes that a T1 gives: hippocampi, ventricles, lobes and the whole brain."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain.reference_structures import (
    LEFT,
    RIGHT,
    pure_levels,
    to_template,
    ventricle_zones,
)
from cbir_node.analyses.brain.regions import LOBES, SIDES, cortex_numbers, numbers_of
from cbir_node.analyses.brain.template import CEREBELLUM, VOXEL_MM, Template
from cbir_node.analyses.brain.tissue import Image, ramp
from cbir_node.analyses.brain.working_set import Scan
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import gaussian

HIPPOCAMPUS, VENTRICLE, WHOLE_BRAIN = "hippocampus", "lateral ventricle", "whole brain"
FILLING, ASYMMETRY = "hippocampal filling", "hippocampal asymmetry"

TABLE = (
    *((side, structure) for structure in (HIPPOCAMPUS, VENTRICLE, *LOBES) for side in SIDES),
    ("", WHOLE_BRAIN),
)
"""The rows of the report's table, as (side, structure)."""
MR_MEASURES = (*TABLE, *((side, FILLING) for side in SIDES), ("", ASYMMETRY))
"""What is compared with healthy people."""

_LOBE_BLUR_MM = 6


@dataclass(frozen=True, slots=True, eq=False)
class Volumes:
    shares: dict[tuple[str, str], Image]
    """For each row of `TABLE` that the atlas allows, the share of each voxel that belongs to it."""
    measures: NDArray[np.float32]
    """The logarithms of `MR_MEASURES`, with volumes in ml. NaN where the atlas lacks a structure."""
    head_ml: float
    """The volume inside the brain's outer surface, with the ventricles and sulci."""


def measure_volumes(t1: Scan, template: Template) -> Volumes:
    """Measure the volumes of the brain, its lobes, the ventricles and the hippocampi.

    Only the hippocampus tells gray from white matter, because that border moves with the T1's contrast.
    """
    image, labels, voxel_ml = t1.image.values, t1.atlas.values, t1.image.grid.voxel_ml
    levels = pure_levels(image, labels, template.regions)
    tissue = levels.tissue_share(image)
    # The ramps are steeper than the mixing itself, so that noise within a tissue costs no volume.
    solid = ramp(tissue, 0.25, 0.75) * (labels > 0)
    shares = {("", WHOLE_BRAIN): solid} | {row: solid * own for row, own in _lobes(labels, template).items()}

    from_template = np.linalg.inv(to_template(t1.atlas, template)).astype(np.float64)
    zones = resample(ventricle_zones(template).moved(from_template), t1.image.grid).values
    beneath_cortex = ~np.isin(labels, cortex_numbers(template.regions))
    for side, zone in (("left", LEFT), ("right", RIGHT)):
        shares[side, VENTRICLE] = (1 - solid) * ((zones == zone) & beneath_cortex & (labels > 0))

    figures = {}
    not_white = 1 - ramp(levels.white_share(image), 0.25, 0.75)
    for side in SIDES:
        if (own := np.isin(labels, numbers_of(template.regions, HIPPOCAMPUS, side=side))).any():
            gray = shares[side, HIPPOCAMPUS] = ramp(tissue, 0.4, 0.9) * not_white * own
            figures[side, FILLING] = float(gray.sum() / max(not_white[own].sum(), 1))
    figures |= {row: float(share.sum(dtype=np.float64)) * voxel_ml for row, share in shares.items()}
    logs = {name: np.log(max(figure, 0.01)) for name, figure in figures.items()}
    logs["", ASYMMETRY] = logs.get(("left", HIPPOCAMPUS), np.nan) - logs.get(("right", HIPPOCAMPUS), np.nan)
    measures = np.array([logs.get(name, np.nan) for name in MR_MEASURES], np.float32)
    return Volumes(shares, measures, np.count_nonzero(labels) * voxel_ml)


def _lobes(labels: NDArray[np.uint8], template: Template) -> dict[tuple[str, str], Mask]:
    """Mask each lobe's cortex, with the white matter that lies nearer to it than to anything else."""
    members = {
        (side, lobe): numbers
        for lobe, structures in LOBES.items()
        for side in SIDES
        if (numbers := numbers_of(template.regions, *structures, side=side))
    }
    owners = np.zeros(256, np.uint8)
    owners[1 : CEREBELLUM + 1] = len(members) + 1
    for owner, numbers in enumerate(members.values(), 1):
        owners[numbers] = owner
    named = owners[labels]
    nearest, best = named.copy(), np.where(named > 0, np.float32(np.inf), np.float32(-1))
    for owner in range(1, len(members) + 2):
        nearness = gaussian(named == owner, _LOBE_BLUR_MM / VOXEL_MM)
        nearest[nearness > best] = owner
        np.maximum(best, nearness, out=best)
    return {row: nearest == owner for owner, row in enumerate(members, 1)}
