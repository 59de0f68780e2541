"""The measurement groups of a TID 1500 report, as marks."""

from collections.abc import Iterator

import numpy as np

from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.files.written_reports import MEASUREMENT_GROUP, concept_code
from cbir_node.dicom.volumes import graphics
from cbir_node.dicom.volumes.annotations import (
    ORGAN,
    Annotation,
    Content,
    Graphic,
    measured_subject,
    references,
    subject_of,
)
from cbir_node.domain.study import Subject

_FINDING, _TRACKING_IDENTIFIER = "121071", "112039"
_FINDING_SITES = ("363698007", "G-C0E3")
_STANDARD_SCHEMES = ("SCT", "SRT", "DCM", "RADLEX", "NCIT", "FMA")


def read_measurements(item: Tags) -> Content:
    children = item.items("ContentSequence")
    if concept_code(item) != MEASUREMENT_GROUP:
        return [one for child in children for one in read_measurements(child)]
    places = list(_places(item))
    if not places:
        return []
    subject = _subject(children)
    if isinstance(subject, Subject):
        drawn = [graphic for _, graphic in places]
        usable = [one for one in drawn if one.is_closed or len(one.points) == 2]
        if usable or subject != Subject.UNNAMED:
            images = tuple(dict.fromkeys(graphic.image for graphic in drawn if graphic.image))
            return [Annotation(subject, images, places[0][0], tuple(usable or drawn))]
        return [graphics.POINT if len(drawn[0].points) == 1 else graphics.LINE]
    return [subject]


def _subject(children: list[Tags]) -> Subject | str:
    """Tell what a group measures, or name it if that is no lesion. Viewers often state no finding."""
    units = (child.item("MeasuredValueSequence", "MeasurementUnitsCodeSequence") for child in children)
    if any(unit.text("CodeValue") == "deg" for unit in units):
        return graphics.ANGLE
    named = {concept_code(child): child for child in children}
    finding = named[_FINDING].item("ConceptCodeSequence") if _FINDING in named else Tags(())
    if subject := subject_of(finding.text("CodeMeaning"), finding.text("CodeValue")):
        return subject
    tool = named[_TRACKING_IDENTIFIER].text("TextValue") if _TRACKING_IDENTIFIER in named else ""
    sites = [
        named[code].item("ConceptCodeSequence").text("CodeMeaning")
        for code in _FINDING_SITES
        if code in named
    ]
    subject = measured_subject(" ".join([finding.text("CodeMeaning"), tool, *sites]))
    if finding.text("CodingSchemeDesignator").upper() in _STANDARD_SCHEMES and subject != Subject.LYMPH_NODE:
        return finding.text("CodeMeaning")
    return graphics.ARROW if graphics.ARROW in tool.lower() else subject or ORGAN


def _places(item: Tags) -> Iterator[tuple[str, Graphic]]:
    """Yield every region or measurement line under an item, with its frame of reference if it states one."""
    kind, numbers = item.text("ValueType"), item.numbers("GraphicData")
    if kind in ("SCOORD", "SCOORD3D") and numbers:
        sources = references(item.item("ContentSequence").items("ReferencedSOPSequence"))
        if sources or kind == "SCOORD3D":
            points = np.reshape(numbers, (-1, 2 if kind == "SCOORD" else 3))
            image = sources[0] if kind == "SCOORD" else None
            for line in _lines(item.text("GraphicType"), points):
                yield (
                    item.text("ReferencedFrameOfReferenceUID"),
                    Graphic(line, graphics.is_outline(line), image),
                )
    for child in item.items("ContentSequence"):
        yield from _places(child)


def _lines(graphic_type: str, points: np.ndarray) -> list[np.ndarray]:
    if graphic_type == "ELLIPSOID":
        return list(points.reshape(3, 2, 3))
    if graphic_type == "MULTIPOINT":
        return [points.mean(axis=0, keepdims=True)]
    line = graphics.traced(graphic_type, points)
    return list(graphics.axes_of(line)) if graphics.is_outline(line) and graphics.is_box(line) else [line]
