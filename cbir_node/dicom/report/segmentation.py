"""A report's outlines as DICOM SEG: one object for each image series, on that series' own pixels."""

from collections.abc import Iterator, Mapping

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from cbir_node.dicom.files.instances import MANUFACTURER
from cbir_node.dicom.files.tags import dataset_of, decimal_strings
from cbir_node.dicom.report.content import DISCLAIMER, ReportContent
from cbir_node.dicom.report.patches import Patch, patches
from cbir_node.dicom.report.sr import tracking_uid
from cbir_node.dicom.volumes.frames import Frame
from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.domain.quantities import Concept

_ABNORMAL = ("49755003", "SCT", "Morphologically Abnormal Structure")
_SOURCE = ("121322", "DCM", "Source image for image processing operation")
_SEGMENTATION = ("113076", "DCM", "Segmentation")
_SEGMENT_NUMBER, _SEGMENT_IDENTIFICATION = 0x0062000B, 0x0062000A
_IMAGE_POSITION, _PLANE_POSITION = 0x00200032, 0x00209113
_CYAN, _VIOLET = [59_000, 22_000, 27_000], [42_000, 46_000, 18_500]
"""In CIELab, as the outlines on the report's page."""


def segmentations(content: ReportContent, stacks: Mapping[str, Stack]) -> Iterator[Dataset]:
    """Build the SEGs, without the patient. Each finding that has an outline is one segment."""
    for number, (series_uid, stack) in enumerate(stacks.items()):
        outlined = {
            index: own
            for index, outline in content.outlines.items()
            if outline.series_uid == series_uid and index in content.findings
            if (own := dict(patches(outline.on_series, stack)))
        }
        if outlined:
            made = _segmentation(content, stack, outlined)
            made.SeriesNumber = 9002 + number
            yield made


def _segmentation(
    content: ReportContent, stack: Stack, outlined: Mapping[int, Mapping[int, Patch]]
) -> Dataset:
    first, dimensions_uid = stack.frames[0], hd.UID()
    places = sorted({place for own in outlined.values() for place in own})
    images = dict.fromkeys(stack.frames[place].instance for place in places)
    is_lossy = any(image.is_lossy for image in images)
    made = dataset_of(
        SOPClassUID=uid.SegmentationStorage,
        SOPInstanceUID=hd.UID(),
        StudyInstanceUID=first.instance.study_uid,
        SeriesInstanceUID=hd.UID(),
        Modality="SEG",
        InstanceNumber=content.revision,
        DeviceSerialNumber="0",
        FrameOfReferenceUID=stack.frame_of_reference_uid
        or first.tags.text("FrameOfReferenceUID")
        or hd.UID(),
        PositionReferenceIndicator="",
        ImageType=["DERIVED", "PRIMARY"],
        ContentLabel="FINDINGS",
        ContentDescription="Unverified and machine-made. Not a diagnosis.",
        ContentCreatorName="",
        SegmentationType="BINARY",
        LossyImageCompression="01" if is_lossy else "00",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=first.shape[0],
        Columns=first.shape[1],
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        NumberOfFrames=sum(map(len, outlined.values())),
        SegmentSequence=[
            _segment(content, index, n, first.instance.study_uid) for n, index in enumerate(outlined, 1)
        ],
        DimensionOrganizationSequence=[dataset_of(DimensionOrganizationUID=dimensions_uid)],
        DimensionIndexSequence=[
            dataset_of(
                DimensionOrganizationUID=dimensions_uid,
                DimensionIndexPointer=tag,
                FunctionalGroupPointer=group,
            )
            for tag, group in ((_SEGMENT_NUMBER, _SEGMENT_IDENTIFICATION), (_IMAGE_POSITION, _PLANE_POSITION))
        ],
        ReferencedSeriesSequence=[
            dataset_of(
                SeriesInstanceUID=first.instance.series_uid,
                ReferencedInstanceSequence=[
                    dataset_of(ReferencedSOPClassUID=one.sop_class, ReferencedSOPInstanceUID=one.uid)
                    for one in images
                ],
            )
        ],
        SharedFunctionalGroupsSequence=[_shared_groups(stack)],
        PerFrameFunctionalGroupsSequence=[
            _frame_groups(stack.frames[place], number, places.index(place) + 1)
            for number, own in enumerate(outlined.values(), 1)
            for place in own
        ],
    )
    made.add_new(
        "PixelData", "OB", _bits([one for own in outlined.values() for one in own.values()], first.shape)
    )
    made.file_meta = FileMetaDataset()
    return made


