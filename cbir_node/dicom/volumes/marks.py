"""The lesions that readers marked, from SEG, RTSTRUCT, TID 1500 reports and presentation states."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydicom import uid

from cbir_node.dicom.files.instances import PRIVATE_SCHEME, Instance
from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.volumes.annotations import Annotation, Content, Graphic, ImageReference, Points
from cbir_node.dicom.volumes.contours import read_structures
from cbir_node.dicom.volumes.frames import Frame, frames_of
from cbir_node.dicom.volumes.measurements import read_measurements
from cbir_node.dicom.volumes.presentation_states import read_presentation_state
from cbir_node.dicom.volumes.segments import read_segments
from cbir_node.domain.study import Mark, Series, Subject
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume

log = logging.getLogger(__name__)

_LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"
_READERS: dict[str, Callable[[Instance], Content]] = {
    **dict.fromkeys((uid.SegmentationStorage, _LABEL_MAP_STORAGE), read_segments),
    **dict.fromkeys(
        (uid.EnhancedSRStorage, uid.ComprehensiveSRStorage, uid.Comprehensive3DSRStorage),
        lambda instance: read_measurements(instance.tags),
    ),
    uid.RTStructureSetStorage: lambda instance: read_structures(instance.tags),
    **dict.fromkeys(
        (
            uid.GrayscaleSoftcopyPresentationStateStorage,
            uid.ColorSoftcopyPresentationStateStorage,
            uid.PseudoColorSoftcopyPresentationStateStorage,
        ),
        lambda instance: read_presentation_state(instance.tags),
    ),
}
MARK_CLASSES = tuple(_READERS)

_DAMAGE = (AttributeError, LookupError, OverflowError, RecursionError, RuntimeError, TypeError, ValueError)
_LONGEST_UNNAMED_MM = 150.0
"""A measurement that names no lesion and is longer than this is of an organ, or of the body."""
_TOO_LONG = f"measurement over {_LONGEST_UNNAMED_MM:g} mm"
_NO_MARK = "It marks no nodule, mass or lesion that the analysis could use."
_NO_IMAGES = "Its marks are drawn on images that are not in this study, or have not arrived."

SeriesFinder = Callable[[Mark, Sequence[Frame], set[str]], Series | None]
"""Finds a mark's series, from the frames that it names and the series that its file names."""


@dataclass(slots=True, eq=False)
class Marks:
    """What a study's files hold of marks. The rest is by the UID of the series that holds them."""

    found: list[Mark] = field(default_factory=list)
    unused: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The names of the segments, structures and graphics that are no lesions."""
    problems: dict[str, str] = field(default_factory=dict)

    def why_none(self, series_uid: str) -> str:
        others = ", ".join(sorted(self.unused.get(series_uid, ())))
        return self.problems.get(series_uid, _NO_MARK) + (f" Not used: {others}." if others else "")


def read_marks(instances: Sequence[Instance], find_series: SeriesFinder) -> Marks:
    """Read a mark from each segment, structure, measurement group or figure. Several may be of one lesion."""
    by_uid, marks = {instance.uid: instance for instance in instances}, Marks()
    for instance in instances:
        try:
            _note(instance, by_uid, find_series, marks)
        except NotEligible as refusal:
            marks.problems[instance.series_uid] = str(refusal)
        except _DAMAGE as error:
            log.warning("A damaged object with marks was passed over (%s).", type(error).__name__)
            marks.problems[instance.series_uid] = "It is damaged, so its marks cannot be read."
    marks.found.sort(key=_place_and_size)
    return marks


def marked_series(instance: Instance) -> set[str] | None:
    """List the series on which an object marks lesions, from its header alone.

    Returns None where it marks some and does not say on which.
    """
    try:
        annotations = [one for one in _content(instance) if isinstance(one, Annotation)]
    except (NotEligible, *_DAMAGE):
        return set()
    series_of = dict(_named_images(instance.tags))
    found: set[str] = set()
    for annotation in annotations:
        own = {series_of[image.uid] for image in annotation.images if image.uid in series_of}
        if not (named := own or set(series_of.values())):
            return None
        found |= named
    return found


def _content(instance: Instance) -> Content:
    schemes = instance.tags.items("CodingSchemeIdentificationSequence")
    is_own = instance.is_own_output or any(
        one.text("CodingSchemeDesignator") == PRIVATE_SCHEME for one in schemes
    )
    return [] if is_own or instance.sop_class not in _READERS else _READERS[instance.sop_class](instance)


def _note(
    instance: Instance, images: Mapping[str, Instance], find_series: SeriesFinder, marks: Marks
) -> None:
    """Add one file's marks: all of them, or none if it is damaged."""
    if instance.sop_class not in _READERS:
        return
    found, frames = [], _Frames(images)
    named = {series_uid for _, series_uid in _named_images(instance.tags)}
    for one in _content(instance):
        if isinstance(one, str):
            marks.unused[instance.series_uid].add(one or "unnamed")
        elif any(graphic.image and not frames.at(graphic.image) for graphic in one.graphics):
            marks.problems[instance.series_uid] = _NO_IMAGES
        elif mark := _placed(one, instance, frames):
            if mark.subject == Subject.UNNAMED and mark.length_mm > _LONGEST_UNNAMED_MM:
                marks.unused[instance.series_uid].add(_TOO_LONG)
                continue
            drawn_on = [frame for image in one.images if (frame := frames.at(image))]
            series = find_series(mark, drawn_on, named)
            mask = _thinned(mark.mask, series, one.longest_step) if mark.mask and series else mark.mask
            found.append(replace(mark, mask=mask, series=series))
    marks.found += found


