"""Reads the report that a radiologist wrote from a text SR or an Encapsulated PDF."""

import io
from collections.abc import Iterator
from datetime import UTC, datetime, time

import pydicom
from pydicom import uid

from cbir_node.dicom.files.headers import MOST_NESTING
from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.files.tags import Tags
from cbir_node.domain.history import Entry, Kind, Status, mentions_pathology
from cbir_node.errors import Refused
from cbir_node.pdf_text import MOST_BYTES, pdf_text

REPORT_MODALITIES = ("SR", "DOC")
REPORT_CLASSES = (
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.EncapsulatedPDFStorage,
)

_MACHINE_TITLES = {"113701", "113500", "112000", "111036"}
"""Dose and CAD reports, which older devices store in the general classes."""
MEASUREMENT_GROUP = "125007"
_MOST_SR_BYTES = 5_000_000


def is_only_text(instance: Instance) -> bool:
    """Tell whether an instance is a document without measurements, and so can change no analysis."""
    if instance.sop_class in (uid.BasicTextSRStorage, uid.EncapsulatedPDFStorage):
        return True
    if instance.modality == "PR":  # many hold only a window
        return not instance.tags.items("GraphicAnnotationSequence")
    if instance.sop_class not in REPORT_CLASSES or instance.extent.length > _MOST_SR_BYTES:
        return False
    return not any(concept_code(item) == MEASUREMENT_GROUP for item in _contents(instance.tags))


def written_report(instance: Instance) -> Entry | None:
    """Read an instance as an entry of the history, if it is a report. One that is unreadable says why."""
    tags = instance.tags
    if (
        instance.sop_class not in REPORT_CLASSES
        or instance.is_own_output
        or concept_code(tags) in _MACHINE_TITLES
    ):
        return None
    is_measured = tags.item("ConceptNameCodeSequence").text("CodingSchemeDesignator") == "DCM"
    if is_measured and not is_only_text(instance):
        return None
    try:
        text = _pdf(instance) if instance.sop_class == uid.EncapsulatedPDFStorage else _sr(instance)
    except Refused as refusal:
        text = f"[{refusal} Open it in the PACS.]"
    if not text:
        return None
    title = tags.text("DocumentTitle") or _meaning(tags) or tags.text("SeriesDescription")
    written = tags.date("ContentDate")
    moment = datetime.combine(written, tags.time("ContentTime") or time(), UTC) if written else None
    is_draft = tags.text("PreliminaryFlag") == "PRELIMINARY" or tags.text("CompletionFlag") == "PARTIAL"
    earlier = [one for one in _predecessors(tags) if one != instance.uid]
    return Entry(
        ("dicom", instance.study_uid, instance.uid),
        (instance.patient,),
        Kind.PATHOLOGY if mentions_pathology(title) else Kind.RADIOLOGY,
        written or tags.date("StudyDate"),
        title,
        text,
        Status.PRELIMINARY if is_draft else Status.FINAL,
        moment.timestamp() if moment else 0,
        is_issue_stated=True,
        replaces=tuple(("dicom", instance.study_uid, one) for one in earlier),
    )


def concept_code(item: Tags) -> str:
    """Read the code that names an SR or one of its content items."""
    return item.item("ConceptNameCodeSequence").text("CodeValue")


def _pdf(instance: Instance) -> str:
    if instance.extent.length > MOST_BYTES:
        raise Refused(f"The PDF is larger than the limit of {MOST_BYTES // 10**6} MB.")
    try:
        content = pydicom.dcmread(io.BytesIO(instance.extent.read()), force=True).EncapsulatedDocument
    except Exception as error:  # pydicom has no one type for bytes that it cannot parse
        raise Refused("The object holds no PDF, or is damaged.") from error
    return pdf_text(content if isinstance(content, bytes) else b"")


def _sr(instance: Instance) -> str:
    """Write the content as lines, or as nothing if none of it is prose."""
    if instance.extent.length > _MOST_SR_BYTES:
        raise Refused(f"The SR is larger than the limit of {_MOST_SR_BYTES // 10**6} MB.")
    lines, heading, has_prose = [], "", False
    for item in _contents(instance.tags):
        name, kind = _meaning(item), item.text("ValueType")
        if kind == "CONTAINER":
            heading = name
            lines += ["", f"{name}:"] if name else []
        elif value := _value(item, kind):
            has_prose |= kind == "TEXT"
            is_named = name and not heading.casefold().startswith(name.casefold())  # "Findings: Finding: ..."
            lines.append(f"{name}: {value}" if is_named else value)
    return "\n".join(lines) if has_prose else ""


def _value(item: Tags, kind: str) -> str:
    if kind == "NUM":
        measured = item.item("MeasuredValueSequence")
        unit = measured.item("MeasurementUnitsCodeSequence").text("CodeValue")
        return f"{measured.text('NumericValue')} {unit}".strip()
    return item.text("TextValue") or item.item("ConceptCodeSequence").text("CodeMeaning")


def _contents(tags: Tags, depth: int = 0) -> Iterator[Tags]:
    """Walk the content in reading order, without the observers and the language."""
    for item in tags.items("ContentSequence") if depth < MOST_NESTING else ():
        is_context = item.text("RelationshipType") in ("HAS OBS CONTEXT", "HAS ACQ CONTEXT")
        if not is_context and (depth or item.text("RelationshipType") != "HAS CONCEPT MOD"):
            yield item
            yield from _contents(item, depth + 1)


def _predecessors(tags: Tags) -> Iterator[str]:
    for study in tags.items("PredecessorDocumentsSequence"):
        for series in study.items("ReferencedSeriesSequence"):
            yield from (one.text("ReferencedSOPInstanceUID") for one in series.items("ReferencedSOPSequence"))


def _meaning(item: Tags) -> str:
    return item.item("ConceptNameCodeSequence").text("CodeMeaning")
