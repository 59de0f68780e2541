"""Which series may be a 3D T1 or an FDG PET of the brain, as far as their headers tell."""

import re
from collections.abc import Mapping
from itertools import filterfalse

import numpy as np

from cbir_node.analyses.brain.mp2rage import like_mprage
from cbir_node.analyses.contract import Declined
from cbir_node.analyses.contrast_words import stated_contrast
from cbir_node.analyses.pet_extent import LONGEST_HEAD_SCAN_MM, shows_trunk
from cbir_node.domain.study import FDG, Series, StudyImages
from cbir_node.imaging.volume import Volume

_LARGEST_VOXEL_MM = {"MR": 2.6, "PT": 6.0}
_SHORTEST_MM = 100
_LONGEST_T1_ECHO_MS = 40
_VOXELS_AT_ONCE = 4_000_000
_MAY_BE_T1 = ("", "T1", "MIXED", "UNKNOWN")
_NOT_ANATOMY = frozenset(
    {"P", "PHASE", "PHASE MAP", "ADC", "DIFFUSION", "PERFUSION", "MIP", "PROJECTION IMAGE"}
)
_LONGEST_T1_INVERSION_MS = 1800
_UNIFORM = re.compile(r"(?<![A-Z])UNI(DEN|FORM)?(?![A-Z])")
_MP2RAGE_PART = re.compile(r"(?<![A-Z])INV[ _-]?[12](?!\d)|T1[ _-]?MAP|MP2RAGE.*T1[ _]IMAGES")


def objection(series: Series) -> str | None:
    """Say why the series cannot be used. None leaves it to the pixels: a missing tag is never a reason."""
    if series.pet and series.pet.tracer not in (FDG, None):
        return f"The tracer is {series.pet.tracer}; the brain analysis reads only FDG."
    if weighting := _other_weighting(series):
        return f"This is not a 3D T1: {weighting}."
    grid = series.grid
    voxel_mm, limit_mm = (
        max(grid.spacing_mm.max(), series.largest_step_mm),
        _LARGEST_VOXEL_MM[series.modality],
    )
    if voxel_mm > limit_mm:
        return f"Voxels are {voxel_mm:.1f} mm apart; the brain analysis needs {limit_mm:g} mm or less."
    if (shortest_mm := (grid.spacing_mm * grid.shape).min()) < _SHORTEST_MM:
        return f"The images span {shortest_mm:.0f} mm; a whole brain needs at least {_SHORTEST_MM} mm."
    # Along the grid's own axis, because the corners of a wide, tilted field reach much further.
    axis = np.abs(grid.index_to_patient_mm[2, :3] / grid.spacing_mm).argmax()
    if (length_mm := grid.spacing_mm[axis] * grid.shape[axis]) > LONGEST_HEAD_SCAN_MM:
        limit = f"a brain study's limit is {LONGEST_HEAD_SCAN_MM} mm"
        return f"The images span {length_mm:.0f} mm of the body; {limit}."
    return None


def preference(series: Series) -> tuple[bool, bool, int, float]:
    """Return a key that sorts the best series first: before contrast, lossless, as acquired, then finest.

    The uniform image of an MP2RAGE is marked as derived, but it is that sequence's T1, so it comes before
    the inversion images that it is made of. Equals keep the study's order, in which the earlier is first.
    """
    origin = -1 if _is_uniform(series) else int("DERIVED" in series.image_type)
    is_enhanced = bool(series.mr and stated_contrast(series))
    return is_enhanced, series.is_lossy, origin, round(series.grid.voxel_ml, 5)


def load_t1(series: Series) -> Volume:
    """Load a T1's values, which may be 16-bit integers."""
    return like_mprage(series.load()) if _is_uniform(series) else _compact(series)


def declined(study: StudyImages, reasons: Mapping[str, str]) -> Declined:
    """Decline a study, with the reason for each series.

    A PET of the head or a 3D T1 was meant for this analysis, so the best one's reason is the study's.
    """
    pets, mrs = (sorted(study.of(modality), key=preference) for modality in ("PT", "MR"))
    meant = [*filterfalse(shows_trunk, pets), *filterfalse(_other_weighting, mrs)]
    return Declined(reasons, reasons[meant[0].uid] if meant else None)


def _compact(series: Series) -> Volume:
    """Load a large series in half the memory, if 16 bits hold its values exactly. Most MRs' do."""
    slices, rows, columns = series.grid.shape
    at_once = max(_VOXELS_AT_ONCE // (rows * columns), 1)
    if slices <= 2 * at_once:
        return series.load()
    values = np.empty(series.grid.shape, np.uint16)
    for span in (slice(first, first + at_once) for first in range(0, slices, at_once)):
        exact = series.load_slices(span).values
        with np.errstate(invalid="ignore"):
            values[span] = exact
        if not np.array_equal(values[span], exact):
            del values, exact
            return series.load()
    return Volume(values, series.grid.index_to_patient_mm)


def _is_uniform(series: Series) -> bool:
    return series.mr is not None and bool(_UNIFORM.search(_words(series)))


def _words(series: Series) -> str:
    return " ".join([series.description, *series.image_type]).upper()


def _other_weighting(series: Series) -> str | None:
    if not (mr := series.mr):
        return None
    if mr.acquisition_type == "2D":
        return "MRAcquisitionType is 2D"
    if mr.contrast not in _MAY_BE_T1:
        return f"AcquisitionContrast is {mr.contrast}"
    if "EP" in mr.scanning_sequence:
        return "ScanningSequence is echo planar"
    if mr.echo_ms and mr.echo_ms > _LONGEST_T1_ECHO_MS:
        return f"EchoTime is {mr.echo_ms:g} ms, and a T1's is {_LONGEST_T1_ECHO_MS} ms at most"
    if not _is_uniform(series):
        if _MP2RAGE_PART.search(_words(series)):
            return "it is an inversion image or a T1 map. Of an MP2RAGE, the UNI series is read"
        if mr.inversion_ms and mr.inversion_ms > _LONGEST_T1_INVERSION_MS:
            return f"InversionTime is {mr.inversion_ms:g} ms, which is too long for a T1"
    if kinds := _NOT_ANATOMY.intersection(series.image_type):
        return f"ImageType has {min(kinds)}"
    return None
