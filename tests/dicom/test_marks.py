import copy
import csv

import highdicom as hd
import numpy as np
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from cbir_node.dicom.files.tags import dataset_of
from cbir_node.domain.study import Subject
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.services.admin.analyze_folders import analyze_files
from testkit.studies import BRIGHT_MM, block, write
from testkit.study_folders import read_study


def test_real_segmentations_lie_on_their_nodules(real_data):
    folder = real_data("chest-ct")
    with (folder / "nodules.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if "0005" in next(iter(row.values()))]
    marks = read_study(folder / "LIDC-IDRI-0005").load_marks()
    centers_mm = np.array([[float(row[key]) for key in ("x_mm", "y_mm", "z_mm")] for row in rows])
    distances = np.linalg.norm(np.array([mark.center_mm for mark in marks])[:, None] - centers_mm, axis=2)
    assert len(marks) == 9 and distances.min(axis=1).max() < 2 and distances.min(axis=0).max() < 2


def report_with(region, finding, images):
    group = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "1"), referenced_region=region, finding_type=finding
    )
    context = hd.sr.ObservationContext()
    content = hd.sr.MeasurementReport(context, codes.LN.CTUnspecifiedBodyRegion, [group])
    return hd.sr.Comprehensive3DSR(images, content, hd.UID(), 5, hd.UID(), 1, manufacturer="Viewer")


@pytest.mark.parametrize("in_3d", [False, True])
def test_a_measurement_report_marks_nodules_and_nothing_else(in_3d, tmp_path):
    images = block("CT")
    source = hd.sr.SourceImageForRegion.from_source_image(images[4])
    region = (
        hd.sr.ImageRegion3D("POINT", np.array([BRIGHT_MM], float), images[0].FrameOfReferenceUID)
        if in_3d
        else hd.sr.ImageRegion("CIRCLE", np.array([[6.5, 5.5], [9.5, 5.5]]), source)
    )
    reports = [report_with(region, finding, images) for finding in (codes.SCT.Nodule, codes.SCT.Lung)]
    (mark,) = read_study(write(tmp_path, images + reports)).load_marks()
    assert mark.center_mm == pytest.approx(BRIGHT_MM) and mark.series_uid == reports[0].SeriesInstanceUID
    assert mark.frame_of_reference_uid == images[0].FrameOfReferenceUID


def test_other_segments_are_listed_as_not_used(tmp_path):
    images = block("CT")
    labels = np.zeros((12, 16, 20), np.uint8)
    labels[3:6, 4:7, 5:8], labels[8:, 10:] = 1, 2
    descriptions = [
        hd.seg.SegmentDescription(number, "segment", codes.SCT.Tissue, code, "MANUAL")
        for number, code in enumerate((codes.SCT.Nodule, codes.SCT.Lung), 1)
    ]
    segmentation = hd.seg.Segmentation(
        images, labels, "BINARY", descriptions, hd.UID(), 5, hd.UID(), 1, *"ABCD"
    )
    assert segmentation.SOPClassUID == uid.SegmentationStorage
    folder = write(tmp_path, [*images, segmentation])
    (mark,) = read_study(folder).load_marks()
    assert mark.center_mm == pytest.approx(
        BRIGHT_MM
    ) and mark.mask.values.sum() * mark.mask.grid.voxel_ml == pytest.approx(0.243)
    records = analyze_files(sorted(folder.iterdir()), {})["series"]
    assert [record["unused_segments"] for record in records if record["modality"] == "SEG"] == [["Lung"]]


def test_a_real_structure_set_marks_its_tumor_and_not_the_node_or_the_landmarks(real_data):
    study = read_study(real_data("chest-ct-hard") / "113_HM10395")
    (mark,) = study.load_marks()
    assert mark.frame_of_reference_uid == study.of("CT")[0].frame_of_reference_uid
    assert mark.center_mm == pytest.approx((62.0, 143.6, -947.5), abs=5)
    assert axial_diameters_mm(mark.mask)[0] == pytest.approx(83.06, abs=0.5)  # between two contour points


def square(half_mm, z_mm):
    x, y, _ = BRIGHT_MM
    corners = [(x + a * half_mm, y + b * half_mm, z_mm) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return dataset_of(ContourGeometricType="CLOSED_PLANAR", ContourData=np.ravel(corners).tolist())


def structure_set(image, structures):
    """Each structure, by its name and type, is a 10 mm square on three slices, with a 4 mm hole in one."""
    contours = [*(square(5, BRIGHT_MM[2] + step) for step in (3, -3, 0)), square(2, BRIGHT_MM[2])]
    dataset = copy.deepcopy(image)
    for keyword in [element.keyword for element in dataset if element.tag.group > 0x20]:
        delattr(dataset, keyword)
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = uid.RTStructureSetStorage
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    dataset.Modality, dataset.SeriesInstanceUID = "RTSTRUCT", uid.generate_uid()
    dataset.StructureSetROISequence = [
        dataset_of(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=image.FrameOfReferenceUID)
        for number, name in enumerate(structures, 1)
    ]
    dataset.RTROIObservationsSequence = [
        dataset_of(ReferencedROINumber=number, RTROIInterpretedType=kind)
        for number, kind in enumerate(structures.values(), 1)
    ]
    dataset.ROIContourSequence = [
        dataset_of(ReferencedROINumber=number + 1, ContourSequence=contours)
        for number in range(len(structures))
    ]
    return dataset


def test_a_structure_set_marks_tumors_with_their_holes_and_no_margin_or_organ(tmp_path):
    images = block("CT")
    tumors = {"GTV-1": "ORGAN", "Nodule No. 1": "", "Primary": "GTV", "GTVn": "GTV"}
    others = {
        "PTV tumor": "",
        "Lungs-GTV": "ORGAN",
        "GTV+5mm": "GTV",
        "Masseter": "",
        "Tumor": "PTV",
    }
    folder = write(tmp_path, [*images, structure_set(images[0], tumors | others)])
    marks = read_study(folder).load_marks()
    assert len(marks) == len(tumors) and sum(mark.subject == Subject.LYMPH_NODE for mark in marks) == 1
    assert marks[0].center_mm == pytest.approx(BRIGHT_MM)
    assert marks[0].mask.values.sum() * marks[0].mask.grid.voxel_ml == pytest.approx(0.852)
    records = analyze_files(sorted(folder.iterdir()), {})["series"]
    assert [one["unused_segments"] for one in records if one["modality"] == "RTSTRUCT"] == [sorted(others)]


def test_a_damaged_structure_set_marks_nothing(tmp_path):
    images = block("CT")
    damaged = structure_set(images[0], {"GTV": "GTV"})
    damaged.ROIContourSequence[0].ContourSequence[0].ContourData = [1, 2, 3, 4]
    assert read_study(write(tmp_path, [*images, damaged])).load_marks() == ()
