"""A stored brain as the lookup page shows it: upright, so that equal slices of two brains compare."""

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain.template import CEREBELLUM, Template
from cbir_node.analyses.brain.views import upright_turn
from cbir_node.analyses.brain.working_set import STEPS_PER_UNIT
from cbir_node.analyses.closeups import Closeup, Layer
from cbir_node.domain.case import Case
from cbir_node.imaging.masks import voxels
from cbir_node.imaging.volume import Volume, transform_points

_WIDTH_MM = 200
_EVERY_SECOND = slice(None, None, 2)
_LAYERS = {
    "t1": ("of white matter", {"Brain": (0.15, 1.2), "Gray and white": (0.45, 1.1)}),
    "pet": ("of the mean", {"Uptake": (0.0, 1.6)}),
}
"""The unit and the windows of each scan."""


def closeups(case: Case, template: Template) -> dict[int, Closeup]:
    """Make a close-up of each finding of a stored brain.

    A region of the atlas has an outline. A lobe, a ventricle and the pons have none.
    """
    if case.group != template.group:  # of an earlier atlas
        return {}
    kept = case.working_set
    atlas = kept["t1_atlas" if "t1" in kept else "pet_atlas"]
    coarse = atlas.cropped((_EVERY_SECOND,) * 3)  # enough to turn and center the pictures by
    turn = upright_turn(coarse, template)
    atlas, (points_mm, starts) = atlas.moved(turn), _points_by_label(coarse.moved(turn))
    t1, pet = (
        Layer(name.upper(), kept[name].moved(turn), *look, 1 / STEPS_PER_UNIT[name]) if name in kept else None
        for name, look in _LAYERS.items()
    )
    middle_mm = tuple((axis.min() + axis.max()) / 2 for axis in points_mm.T)
    labels = {"cerebellum": CEREBELLUM} | {one.name: number for number, one in enumerate(template.regions, 1)}
    centers_mm = transform_points(turn, [finding.center_mm for finding in case.findings])
    shown = {}
    for index, (finding, center_mm) in enumerate(zip(case.findings, centers_mm, strict=True)):
        label, outline = labels.get(finding.name, 0), None
        if len(own_mm := points_mm[starts[label] : starts[label + 1]]):
            # The center of a curved region may lie outside it.
            center_mm, outline = own_mm[np.square(own_mm - center_mm).sum(axis=1).argmin()], (atlas, label)
        shown[index] = Closeup(tuple(center_mm), _WIDTH_MM, t1, pet, outline, middle_mm)
    return shown


def _points_by_label(atlas: Volume) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """List the places of the labelled voxels, ordered by label, and where each label's places start."""
    indices = voxels(atlas.values != 0)
    labels = atlas.values[tuple(indices.T)]
    order = np.argsort(labels, kind="stable")
    return atlas.grid.to_patient(indices[order]), np.searchsorted(labels[order], np.arange(257))
