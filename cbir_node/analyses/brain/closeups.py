"""A stored brain as the lookup page shows it: upright, so that equal slices of two brains compare."""

import numpy as np

from cbir_node.analyses.brain.template import CEREBELLUM, Template
from cbir_node.analyses.brain.views import upright_turn
from cbir_node.analyses.brain.working_set import MappedBrain
from cbir_node.analyses.closeups import Closeup, Layer
from cbir_node.domain.case import Case
from cbir_node.imaging.volume import transform_points

_WIDTH_MM = 200
_EVERY_SECOND = slice(None, None, 2)
_T1_WINDOWS = {"Brain": (0.15, 1.2), "Gray and white": (0.45, 1.1)}
_PET_WINDOWS = {"Uptake": (0, 1.6)}


def closeups(case: Case, template: Template) -> dict[int, Closeup]:
    """Make a close-up of each finding of a stored brain.

    A region of the atlas has an outline. A lobe, a ventricle and the pons have none.
    """
    if case.group != template.group:  # of an earlier atlas
        return {}
    brain = MappedBrain.of(case.working_set)
    coarse = brain.atlas.cropped((_EVERY_SECOND,) * 3)  # enough to turn and center the pictures by
    turn = upright_turn(coarse, template)
    brain, coarse = brain.moved(turn), coarse.moved(turn)
    t1 = Layer("T1", brain.t1.image, "of white matter", _T1_WINDOWS) if brain.t1 else None
    pet = Layer("PET", brain.pet.image, "of the mean", _PET_WINDOWS) if brain.pet else None
    voxels = np.argwhere(coarse.values)
    numbers, points_mm = coarse.values[tuple(voxels.T)], coarse.grid.to_patient(voxels)
    middle_mm = tuple((axis.min() + axis.max()) / 2 for axis in points_mm.T)
    labels = {"cerebellum": CEREBELLUM} | {one.name: number for number, one in enumerate(template.regions, 1)}
    shown = {}
    for index, finding in enumerate(case.findings):
        center_mm, outline = transform_points(turn, finding.center_mm), None
        if len(own_mm := points_mm[numbers == labels.get(finding.name, 0)]):
            # The center of a curved region may lie outside it.
            center_mm = own_mm[np.square(own_mm - center_mm).sum(axis=1).argmin()]
            outline = brain.atlas, labels[finding.name]
        shown[index] = Closeup(tuple(center_mm), _WIDTH_MM, t1, pet, outline, middle_mm)
    return shown
