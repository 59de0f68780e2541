"""Chests for the thorax tests, made once and handed to the analysis without DICOM."""

from dataclasses import replace
from functools import cache

from cbir_node.analyses.thorax.analysis import Thorax
from cbir_node.phantoms.chest_lesions import Pattern
from cbir_node.phantoms.chest_study import chest_study
from cbir_node.series import FDG, PetFacts, Series, StudyImages


def series(uid, modality, volume, **facts):
    return replace(
        Series(
            uid=uid,
            modality=modality,
            frame_of_reference_uid="1.2",
            grid=volume.grid,
            largest_step_mm=float(volume.grid.spacing_mm[0]),
            load=lambda: volume,
            load_relative=lambda: volume,
            pet=PetFacts(FDG, None) if modality == "PT" else None,
        ),
        **facts,
    )


def analyze(ct, pet):
    return Thorax().analyze(StudyImages((series("ct", "CT", ct), series("pet", "PT", pet))))


@cache
def study(seed, side, site, nodes, visit=0):
    return chest_study(seed, Pattern(side, site, nodes), coarse=True, visit=visit)


@cache
def outcome(*arguments):
    return analyze(study(*arguments).ct, study(*arguments).pet)
