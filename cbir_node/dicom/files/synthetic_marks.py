"""A presentation state with a reader's calipers or outlines, as a PACS would save it, for made-up studies."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset, FileMetaDataset, uid

from cbir_node.dicom.files.instances import PATIENT_KEYWORDS
from cbir_node.dicom.files.tags import dataset_of

_COPIED = (
    "SpecificCharacterSet",
    *PATIENT_KEYWORDS,
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)


def graphic(points: ArrayLike, graphic_type: str = "POLYLINE", units: str = "PIXEL") -> Dataset:
    """Make a graphic from (n, 2) columns and rows, counted from the image's top left corner."""
    numbers = np.ravel(points).astype(float).tolist()
    made = dataset_of(
        GraphicAnnotationUnits=units,
        GraphicDimensions=2,
        NumberOfGraphicPoints=len(numbers) // 2,
        GraphicData=numbers,
        GraphicType=graphic_type,
    )
    if graphic_type in ("CIRCLE", "ELLIPSE") or (len(numbers) > 2 and numbers[:2] == numbers[-2:]):
        made.GraphicFilled = "N"
    return made


def presentation_state(image: Dataset, graphics: Sequence[Dataset], number: int = 1) -> Dataset:
    """Make a state that draws on one image. Its UIDs follow from the image's and from `number`."""
    reference = dataset_of(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )
    area = dataset_of(
        DisplayedAreaTopLeftHandCorner=[1, 1],
        DisplayedAreaBottomRightHandCorner=[image.Columns, image.Rows],
        PresentationSizeMode="SCALE TO FIT",
        PresentationPixelSpacing=image.PixelSpacing,
    )
    state = dataset_of(
        **{keyword: image.get(keyword) for keyword in _COPIED if keyword in image},
        SOPClassUID=uid.GrayscaleSoftcopyPresentationStateStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[image.SOPInstanceUID, f"state {number}"]),
        SeriesInstanceUID=uid.generate_uid(entropy_srcs=[image.SOPInstanceUID, f"series {number}"]),
        Modality="PR",
        Manufacturer="Synthetic",
        SeriesNumber=900 + number,
        InstanceNumber=1,
        Laterality=None,
        ContentLabel="MEASUREMENTS",
        ContentDescription="",
        ContentCreatorName="",
        PresentationCreationDate=image.StudyDate,
        PresentationCreationTime="120000",
        PresentationLUTShape="IDENTITY",
        ReferencedSeriesSequence=[
            dataset_of(SeriesInstanceUID=image.SeriesInstanceUID, ReferencedImageSequence=[reference])
        ],
        DisplayedAreaSelectionSequence=[area],
        GraphicLayerSequence=[dataset_of(GraphicLayer="READER", GraphicLayerOrder=1)],
        GraphicAnnotationSequence=[
            dataset_of(
                ReferencedImageSequence=[reference],
                GraphicLayer="READER",
                GraphicObjectSequence=list(graphics),
            )
        ],
    )
    state.file_meta = FileMetaDataset()
    state.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return state
