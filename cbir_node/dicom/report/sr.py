"""The Comprehensive SR, after TID 1500."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import DataElement, Dataset
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.uid import generate_uid

from cbir_node import __version__
from cbir_node.dicom.files.instances import MANUFACTURER, PRIVATE_SCHEME, Instance
from cbir_node.dicom.files.tags import dataset_of
from cbir_node.dicom.report import content as words
from cbir_node.dicom.report.content import ReportContent
from cbir_node.dicom.report.contours import contours
from cbir_node.dicom.volumes.frames import Frame
from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.domain.finding import Finding
from cbir_node.domain.quantities import Quantity

_DEVICE_UID = "2.25.227815389622340361418716209153047126093"
_TITLES = {
    "126000": "Imaging Measurement Report",
    "126001": "Oncology Measurement Report",
    "126003": "PET Measurement Report",
}
_PROCEDURES = {
    "PT": Code("44136-0", "LN", "PET unspecified body region"),
    "CT": Code("25045-6", "LN", "CT unspecified body region"),
    "MR": Code("25056-3", "LN", "MRI unspecified body region"),
}
_concept = lru_cache(maxsize=512)(hd.sr.CodedConcept)
"""Makes each code's item once, for all reports to share. It must not be changed."""
_COMMENT = _concept("121106", "DCM", "Comment")
_SIMILAR_CASE = _concept("SIMILAR_CASE", PRIVATE_SCHEME, "Similar case")
_REFERENCE_TAGS = Tag("ReferencedSOPClassUID"), Tag("ReferencedSOPInstanceUID")
_CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS
_CONCEPT_MODIFIER = hd.sr.RelationshipTypeValues.HAS_CONCEPT_MOD

Group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations | hd.sr.MeasurementsAndQualitativeEvaluations


def structured_report(
    content: ReportContent,
    stacks: Mapping[str, Stack],
    evidence: Sequence[Instance],
    *,
    title_code: str | None,
) -> Dataset:
    """Build the SR, without the patient.

    highdicom sees only UIDs, so it cannot copy the wrong patient.
    """
    modalities = sorted({stack.modality for stack in stacks.values()})
    title_code = title_code or ("126003" if "PT" in modalities else "126001")
    root = hd.sr.ContainerContentItem(
        Code(title_code, "DCM", _TITLES[title_code]), is_content_continuous=False, template_id="1500"
    )
    root.ContentSequence = hd.sr.ContentSequence(
        [
            *hd.sr.LanguageOfContentItemAndDescendants(
                hd.sr.CodedConcept("en-US", "RFC5646", "English (United States)")
            ),
            *_observer(),
            *(
                hd.sr.CodeContentItem(
                    Code("121058", "DCM", "Procedure reported"), procedure, _CONCEPT_MODIFIER
                )
                for procedure in [_PROCEDURES[m] for m in modalities]
                or [Code("363679005", "SCT", "Imaging procedure")]
            ),
        ]
    )
    # highdicom copies and searches all that it is given, which takes long, so the bulk is added afterward.
    report = hd.sr.ComprehensiveSR(
        evidence=[_reference(evidence[0])],
        content=root,
        series_instance_uid=hd.UID(),
        series_number=9000,
        sop_instance_uid=hd.UID(),
        instance_number=content.revision,
        is_complete=True,
    )
    _insert(report, None, [*_measurements(content, stacks, evidence[0].study_uid), _evaluations(content)])
    report.CurrentRequestedProcedureEvidenceSequence = [_evidence(evidence)]
    report.CodingSchemeIdentificationSequence = [
        dataset_of(
            CodingSchemeDesignator=PRIVATE_SCHEME,
            CodingSchemeName="cbir-node concepts",
            CodingSchemeResponsibleOrganization=MANUFACTURER,
        )
    ]
    return report


def tracking_uid(study_uid: str, finding: Finding) -> str:
    """Name a finding by a UID that stays the same from one revision to the next, and in the SEG."""
    return generate_uid(entropy_srcs=[study_uid, str(finding.id)])


def _reference(instance: Instance) -> Dataset:
    unknown = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
    return dataset_of(
        StudyInstanceUID=instance.study_uid,
        SeriesInstanceUID=instance.series_uid,
        SOPInstanceUID=instance.uid,
        SOPClassUID=instance.sop_class,
        **dict.fromkeys((*unknown, "StudyDate", "StudyTime")),
    )


def _evidence(instances: Sequence[Instance]) -> Dataset:
    images = defaultdict(list)
    for one in instances:
        images[one.series_uid].append(_image(one))
    series = [dataset_of(SeriesInstanceUID=uid, ReferencedSOPSequence=own) for uid, own in images.items()]
    return dataset_of(StudyInstanceUID=instances[0].study_uid, ReferencedSeriesSequence=series)


def _image(instance: Instance) -> Dataset:
    """Refer to an image. A study has thousands, so pydicom is spared its checks of their UIDs."""
    uids = zip(_REFERENCE_TAGS, (instance.sop_class, instance.uid), strict=True)
    return Dataset({tag: DataElement(tag, "UI", uid, already_converted=True) for tag, uid in uids})


def _insert(container: Dataset, after: int | None, items: Sequence[Dataset]) -> None:
    """Add content items without highdicom's checks: after the one at this index, or at the end."""
    own = list(container.ContentSequence)
    place = len(own) if after is None else after + 1
    container.add_new("ContentSequence", "SQ", [*own[:place], *items, *own[place:]])


