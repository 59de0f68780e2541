"""The lesions that are outlined in an RT structure set, as masks."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.volumes.annotations import Annotation, Content, references, subject_of
from cbir_node.dicom.volumes.frames import frames_of
from cbir_node.errors import NotEligible
from cbir_node.imaging.polygons import filled_polygons
from cbir_node.imaging.volume import Volume

_NO_LESION_TYPES = ("PTV", "CTV", "EXTERNAL", "AVOIDANCE", "DOSE_REGION", "CONTROL")
_PIXEL_MM, _MOST_PIXELS = 0.5, 256
_SAME_PLANE_MM = 0.05
_MOST_PLANES = 2000


def read_structures(tags: Tags) -> Content:
    """Read each structure. Planning systems often call every one an organ, so its name counts too."""
    observations = tags.items("RTROIObservationsSequence")
    types = {one.number("ReferencedROINumber"): one.text("RTROIInterpretedType") for one in observations}
    outlined = {one.number("ReferencedROINumber"): one for one in tags.items("ROIContourSequence")}
    content: Content = []
    for structure in tags.items("StructureSetROISequence"):
        number, name = structure.number("ROINumber"), structure.text("ROIName")
        subject = subject_of(f"{name}, GTV" if types.get(number) == "GTV" else name)
        if subject is None or types.get(number) in _NO_LESION_TYPES:
            content.append(name)
        elif number in outlined:
            contours = [
                contour
                for contour in outlined[number].items("ContourSequence")
                if contour.text("ContourGeometricType") in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
            ]
            images = references(
                [one for contour in contours for one in contour.items("ContourImageSequence")]
            )
            frame_uid = structure.text("ReferencedFrameOfReferenceUID")
            content.append(Annotation(subject, tuple(images), frame_uid, (), partial(_mask, contours)))
    return content


def _mask(contours: list[Tags], images: Mapping[str, Instance]) -> Volume | None:
    polygons = [np.reshape(contour.numbers("ContourData"), (-1, 3)) for contour in contours]
    if not (polygons := [polygon for polygon in polygons if len(polygon) >= 3]):
        return None
    source = images.get(contours[0].item("ContourImageSequence").text("ReferencedSOPInstanceUID"))
    thickness_mm = frames_of(source)[0].tags.number("SliceThickness") if source else None
    mask = _filled(polygons, thickness_mm or 1.0)
    return mask if mask.values.any() else None


def _filled(polygons: list[NDArray[np.float64]], thickness_mm: float) -> Volume:
    """Fill closed contours to make a mask.

    A contour inside another is a hole. Slices are as far apart as the two nearest contours.
    """
    areas = [np.cross(one - one[0], np.roll(one, -1, axis=0) - one[0]).sum(axis=0) for one in polygons]
    normal = max(areas, key=np.linalg.norm)
    if not normal.any():
        raise NotEligible("The contours enclose nothing.")
    normal = normal / np.linalg.norm(normal)
    down = np.cross(normal, np.eye(3)[np.abs(normal).round(3).argmin()])
    axes = np.column_stack(
        [normal, down / np.linalg.norm(down), np.cross(down, normal) / np.linalg.norm(down)]
    )
    polygons = [polygon @ axes for polygon in polygons]
    heights_mm = np.array([polygon[:, 0].mean() for polygon in polygons])
    gaps_mm = np.diff(np.sort(heights_mm))
    step_mm = min(gaps_mm[gaps_mm > _SAME_PLANE_MM], default=thickness_mm)
    points_mm = np.concatenate(polygons)
    pixel_mm = max(_PIXEL_MM, np.ptp(points_mm[:, 1:], axis=0).max() / _MOST_PIXELS)
    spacing_mm = np.array([step_mm, pixel_mm, pixel_mm])
    origin_mm = np.array([heights_mm.min(), *(points_mm[:, 1:].min(axis=0) - pixel_mm / 2)])
    shape = np.rint((points_mm.max(axis=0) - origin_mm) / spacing_mm).astype(int) + 1
    if shape[0] > _MOST_PLANES:
        raise NotEligible(f"A structure spans {shape[0]:,} planes; the limit is {_MOST_PLANES:,}.")
    values = filled_polygons(
        tuple(shape), ((one - origin_mm) / spacing_mm for one in polygons), with_holes=True
    )
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([axes * spacing_mm, axes @ origin_mm])
    return Volume(values, matrix)
