"""The segments of a SEG that are lesions, as masks."""

import io
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from pydicom import dcmread

from cbir_node.dicom.files.instances import MANUFACTURER, Instance, file_bytes
from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.volumes.annotations import Annotation, Content, references, subject_of
from cbir_node.dicom.volumes.frames import Frame, frames_of
from cbir_node.domain.study import Subject
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume

_MOST_VOXELS = 2**30
_ANY_TISSUE = ("85756007", "T-D0050", "49755003", "M-01000", "")
"""The types that viewers give a segment unless the reader chooses one. Its label then tells."""


def read_segments(instance: Instance) -> Content:
    content: Content = []
    decoded = cache(partial(_decoded, instance))
    for segment in instance.tags.items("SegmentSequence"):
        if subject := _subject(segment):
            number = segment.number("SegmentNumber")
            groups = instance.tags.items("PerFrameFunctionalGroupsSequence")
            own = (group for group in groups if _segment_number(group) in (number, None))
            sources = [group.item("DerivationImageSequence").items("SourceImageSequence") for group in own]
            images = references([source for some in sources for source in some])
            load = partial(_segment_mask, decoded, number)
            frame_uid = instance.tags.text("FrameOfReferenceUID")
            measures = instance.tags.item("SharedFunctionalGroupsSequence", "PixelMeasuresSequence")
            longest_step = np.inf if measures.number("SpacingBetweenSlices") else 1.5 if images else 2.5
            content.append(Annotation(subject, tuple(images), frame_uid, (), load, longest_step))
        else:
            content.append(segment.item("SegmentedPropertyTypeCodeSequence").text("CodeMeaning"))
    return content


def _subject(segment: Tags) -> Subject | None:
    if segment.text("SegmentAlgorithmName").startswith(MANUFACTURER):  # in a copy that another program saved
        return None
    code = segment.item("SegmentedPropertyTypeCodeSequence")
    if code.text("CodeValue") in _ANY_TISSUE:
        return subject_of(segment.text("SegmentLabel"))
    return subject_of(code.text("CodeMeaning"), code.text("CodeValue"))


def _segment_number(group: Tags) -> float | None:
    return group.item("SegmentIdentificationSequence").number("ReferencedSegmentNumber")


def _decoded(instance: Instance) -> tuple[list[Frame], np.ndarray]:
    frames = frames_of(instance)
    if (voxels := len(frames) * int(np.prod(frames[0].shape))) > _MOST_VOXELS:
        raise NotEligible(f"The segmentation has {voxels:,} voxels; the limit is {_MOST_VOXELS:,}.")
    pixels = dcmread(io.BytesIO(file_bytes(instance.extent))).pixel_array
    return frames, pixels.reshape(len(frames), *frames[0].shape)


def _segment_mask(
    decoded: Callable[[], tuple[list[Frame], np.ndarray]], number: float | None, _: Mapping[str, Instance]
) -> Volume | None:
    frames, pixels = decoded()
    tags = frames[0].instance.tags
    if tags.text("SegmentationType") == "LABELMAP":
        planes = ((frame, pixels[frame.index] == number) for frame in frames)
    else:
        half = (tags.number("MaximumFractionalValue") or 1) / 2
        own = (frame for frame in frames if frame.tags.number("ReferencedSegmentNumber") == number)
        planes = ((frame, pixels[frame.index] > half) for frame in own)
    filled = [(frame, plane) for frame, plane in planes if plane.any()]
    return _stacked(filled) if filled else None


def _stacked(filled: list[tuple[Frame, np.ndarray]]) -> Volume:
    """Stack a segment's frames into a cropped mask.

    A segmentation leaves out its empty frames, so its step is the smallest one seen, unless that is a
    multiple of the stated one.
    """
    normal = filled[0][0].normal
    filled = sorted(filled, key=lambda pair: pair[0].position_mm @ normal)
    first, planes = filled[0][0], np.array([plane for _, plane in filled])
    heights_mm = np.array([(frame.position_mm - first.position_mm) @ normal for frame, _ in filled])
    spacing_mm = abs(first.tags.number("SpacingBetweenSlices") or 0)
    stated_mm = spacing_mm or abs(first.tags.number("SliceThickness") or 1)
    step_mm = max(0.1, float(np.diff(heights_mm).min()) if len(filled) > 1 else stated_mm)
    if spacing_mm >= 0.1 and step_mm > 1.5 * spacing_mm:
        step_mm /= round(step_mm / spacing_mm)
    places = np.round(heights_mm / step_mm).astype(int)
    rows, columns = (np.flatnonzero(planes.any(axis=(0, axis))) for axis in (2, 1))
    window = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    values = np.zeros((places[-1] + 1, *planes[0][window].shape), bool)
    values[places] = planes[:, *window]
    matrix = np.eye(4)
    origin_mm = first.to_patient(np.array([rows[0], columns[0]], float))
    matrix[:3] = np.column_stack([normal * step_mm, *first.steps_mm, origin_mm])
    return Volume(values, matrix)
