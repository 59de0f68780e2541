"""An FDG PET of the brain, placed on the template or on the patient's own T1."""

import numpy as np

from cbir_node.analyses.brain.mapped import MappedBrain
from cbir_node.analyses.brain.placement import (
    around_brain,
    check_pose,
    refined_pose,
    rigid_fit,
    rough_pose,
    standardized,
)
from cbir_node.analyses.brain.template import (
    CEREBELLUM,
    VOXEL_MM,
    WHITE,
    Template,
    expected_fdg,
    region_centers,
)
from cbir_node.analyses.brain.tissue import tissue_levels
from cbir_node.errors import NotEligible
from cbir_node.imaging.masks import dilated
from cbir_node.imaging.registration import Transform, align, correlation
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import FWHM_PER_SIGMA, smoothed
from cbir_node.imaging.volume import Volume
from cbir_node.imaging.warping import Level, deform

_ADDED_BLUR_MM = 6 / FWHM_PER_SIGMA
"""Brings sharp and soft reconstructions closer together, and quiets noise."""
_MODEL_BLUR_MM = 11 / FWHM_PER_SIGMA
_LEVELS = (Level(3, 12, 14, 14, 5),)
"""So stiff that it follows the outline and the ventricles, but cannot shrink a deficit away."""
_SPILL_MM = 6
_LEAST_FIT = 0.5
_LEAST_FIT_TO_T1 = 0.5
_LEAST_CEREBELLUM = 0.85


def map_pet(scan: Volume, template: Template, *, is_fdg: bool = True) -> MappedBrain:
    """Raises `NotEligible` where the pixels are not those of FDG in a whole brain.

    Unless the headers say that it `is_fdg`, the pattern must also rule out the amyloid tracers.
    """
    head = standardized(scan)
    head = smoothed(head.with_values(head.values / max(head.values.max(), 1e-20)), _ADDED_BLUR_MM)
    model = smoothed(template.fdg, _MODEL_BLUR_MM)
    pose = refined_pose(head, model, template, rough_pose(head, model, template), step=3)
    covered = head.grid
    head = around_brain(head, pose, template)
    inside = resample(template.labels.moved(pose), head.grid).values > 0
    fit = correlation(head.values[inside], resample(model.moved(pose), head.grid).values[inside])
    if fit < _LEAST_FIT:
        raise NotEligible(
            f"The uptake correlates with that of FDG in a brain at {fit:.2f}, and {_LEAST_FIT} is needed. "
            "This is another part of the body, a phantom or another tracer."
        )
    check_pose(pose, covered, template)

    head = head.with_values(head.values / head.values[inside].mean())
    atlas = deform(head, model.moved(pose), _LEVELS).pull(template.labels.moved(pose))
    if not is_fdg:
        _require_fdg_pattern(head, atlas)
    return _stripped(head, MappedBrain(atlas))


def pet_on_t1(pet: MappedBrain, mr: MappedBrain, template: Template) -> tuple[MappedBrain, Transform]:
    """Both in the T1's space and under its atlas, and the rigid transform from there to the PET's space."""
    assert pet.pet and mr.t1
    inside = mr.atlas.values > 0
    uptake = expected_fdg(
        mr.t1.values, tissue_levels(mr.t1.values[inside]), mr.atlas.values, template.regions
    )
    model = smoothed(mr.t1.with_values(uptake), _MODEL_BLUR_MM)
    count = len(template.regions)
    start = rigid_fit(region_centers(mr.atlas, count), region_centers(pet.atlas, count))
    sparse = (slice(None, None, 2),) * 3
    mask = mr.atlas.with_values(inside).cropped(sparse)
    to_pet = align(model.cropped(sparse), mask, pet.pet, start, freedom="rigid", metric="correlation")
    aligned = resample(pet.pet.moved(np.linalg.inv(to_pet).astype(np.float64)), mr.atlas.grid)
    fit = correlation(aligned.values[inside], model.values[inside])
    if fit < _LEAST_FIT_TO_T1:
        raise NotEligible(
            f"The PET does not fit the MR: after rigid registration they correlate at {fit:.2f}, and "
            f"{_LEAST_FIT_TO_T1} is needed. Check that both are of the same patient."
        )
    return _stripped(aligned, mr), to_pet


def _require_fdg_pattern(pet: Volume, atlas: Volume) -> None:
    """Amyloid tracers bind to white matter and spare the cerebellar cortex, even in a positive scan."""
    cerebellum, white = (pet.values[atlas.values == label].mean() for label in (CEREBELLUM, WHITE))
    if not cerebellum >= _LEAST_CEREBELLUM * white:
        raise NotEligible(
            f"The headers name no tracer, and the cerebellum takes up {cerebellum / white:.2f} times as much "
            f"as white matter; FDG gives {_LEAST_CEREBELLUM} or more. If it is FDG, state it in "
            "RadiopharmaceuticalInformationSequence."
        )


def _stripped(pet: Volume, brain: MappedBrain) -> MappedBrain:
    labels = brain.atlas.values
    reference = pet.values[(labels > 0) & (labels < CEREBELLUM)].mean()
    values = pet.values / reference * dilated(labels > 0, VOXEL_MM, _SPILL_MM)
    return MappedBrain(brain.atlas, brain.t1, pet.with_values(values))
