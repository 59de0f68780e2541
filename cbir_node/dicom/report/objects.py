"""The DICOM objects of a report, filed under the source study and checked before they may leave."""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path

import highdicom as hd
from pydicom import Dataset, dcmread, uid
from pydicom.tag import Tag

from cbir_node import __version__
from cbir_node.deflating import deflate
from cbir_node.dicom.files.headers import Header
from cbir_node.dicom.files.instances import MANUFACTURER, PATIENT_KEYWORDS, Instance, encoded, own_header
from cbir_node.dicom.files.spelling import keep_spelling
from cbir_node.dicom.files.tags import Tags, dataset_of, parse_date
from cbir_node.dicom.report.content import ReportContent
from cbir_node.dicom.report.encoding import encoded_sr
from cbir_node.dicom.report.page import page
from cbir_node.dicom.report.segmentation import segmentations
from cbir_node.dicom.report.sr import structured_report
from cbir_node.dicom.volumes.inventory import Entry
from cbir_node.domain.patient import Patient, StudyIdentity
from cbir_node.errors import Refused
from cbir_node.extents import Extent
from cbir_node.imaging.cores import both

_COPIED = ("StudyID", "ReferringPhysicianName")
_EVIDENCE = ("CurrentRequestedProcedure", "PertinentOther")
_WITHHELD = "The report was withheld, because it refers to another patient or study."


@dataclass(frozen=True, slots=True)
class ReportObject:
    modality: str
    uid: str
    series_uid: str
    deflated: bytes
    """A whole DICOM file."""


def report_objects(
    content: ReportContent,
    identity: StudyIdentity,
    sources: Sequence[Entry],
    *,
    now: datetime,
    title_code: str | None = None,
    predecessors: Sequence[bytes] = (),
    with_outlines: bool = False,
) -> list[ReportObject]:
    """Make the SR and the Secondary Capture, and `with_outlines` a SEG for each series that has any.

    `sources` are the series that the report rests on, and `predecessors` the SRs that it replaces.
    """
    stacks = {entry.uid: entry.stack for entry in sources if entry.stack}
    evidence = list(dict.fromkeys(instance for entry in sources for instance in entry.instances))
    # The catalog may hold a name in another script as an earlier version decoded it.
    named = {one.patient if one.patient.name.isascii() else replace(one.patient, name="") for one in evidence}
    if any(identity.patient.conflicts_with(one) and not identity.was_of(one) for one in named):
        raise Refused(_WITHHELD)
    finished = partial(_finished, content, identity, evidence, now, predecessors)
    made = both(
        lambda: finished(structured_report(content, stacks, evidence, title_code=title_code)),
        lambda: finished(_capture(content, evidence)),
    )
    return [*made, *map(finished, segmentations(content, stacks) if with_outlines else ())]


def reissued_objects(
    content: ReportContent,
    identity: StudyIdentity,
    earlier: Sequence[bytes],
    *,
    is_copy: bool,
    now: datetime,
    title_code: str | None = None,
    predecessors: Sequence[bytes] = (),
) -> list[ReportObject]:
    """Make a revision from the `earlier` one's objects, for a study whose images are gone.

    A copy says what the earlier one said, and takes only its number from `content`.
    """
    made: list[Dataset] = [dcmread(io.BytesIO(one)) for one in earlier]
    evidence = _evidence(made[0], own_header(earlier[0]))
    if not is_copy:
        made = [structured_report(content, {}, evidence, title_code=title_code), _capture(content, evidence)]
    for dataset in made:
        dataset.decode()  # its character set may change with the name
        dataset.SeriesInstanceUID, dataset.InstanceNumber = hd.UID(), content.revision
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = hd.UID()
    return [_finished(content, identity, evidence, now, predecessors, dataset) for dataset in made]


def addressee(content: bytes) -> Patient:
    """Read whom a stored object names as its patient."""
    tags = Tags((dcmread(io.BytesIO(content), stop_before_pixels=True),))
    return Patient(*map(tags.text, PATIENT_KEYWORDS))


def _evidence(report: Dataset, header: Header) -> list[Instance]:
    """List the images that a stored SR rests on, each with only its UIDs and the study's tags."""
    sequences = (report.get(f"{kind}EvidenceSequence", ()) for kind in _EVIDENCE)
    references = (
        dataset_of(
            SeriesInstanceUID=series.SeriesInstanceUID,
            SOPInstanceUID=image.ReferencedSOPInstanceUID,
            SOPClassUID=image.ReferencedSOPClassUID,
        )
        for study in chain(*sequences)
        for series in study.ReferencedSeriesSequence
        for image in series.ReferencedSOPSequence
    )
    nowhere = Extent(Path(), 0, 0)
    return [Instance(nowhere, Tags((one, header)), uid.ExplicitVRLittleEndian, None) for one in references]


