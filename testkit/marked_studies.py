"""Studies with readers' marks: a tiny series to draw on, and real tumor slices as DICOM."""

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom.sr.codedict import codes
from skimage.measure import find_contours

from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.dicom.files.synthetic_marks import graphic, presentation_state
from cbir_node.dicom.files.tags import dataset_of
from cbir_node.imaging.volume import Grid, Volume
from testkit.studies import altered, marked

GRID = Grid.axial((5, 60, 80), (4, 1, 1), (-40, -30, -8))
CENTER = np.array([50.5, 20.5])
"""The bright ball's column and row on the middle slice, as a graphic counts them."""
CENTER_MM = (10, -10, 0)
RADIUS_MM = 8
CALIPER = CENTER + np.array([[-RADIUS_MM, 0], [RADIUS_MM, 0]])
SILENT = dict.fromkeys(
    ("EchoTime", "RepetitionTime", "InversionTime", "ScanningSequence", "MRAcquisitionType")
)
"""Takes out all that a synthetic MR's header says of its weighting."""


def ball_series(study, number=1, slices=slice(None), **tags):
    """A T2 of the liver by its headers, with one bright ball. `study` is a number or a `SyntheticStudy`."""
    study = SyntheticStudy.numbered(study) if isinstance(study, int) else study
    x, y, z = GRID.axes_mm()
    is_ball = (x - CENTER_MM[0]) ** 2 + (y - CENTER_MM[1]) ** 2 + z**2 <= RADIUS_MM**2
    volume = Volume(np.where(is_ball, 900, 300 + x).astype(np.float32), GRID.index_to_patient_mm)
    images = list(synthesize(study, "MR", volume, series=number))[slices]
    return altered(
        marked(study, images), **{"SeriesDescription": "Ax T2", "BodyPartExamined": "LIVER"} | tags
    )


def state(images, *graphics, number=1, texts=(), compounds=()):
    """A presentation state on the middle image. A graphic is a dataset or a polyline's points."""
    made = presentation_state(
        images[len(images) // 2],
        [one if hasattr(one, "GraphicType") else graphic(one) for one in graphics],
        number,
    )
    (annotation,) = made.GraphicAnnotationSequence
    if not graphics:
        del annotation.GraphicObjectSequence
    if texts:
        annotation.TextObjectSequence = [
            dataset_of(
                UnformattedTextValue=text,
                AnchorPoint=[float(one) for one in place],
                AnchorPointAnnotationUnits="PIXEL",
                AnchorPointVisibility="N",
            )
            for text, place in texts
        ]
    if compounds:
        annotation.CompoundGraphicSequence = list(compounds)
    return made


def segmentation(images, labels, *types):
    """Have highdicom write a SEG, with a segment for each coded type."""
    descriptions = [
        hd.seg.SegmentDescription(number, "segment", codes.SCT.Tissue, code, "MANUAL")
        for number, code in enumerate(types, 1)
    ]
    return hd.seg.Segmentation(
        images, labels.astype(np.uint8), "BINARY", descriptions, hd.UID(), 5, hd.UID(), 1, *"ABCD"
    )


def ball(images):
    """The voxels of the ball in a `ball_series`."""
    return np.array([image.pixel_array for image in images]) > 30_000


def tumor_slice(folder, key):
    """A slice of `brain-tumors` and its outline. The files have no geometry, so it is taken as axial."""
    values, inside = (
        np.asarray(Image.open(next((folder / kind).glob(f"{key}.*"))).convert("L"), np.float32)[None]
        for kind in ("images", "masks")
    )
    matrix = Grid.axial(values.shape, (6, 0.98, 0.98), (-125, -125, 0)).index_to_patient_mm
    return Volume(values, matrix), Volume(inside > 127, matrix)


def tumor_study(folder, key, study, *, as_caliper=False):
    """The slice as an MR whose headers say nothing, and a presentation state with its outline or diameter."""
    image, mask = tumor_slice(folder, key)
    (dataset,) = altered(
        list(synthesize(study, "MR", image)), **SILENT, SeriesDescription="", StudyDescription=""
    )
    line = max(find_contours(np.pad(mask.values[0], 1), 0.5), key=len)[:, ::-1] - 0.5
    if as_caliper:
        apart = np.linalg.norm(line[:, None] - line, axis=2)
        line = line[list(np.unravel_index(apart.argmax(), apart.shape))]
    return [dataset, presentation_state(dataset, [graphic(line)])]


def spot(image, point_mm):
    """A square of 15 mm on one slice."""
    number, row, column = np.rint(image.grid.to_index(point_mm)).astype(int)
    rows, columns = np.ceil(7 / image.grid.spacing_mm[1:]).astype(int)
    box = slice(number, number + 1), slice(row - rows, row + rows), slice(column - columns, column + columns)
    crop = image.cropped(box)
    return crop.with_values(np.ones(crop.values.shape, bool))
