"""The reading of one chest CT: its findings, their cases, and what the report says of the search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbir_node.analyses.chest.landmark import landmark
from cbir_node.analyses.nodule.description import describe
from cbir_node.analyses.nodule.detection import MOST_NODULES, SMALLEST_MM, Lesion, detect
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.findings import NODULE, finding, importance
from cbir_node.analyses.nodule.marks import with_marks
from cbir_node.analyses.nodule.measuring import suv_max
from cbir_node.analyses.nodule.pictures import key_images, report_pictures
from cbir_node.analyses.nodule.series_choice import Chest
from cbir_node.analyses.nodule.working_set import on_nearest_slice, working_set
from cbir_node.domain.case import Case
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.result import Result
from cbir_node.domain.study import StudyImages
from cbir_node.imaging.cores import both, in_parallel
from cbir_node.imaging.volume import Volume

_THICK_SLICE_MM = 3.05
_RULE = (
    "A detected nodule is outlined by a network that learned from radiologists' outlines. Diameters are "
    "axial, and the attenuation is that of the core. The search can miss a nodule, and can take a vessel or "
    "a scar for one."
)


def read_chest(study: StudyImages, chest: Chest, detector: Detector) -> Result:
    series, ct, anatomy = chest.series, chest.ct, chest.anatomy
    detected = detect(ct, anatomy, detector)
    marked = with_marks(detected, study.load_marks(), series, ct, anatomy, detector)
    lesions = [lesion for lesion in marked.lesions if not study.is_dismissed(lesion.mask, series)]
    found = in_parallel(lambda lesion: (_finding(chest, lesion), lesion.mask), lesions)
    found.sort(key=lambda pair: (pair[0].doubtful, -importance(pair[0]), pair[0].center_mm))
    pet = (chest.pet_ct.pet.uid,) if chest.pet_ct else ()
    nodules = [(index, *pair) for index, pair in enumerate(found) if pair[0].kind == NODULE]
    pictures, cases = both(
        lambda: report_pictures(ct, anatomy.lungs, found),
        lambda: in_parallel(lambda one: _case(chest, *one), nodules),
    )
    return Result(
        findings=tuple(one for one, _ in found),
        cases=tuple(cases),
        used=tuple(dict.fromkeys((series.uid, *pet, *marked.used))),
        passed_over=chest.passed_over | marked.passed_over,
        outlines={index: Outline(series.uid, mask) for index, (_, mask) in enumerate(found)},
        notes=_notes(chest, lesions),
        searched=_searched(chest, detected),
        landmark=landmark(anatomy),
        taken_marks=marked.taken,
        pictures=pictures,
    )


def _finding(chest: Chest, lesion: Lesion) -> Finding:
    found = finding(chest.ct, chest.series.thickness_mm, chest.anatomy, lesion)
    if chest.pet_ct and (suv := suv_max(chest.pet_ct.placed.pet, lesion.mask)) is not None:
        return replace(found, measurements={**found.measurements, "suv_max": suv})
    return found


def case_of(ct: Volume, nodule: Finding, mask: Volume) -> Case:
    """Make a nodule's case, without key images."""
    descriptors = describe(ct, on_nearest_slice(ct, np.array(nodule.center_mm)))
    return Case("CT", (nodule,), descriptors, working_set=working_set(ct, mask))


def _case(chest: Chest, index: int, nodule: Finding, mask: Volume) -> Case:
    pictures = key_images(chest.ct, chest.anatomy.lungs, nodule, mask)
    return replace(case_of(chest.ct, nodule, mask), anchor=index, key_images=pictures)


def _searched(chest: Chest, detected: Sequence[Lesion]) -> str:
    sentences = [
        f"The lungs were searched on CT for nodules of {SMALLEST_MM:g} mm or more and for masses.",
        chest.anatomy.coverage.sentence,
        any(lesion.widespread for lesion in detected) and "The widespread opacity may hide nodules.",
        len(detected) >= MOST_NODULES and f"The search stopped at {MOST_NODULES} nodules. There may be more.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def _notes(chest: Chest, lesions: Sequence[Lesion]) -> tuple[str, ...]:
    slice_mm = max(chest.series.largest_step_mm, chest.series.thickness_mm or 0)
    marked = sum(lesion.marked for lesion in lesions)
    detected = len(lesions) - marked
    notes = [
        marked and f"Readers marked {marked} of the findings, and {detected} more were detected.",
        detected and _RULE,
        slice_mm > _THICK_SLICE_MM
        and f"Slices are {slice_mm:.3g} mm thick or apart, so a nodule under {2 * slice_mm:.0f} mm may be "
        "missed, and its size and texture are uncertain.",
        chest.pet_ct
        and lesions
        and "A nodule's SUVmax is read within its outline on CT. Breathing and a small size both lower it.",
    ]
    return tuple(note for note in notes if note)