def _capture(content: ReportContent, evidence: Sequence[Instance]) -> Dataset:
    capture = hd.sc.SCImage(
        page(content),
        hd.PhotometricInterpretationValues.RGB,
        8,
        hd.CoordinateSystemNames.PATIENT,
        evidence[0].study_uid,
        series_instance_uid=hd.UID(),
        series_number=9001,
        sop_instance_uid=hd.UID(),
        instance_number=content.revision,
        manufacturer=MANUFACTURER,
        patient_orientation=("L", "P"),
    )
    capture.update(dataset_of(BurnedInAnnotation="NO", PatientOrientation=None, Laterality=None))
    return capture


def _finished(
    content: ReportContent,
    identity: StudyIdentity,
    evidence: Sequence[Instance],
    now: datetime,
    predecessors: Sequence[bytes],
    dataset: Dataset,
) -> ReportObject:
    """Give a dataset its patient and study, and encode it."""
    previous = [dcmread(io.BytesIO(one)) for one in predecessors if dataset.Modality == "SR"]
    namesake = next((one for one in evidence if one.patient.name == identity.patient.name), evidence[0])
    for keyword in ("ContributingEquipmentSequence", "IssuerOfPatientID", "PredecessorDocumentsSequence"):
        dataset.pop(keyword, None)
    dataset.update(_subject(identity, evidence[0].tags, content.title, now))
    if previous:
        dataset.PredecessorDocumentsSequence = list(map(_reference_to, previous))
    keep_spelling(dataset, namesake.tags)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file = encoded_sr(dataset) if dataset.Modality == "SR" else encoded(dataset)
    known = {instance.uid for instance in evidence} | {one.SOPInstanceUID for one in previous}
    _require_own(own_header(file), identity, evidence, known)
    return ReportObject(dataset.Modality, dataset.SOPInstanceUID, dataset.SeriesInstanceUID, deflate(file))


def _reference_to(report: Dataset) -> Dataset:
    image = dataset_of(
        ReferencedSOPClassUID=report.SOPClassUID, ReferencedSOPInstanceUID=report.SOPInstanceUID
    )
    series = dataset_of(SeriesInstanceUID=report.SeriesInstanceUID, ReferencedSOPSequence=[image])
    return dataset_of(StudyInstanceUID=report.StudyInstanceUID, ReferencedSeriesSequence=[series])


def _subject(identity: StudyIdentity, source: Tags, title: str, now: datetime) -> Dataset:
    """Write identifiers as they came, so that the PACS files the report. Malformed dates are dropped."""
    patient, sex = identity.patient, identity.patient.sex.upper()
    born = parse_date(patient.birth_date)
    if_stated = {"IssuerOfPatientID": patient.issuer, "StudyDescription": source.text("StudyDescription")}
    return dataset_of(
        SpecificCharacterSet="ISO_IR 192",
        PatientName=patient.name,
        PatientID=patient.id,
        PatientBirthDate=f"{born:%Y%m%d}" if born else "",
        PatientSex=sex if sex in ("F", "M", "O") else "",
        AccessionNumber=identity.accession,
        StudyDate=f"{identity.day:%Y%m%d}" if identity.day else "",
        StudyTime=source.text("StudyTime").replace(":", "") if source.time("StudyTime") else "",
        **{keyword: source.text(keyword) for keyword in _COPIED},
        **{keyword: value for keyword, value in if_stated.items() if value},
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=__version__,
        SeriesDescription=title,
        **dict.fromkeys(("SeriesDate", "ContentDate"), f"{now:%Y%m%d}"),
        **dict.fromkeys(("SeriesTime", "ContentTime"), f"{now:%H%M%S}"),
    )


def _require_own(
    made: Header, identity: StudyIdentity, evidence: Sequence[Instance], known: set[str]
) -> None:
    """Check the very bytes that will be sent: one patient, one study, and no reference to anything else."""
    study_uid = evidence[0].study_uid
    is_own = Tags((made,)).text("PatientID") == identity.patient.id
    is_own &= all(instance.study_uid == study_uid for instance in evidence)
    is_own &= _uids_within(made, "StudyInstanceUID") == {study_uid}
    is_own &= _uids_within(made, "ReferencedSOPInstanceUID") <= known
    if not is_own:
        raise Refused(_WITHHELD)


def _uids_within(header: Header, keyword: str) -> set[str]:
    """Find this UID element's values at any depth, by its heading in explicit little endian."""
    tag = Tag(keyword)
    _, *rests = header.content.split(struct.pack("<HH2s", tag.group, tag.element, b"UI"))
    return {
        rest[2 : 2 + int.from_bytes(rest[:2], "little")].decode("latin-1").rstrip("\0 ") for rest in rests
    }