def _observer() -> hd.sr.ObservationContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=_DEVICE_UID, name=MANUFACTURER)
    return hd.sr.ObservationContext(
        observer_device_context=hd.sr.ObserverContext(hd.sr.CodedConcept("121007", "DCM", "Device"), device)
    )


def _algorithm(content: ReportContent) -> hd.sr.AlgorithmIdentification:
    name = f"{MANUFACTURER} {', '.join(content.models)}".strip()
    models = [f"model {version}" for version in content.models.values()]
    return hd.sr.AlgorithmIdentification(name, __version__, parameters=models or None)


def _measurements(
    content: ReportContent, stacks: Mapping[str, Stack], study_uid: str
) -> list[hd.sr.ContentItem]:
    """Build the container of imaging measurements, or nothing if there are no findings.

    TID 1500 needs no measurements where it has evaluations, although highdicom's class for it does.
    """
    if not content.findings:
        return []
    groups = [item for index in content.findings for item in _group(content, index, stacks, study_uid)]
    return [_container(Code("126010", "DCM", "Imaging Measurements"), [*_algorithm(content), *groups])]


def _group(content: ReportContent, index: int, stacks: Mapping[str, Stack], study_uid: str) -> Group:
    finding, outline = content.findings[index], content.outlines.get(index)
    drawn = list(contours(outline.on_series, stacks[outline.series_uid])) if outline else []
    tracking = hd.sr.TrackingIdentifier(
        uid=tracking_uid(study_uid, finding), identifier=content.finding_heading(index)
    )
    measurements = [
        _measurement(key, content.quantities[key], value) for key, value in finding.measurements.items()
    ]
    group: Group
    if drawn:
        frame, line = drawn[0]
        image = hd.sr.SourceImageForRegion(
            frame.instance.sop_class, frame.instance.uid, _frame_numbers(frame)
        )
        region = hd.sr.ImageRegion(hd.sr.GraphicTypeValues.POLYLINE, line, image)
        group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking,
            [region],
            finding_type=_concept(*content.kind_code(index)),
            measurements=measurements,
        )
    else:
        group = hd.sr.MeasurementsAndQualitativeEvaluations(tracking, measurements=measurements)
    group[0].ContinuityOfContent = "SEPARATE"
    texts: dict[str, str | None] = {
        **finding.attributes,
        "image": words.image_reference(finding),
        "change": content.changes.get(index),
    }
    if finding.doubtful:
        texts["confidence"] = "doubtful"
    group[0].ContentSequence.extend(
        [_text(_private(name, name), text) for name, text in texts.items() if text]
    )
    if drawn:
        place = [item.ValueType for item in group[0].ContentSequence].index("SCOORD")
        _insert(group[0], place, [_region_like(region, *contour) for contour in drawn[1:]])
    return group


def _region_like(first: Dataset, frame: Frame, line: NDArray[np.float64]) -> Dataset:
    """Make a further image region, which shares the first one's codes. A mass has a hundred."""
    image = _image(frame.instance)
    if numbers := _frame_numbers(frame):
        image.ReferencedFrameNumber = numbers
    source, region = Dataset(dict(first.ContentSequence[0].items())), Dataset(dict(first.items()))
    source.add_new("ReferencedSOPSequence", "SQ", [image])
    region.add_new("ContentSequence", "SQ", [source])
    region.add_new("GraphicData", "FL", line.ravel().tolist())
    return region


def _frame_numbers(frame: Frame) -> list[int] | None:
    return [frame.index + 1] if len(frame.tags.layers) > 1 else None


def _measurement(key: str, quantity: Quantity, value: float) -> hd.sr.Measurement:
    return hd.sr.Measurement(
        name=_concept(*quantity.code) if quantity.code else _private(key, quantity.meaning),
        value=quantity.rounded(float(value)),
        unit=_concept(
            quantity.ucum, "UCUM", quantity.unit or ("no units" if quantity.ucum == "1" else "g/ml")
        ),
        derivation=_concept(*quantity.derivation) if quantity.derivation else None,
    )


def _evaluations(content: ReportContent) -> hd.sr.ContentItem:
    items = [*_algorithm(content), _text(_COMMENT, words.DISCLAIMER)]
    items += [_text(_COMMENT, line) for line in (*content.searched, *content.headlines)]
    for one in content.lists:
        about = "" if one.finding is None and len(content.lists) == 1 else f"{content.list_heading(one)}: "
        items += [
            _text(_SIMILAR_CASE, f"{about}{case.heading} {case.explanation} {case.outcome}")
            for case in one.cases
        ]
        if not one.cases:
            items.append(_text(_COMMENT, about + one.why_empty))
    items += [_text(_COMMENT, note) for note in content.notes]
    return _container(Code("C0034375", "UMLS", "Qualitative Evaluations"), items)


def _container(name: Code, items: Sequence[hd.sr.ContentItem]) -> hd.sr.ContentItem:
    container = hd.sr.ContainerContentItem(name, is_content_continuous=False, relationship_type=_CONTAINS)
    container.ContentSequence = hd.sr.ContentSequence(items)
    return container


def _text(name: hd.sr.CodedConcept, text: str) -> hd.sr.ContentItem:
    return hd.sr.TextContentItem(name, "".join(c if c.isprintable() else " " for c in text), _CONTAINS)


def _private(key: str, meaning: str) -> hd.sr.CodedConcept:
    return _concept(key.upper()[:16], PRIVATE_SCHEME, meaning[0].upper() + meaning[1:].replace("_", " "))