@dataclass(slots=True, eq=False)
class _Frames:
    images: Mapping[str, Instance]
    _known: dict[str, list[Frame]] = field(default_factory=dict)

    def at(self, image: ImageReference) -> Frame | None:
        """Find a referenced frame. None if it has not arrived or has no place in the patient."""
        if image.uid in self.images and image.uid not in self._known:
            try:
                self._known[image.uid] = frames_of(self.images[image.uid])
            except NotEligible:
                self._known[image.uid] = []
        frames = self._known.get(image.uid, [])
        return frames[image.frame] if 0 <= image.frame < len(frames) else None


def _placed(annotation: Annotation, instance: Instance, frames: _Frames) -> Mark | None:
    frame_uid, subject = annotation.frame_of_reference_uid, annotation.subject
    if annotation.load_mask:
        mask = annotation.load_mask(frames.images)
        return replace(Mark.of_mask(instance.series_uid, frame_uid, mask), subject=subject) if mask else None

    def in_patient(graphic: Graphic) -> Points:
        frame = graphic.image and frames.at(graphic.image)
        return frame.to_patient(graphic.points[:, ::-1] - 0.5) if frame else graphic.points

    lines = [(graphic, in_patient(graphic)) for graphic in annotation.graphics]
    points_mm = np.concatenate([line for _, line in lines])
    if np.abs(points_mm).max() > 10_000:
        raise NotEligible("One of its marks lies more than 10 m from the scanner.")
    x, y, z = ((points_mm.min(axis=0) + points_mm.max(axis=0)) / 2).tolist()
    source = frames.at(annotation.images[0]) if annotation.images else None
    calipers = [line for graphic, line in lines if len(line) == 2 and not graphic.is_closed]
    return Mark(
        instance.series_uid,
        source.tags.text("FrameOfReferenceUID") if source else frame_uid,
        (x, y, z),
        None,
        calipers_mm=tuple(sorted(calipers, key=lambda line: -float(np.linalg.norm(line[1] - line[0])))),
        outlines_mm=tuple(line for graphic, line in lines if graphic.is_closed),
        subject=subject,
    )


def _thinned(mask: Volume, series: Series, longest_step: float) -> Volume:
    """Put empty planes between a mask's own, where those are key slices and not slabs."""
    step_mm = mask.grid.spacing_mm[0]
    if len(mask.values) == 1 or step_mm <= longest_step * series.largest_step_mm:
        return mask
    factor = round(step_mm / series.grid.spacing_mm[0])
    values = np.zeros(((len(mask.values) - 1) * factor + 1, *mask.values.shape[1:]), bool)
    values[::factor] = mask.values
    return Volume(values, mask.index_to_patient_mm @ np.diag([1 / factor, 1, 1, 1]))


def _named_images(tags: Tags) -> Iterator[tuple[str, str]]:
    """Yield the UID of each image that an object lists, with that of its series."""
    evidence = ("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence")
    studies = [tags, *(study for keyword in evidence for study in tags.items(keyword))]
    listed = [series for study in studies for series in study.items("ReferencedSeriesSequence")]
    for frame in tags.items("ReferencedFrameOfReferenceSequence"):
        for study in frame.items("RTReferencedStudySequence"):
            listed += study.items("RTReferencedSeriesSequence")
    keywords = ("ReferencedImageSequence", "ReferencedInstanceSequence", "ReferencedSOPSequence")
    for series in listed:
        series_uid = series.text("SeriesInstanceUID")
        images = [image for keyword in (*keywords, "ContourImageSequence") for image in series.items(keyword)]
        for image_uid in [image.text("ReferencedSOPInstanceUID") for image in images] or [series_uid]:
            yield image_uid, series_uid


def _place_and_size(mark: Mark) -> tuple[float, ...]:
    size = float(mark.mask.values.sum()) if mark.mask else 0.0
    return *mark.center_mm, size, mark.length_mm, len(mark.calipers_mm), len(mark.outlines_mm)
