"""A stack of slices as a `Series`: its facts, and its values in HU, SUVbw or MR units."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.volumes.content import decode_each, rescale
from cbir_node.dicom.volumes.pet import body
from cbir_node.dicom.volumes.pet.decay import uptake_minutes
from cbir_node.dicom.volumes.pet.suv import require_attenuation_correction, suv_factors
from cbir_node.dicom.volumes.pet.tracer import tracer_of
from cbir_node.dicom.volumes.spectral import spectral_kind
from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.domain.study import MrFacts, PetFacts, Series
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume

_LOWEST_HU, _HIGHEST_HU = -1024.0, 3071.0
_FEWEST_SLICES_TO_COMPARE = 20
_NO_AGENT = re.compile(r"(NO|NONE|N/?A|NATIVE?|KEINE?|OHNE|SANS|WITHOUT|0)?\W*(CONTRAST\w*)?", re.IGNORECASE)
_MOST_MEAN_SUV = 25
"""Over a whole field of view. The whole body averages 1, and a head with the air around it about 2."""


def series_of(stack: Stack) -> Series:
    tags = stack.frames[0].tags
    pet, load, load_relative = None, partial(_load, stack), partial(_load, stack)
    if stack.modality == "PT":
        require_attenuation_correction(tags)
        try:
            _require_lossless(stack)
            factors = suv_factors([frame.tags for frame in stack.frames])
        except NotEligible as refusal:
            pet, load = _pet_facts(stack, str(refusal)), partial(_refuse, str(refusal))
        else:
            pet, load = _pet_facts(stack, None), partial(_load_suv, stack, factors)
            load_relative = partial(_load, stack, factors)
    elif stack.modality == "CT":
        _require_hounsfield(tags)
    spectral, energy_kev = spectral_kind(tags) if stack.modality == "CT" else ("", None)
    thickness_mm = tags.number("SliceThickness") or 0
    return Series(
        uid=stack.frames[0].instance.series_uid,
        modality=stack.modality,
        frame_of_reference_uid=stack.frame_of_reference_uid,
        grid=stack.slices.grid,
        largest_step_mm=stack.slices.largest_step_mm,
        load=load,
        load_relative=load_relative,
        load_span=None if pet else partial(_load, stack, None),
        description=tags.text("SeriesDescription"),
        body_part=body_part_of(tags),
        image_type=tags.texts("ImageType"),
        kernel=tags.text("ConvolutionKernel"),
        thickness_mm=thickness_mm if 0.05 <= thickness_mm <= 20 else None,
        is_spectral=bool(spectral),
        energy_kev=energy_kev,
        has_contrast_agent=_has_contrast_agent(tags) or (False if tags.text("ContrastBolusAgent") else None),
        protocol=f"{tags.text('ProtocolName')} {tags.text('StudyDescription')}".strip(),
        is_lossy=any(frame.instance.is_lossy for frame in stack.frames),
        manufacturer=tags.text("Manufacturer"),
        model=tags.text("ManufacturerModelName"),
        pet=pet,
        mr=_mr_facts(tags) if stack.modality == "MR" else None,
    )


def body_part_of(tags: Tags) -> str:
    return (tags.text("BodyPartExamined") or tags.item("AnatomicRegionSequence").text("CodeMeaning")).upper()


def _require_hounsfield(tags: Tags) -> None:
    # Spectral CT stores iodine, electron density and atomic number as CT images. "US" is often just HU.
    if (unit := tags.text("RescaleType").upper()) not in ("", "US") and not unit.startswith(("HU", "HOUNSF")):
        raise NotEligible(f"RescaleType (0028,1054) is {unit}, so the values are not Hounsfield units.")
    if tags.number("RescaleIntercept") is None:
        raise NotEligible("RescaleIntercept (0028,1052) is missing, so the Hounsfield units are unknown.")


def _require_lossless(stack: Stack) -> None:
    if any(frame.instance.is_lossy for frame in stack.frames):
        raise NotEligible(
            "LossyImageCompression (0028,2110) or the transfer syntax shows that the values were changed. "
            "Send the original."
        )


def _pet_facts(stack: Stack, suv_refusal: str | None) -> PetFacts:
    frames = [frame.tags for frame in stack.frames]
    tags, sex = frames[0], frames[0].text("PatientSex").upper()
    return PetFacts(
        tracer=tracer_of(tags),
        suv_refusal=suv_refusal,
        weight_kg=_if_known(partial(body.weight_kg, tags)),
        height_cm=_if_known(partial(body.height_cm, tags)),
        sex=sex if sex in ("M", "F", "O") else None,
        reconstruction=tags.text("ReconstructionMethod"),
        uptake_minutes=_if_known(partial(uptake_minutes, frames)),
    )


def _if_known(read: Callable[[], float]) -> float | None:
    try:
        return read()
    except NotEligible:
        return None


def _mr_facts(tags: Tags) -> MrFacts:
    return MrFacts(
        acquisition_type=tags.text("MRAcquisitionType"),
        scanning_sequence=tags.texts("ScanningSequence") or tags.texts("EchoPulseSequence"),
        contrast=tags.text("AcquisitionContrast"),
        echo_ms=tags.number("EchoTime") or tags.number("EffectiveEchoTime"),
        inversion_ms=tags.number("InversionTime") or tags.number("InversionTimes"),
        repetition_ms=tags.number("RepetitionTime"),
    )


def _has_contrast_agent(tags: Tags) -> bool:
    if given := tags.text("ContrastBolusAgentAdministered"):
        return given == "YES"
    return bool(
        not _NO_AGENT.fullmatch(tags.text("ContrastBolusAgent"))
        or tags.items("ContrastBolusAgentSequence")
        or tags.number("ContrastBolusVolume")
    )


def _refuse(reason: str) -> Volume:
    raise NotEligible(reason)


def _load_suv(stack: Stack, factors: Sequence[float]) -> Volume:
    volume = _load(stack, factors)
    if not 0 < (mean := float(volume.values.mean())) <= _MOST_MEAN_SUV:
        raise NotEligible(
            f"The PET's mean SUV would be {mean:.3g}, which no patient has. "
            "Its Units, RescaleSlope, PatientWeight or RadionuclideTotalDose must be wrong."
        )
    return volume


def _load(stack: Stack, factors: Sequence[float] | None = None, span: slice = slice(None)) -> Volume:
    outside = _LOWEST_HU if stack.modality == "CT" else 0.0
    read = partial(_values, stack, factors or [1.0] * len(stack.frames))
    return stack.slices.volume(read, span, outside=outside, interpolate=stack.modality != "PT")


def _values(stack: Stack, factors: Sequence[float], span: slice) -> NDArray[np.float32]:
    """Decode and rescale a run of a stack's frames."""
    frames, factors = stack.frames[span], factors[span]
    values = np.empty((len(frames), *stack.frames[0].shape), np.float32)

    def put(place: int, stored: NDArray[np.integer[Any]]) -> None:
        frame, plane, factor = frames[place], values[place], factors[place]
        slope, intercept = rescale(frame)
        np.multiply(stored, np.float32(slope * factor), out=plane, casting="unsafe")
        if intercept:
            plane += np.float32(intercept * factor)
        if stack.modality == "CT":
            padding = frame.tags.number("PixelPaddingValue")
            if padding is not None and padding * slope + intercept > _HIGHEST_HU:
                plane[stored == padding] = _LOWEST_HU
            np.clip(plane, _LOWEST_HU, np.inf, out=plane)  # three times as quick as `np.maximum`

    decode_each(frames, put)
    if stack.modality == "CT":
        _require_one_breath(values)
    return values


def _require_one_breath(hu: NDArray[np.float32]) -> None:
    """Refuse interleaved acquisitions that no header tells apart. In one scan, neighbors are most alike."""
    sample = hu[:, ::8, ::8].copy()
    if len(sample) >= _FEWEST_SLICES_TO_COMPARE:
        next_one, next_but_one = (np.abs(sample[apart:] - sample[:-apart]).mean() for apart in (1, 2))
        if next_one > 1.2 * next_but_one:
            raise NotEligible(
                "Every second slice shows the patient in another place, so the series holds more than one "
                "acquisition. Send one acquisition as a series of its own."
            )