def _segment(content: ReportContent, index: int, number: int, study_uid: str) -> Dataset:
    finding = content.findings[index]
    # A viewer shows the label alone, which is short, so the doubt comes before the name.
    label = f"Finding {index + 1}{' (doubtful)' * finding.doubtful}: {finding.name}"
    return dataset_of(
        SegmentNumber=number,
        SegmentLabel=label[:64].strip(),
        SegmentDescription=f"{content.finding_heading(index)}. {DISCLAIMER}",
        SegmentAlgorithmType="SEMIAUTOMATIC" if finding.attributes.get("source") == "marked" else "AUTOMATIC",
        SegmentAlgorithmName=f"{MANUFACTURER} {finding.analysis}",
        SegmentedPropertyCategoryCodeSequence=_coded(_ABNORMAL),
        SegmentedPropertyTypeCodeSequence=_coded(content.kind_code(index)),
        RecommendedDisplayCIELabValue=_VIOLET if finding.doubtful else _CYAN,
        TrackingID=content.finding_heading(index),
        TrackingUID=tracking_uid(study_uid, finding),
    )


def _shared_groups(stack: Stack) -> Dataset:
    first, step_mm = stack.frames[0], stack.slices.grid.spacing_mm[0]
    spacing_mm = np.linalg.norm(first.steps_mm, axis=1)
    cosines = (first.steps_mm / spacing_mm[:, None])[::-1].ravel()
    measures = dataset_of(PixelSpacing=decimal_strings(spacing_mm), SliceThickness=decimal_strings([step_mm]))
    if stack.slices.is_regular:
        measures.SpacingBetweenSlices = measures.SliceThickness
    return dataset_of(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[dataset_of(ImageOrientationPatient=decimal_strings(cosines))],
    )


def _frame_groups(frame: Frame, segment: int, position: int) -> Dataset:
    source = dataset_of(
        ReferencedSOPClassUID=frame.instance.sop_class,
        ReferencedSOPInstanceUID=frame.instance.uid,
        PurposeOfReferenceCodeSequence=_coded(_SOURCE),
        SpatialLocationsPreserved="YES",
    )
    if len(frame.tags.layers) > 1:
        source.ReferencedFrameNumber = frame.index + 1
    return dataset_of(
        DerivationImageSequence=[
            dataset_of(SourceImageSequence=[source], DerivationCodeSequence=_coded(_SEGMENTATION))
        ],
        FrameContentSequence=[dataset_of(DimensionIndexValues=[segment, position])],
        PlanePositionSequence=[dataset_of(ImagePositionPatient=decimal_strings(frame.position_mm))],
        SegmentIdentificationSequence=[dataset_of(ReferencedSegmentNumber=segment)],
    )


def _bits(frames: list[Patch], shape: tuple[int, int]) -> bytes:
    """Pack the frames with no gap between them. Eight frames always end on a whole byte."""
    parts = []
    for eight in (frames[start : start + 8] for start in range(0, len(frames), 8)):
        planes = np.zeros((len(eight), *shape), bool)
        for plane, (window, pixels) in zip(planes, eight, strict=True):
            plane[window] = pixels
        parts.append(np.packbits(planes, bitorder="little").tobytes())
    packed = b"".join(parts)
    return packed + bytes(len(packed) % 2)


def _coded(concept: Concept) -> list[Dataset]:
    return [
        dataset_of(**dict(zip(("CodeValue", "CodingSchemeDesignator", "CodeMeaning"), concept, strict=True)))
    ]
