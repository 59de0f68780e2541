"""Slices of the skull-stripped brain, turned upright."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain.misfit import Misfit
from cbir_node.analyses.brain.placement import rigid_fit
from cbir_node.analyses.brain.regions import numbers_of
from cbir_node.analyses.brain.template import Template, region_centers
from cbir_node.analyses.brain.working_set import MappedBrain
from cbir_node.domain.case import KeyImage
from cbir_node.imaging.pictures import Picture, Plane, fused, gray, outlined, view
from cbir_node.imaging.registration import Transform
from cbir_node.imaging.volume import Grid, Volume, transform_points

_WIDTH_MM, _CLOSE_WIDTH_MM = 200, 130
_T1_WINDOW = 0.15, 1.2
_PET_WINDOW = 0.2, 1.5
_FUSED_WINDOW = 0.45, 1.6
_NORMAL_AXIS = {"axial": 2, "coronal": 1}
_RING_MM = 22


def axial_view(brain: MappedBrain, template: Template) -> KeyImage:
    """Draw the same slice of every brain, for comparing them side by side."""
    upright = _turned_upright(brain, template)
    numbers = numbers_of(template.regions, "thalamus")
    grid = _view(upright, "axial", _middle_mm(upright.atlas, numbers))
    return KeyImage(f"Axial, through the {'thalamus' if numbers else 'middle'}", _slice(upright, grid))


def hippocampus_view(brain: MappedBrain, template: Template) -> KeyImage:
    """Draw the T1 alone, with an outline around the place that the atlas gives each hippocampus."""
    upright = _turned_upright(MappedBrain(t1=brain.t1), template)
    numbers = numbers_of(template.regions, "hippocampus")
    grid = view("coronal", _middle_mm(upright.atlas, numbers) + np.array([0, -3, 14]), _CLOSE_WIDTH_MM)
    marked = upright.atlas.with_values(np.isin(upright.atlas.values, numbers))
    caption = "Coronal, with the hippocampi's places outlined" if numbers else "Coronal, through the middle"
    return KeyImage(caption, outlined(_slice(upright, grid), marked, grid))


def misfit_views(brain: MappedBrain, template: Template, misfit: Misfit) -> tuple[KeyImage, ...]:
    turn = upright_turn(brain.atlas, template)
    upright = (MappedBrain(t1=brain.t1) if brain.t1 else brain).moved(turn)
    center_mm = transform_points(turn, misfit.center_mm)
    images = []
    planes: tuple[Plane, ...] = "axial", "coronal"
    for plane in planes:
        grid = _view(upright, plane, center_mm)
        distances_mm = np.linalg.norm(
            grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)) - center_mm, axis=-1
        )
        ring = Volume(distances_mm <= _RING_MM, grid.index_to_patient_mm)
        picture = outlined(_slice(upright, grid), ring, grid)
        images.append(KeyImage(f"{plane.capitalize()}, with a ring where the anatomy does not fit", picture))
    return tuple(images)


def _turned_upright(brain: MappedBrain, template: Template) -> MappedBrain:
    return brain.moved(upright_turn(brain.atlas, template))


def upright_turn(atlas: Volume, template: Template) -> Transform:
    return rigid_fit(region_centers(atlas, len(template.regions)), template.centers_mm)


def _middle_mm(atlas: Volume, numbers: Sequence[int]) -> NDArray[np.float64]:
    """Find the center of these regions, or of the brain where the atlas lacks them."""
    indices = np.argwhere(np.isin(atlas.values, numbers))
    return np.asarray(
        np.mean(atlas.grid.to_patient(indices if len(indices) else np.argwhere(atlas.values)), axis=0)
    )


def _view(brain: MappedBrain, plane: Plane, through_mm: NDArray[np.float64]) -> Grid:
    """Make a view of the whole brain in the plane through a point."""
    whole_mm = brain.atlas.grid.to_patient(np.argwhere(brain.atlas.values[::3, ::3, ::3]) * 3)
    center_mm = (whole_mm.min(axis=0) + whole_mm.max(axis=0)) / 2
    center_mm[_NORMAL_AXIS[plane]] = through_mm[_NORMAL_AXIS[plane]]
    return view(plane, center_mm, _WIDTH_MM)


def _slice(brain: MappedBrain, grid: Grid) -> Picture:
    picture = gray(brain.t1.image, grid, _T1_WINDOW) if brain.t1 else np.zeros((*grid.shape[1:], 3), np.uint8)
    if brain.pet:
        picture = fused(picture, brain.pet.image, grid, _FUSED_WINDOW if brain.t1 else _PET_WINDOW)
    return picture
