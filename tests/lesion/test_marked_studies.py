"""A study with readers' marks, from its arrival to its report."""

import copy
import io
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from cbir_node.analyses.lesion.analysis import MarkedLesions
from cbir_node.analyses.lesion.declaration import LESION
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.dicom.files.synthesis import SyntheticStudy, caliper_state, synthesize
from cbir_node.dicom.files.synthetic_marks import graphic
from cbir_node.domain.corrections import Corrections, Dismissal
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.footprint import Footprint
from cbir_node.domain.kinds import Correction
from cbir_node.domain.result import Result
from cbir_node.domain.study import Mark, StudyImages, Subject
from cbir_node.errors import Refused
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.services.admin.settling import open_conflicts
from cbir_node.services.history.reading import history_of
from cbir_node.services.intake.identity import change_identity
from cbir_node.services.intake.queue import analyze_again
from cbir_node.services.intake.retention import drop_dicom, purge_expired
from cbir_node.services.learning.labels import import_labels
from cbir_node.services.pipeline.merging import merge
from cbir_node.services.reader import correcting
from cbir_node.services.reader.drawing import Drawing
from cbir_node.store.queries import studies, volumes
from cbir_node.store.tables.readers import CorrectionRow
from testkit.marked_studies import CALIPER, CENTER, CENTER_MM, GRID, ball, ball_series, segmentation, state
from testkit.programs import assert_valid, run
from testkit.sites import Bench
from testkit.studies import altered, images_of, write
from testkit.study_folders import read_study
from testkit.volumes import series
from testkit.written_reports import text_sr
from tests.web.support import OPERATOR

CIRCLE = graphic([CENTER, CALIPER[1]], "CIRCLE")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "bench", reports__send_outlines=True)


def marked_ball(number, **tags):
    images = ball_series(number, **tags)
    return [*images, state(images, CALIPER)]


def findings(tmp_path, objects):
    return MarkedLesions().analyze(read_study(write(tmp_path / "study", objects))).findings


def test_only_like_is_compared_with_like_and_the_report_says_so(bench, tmp_path):
    others = {"BodyPartExamined": "KNEE"}, {"SeriesDescription": "Ax T1"}, {"SeriesDescription": "T1 post Gd"}
    for number, tags in enumerate([{}, *others], 1):
        assert not bench.analyze(marked_ball(number, **tags))["similar"]
    record = bench.analyze(marked_ball(5, slices=slice(2, 3)))
    assert [case["study_uid"] for case in record["similar"]] == [SyntheticStudy.numbered(1).uid]
    (finding,) = record["findings"]
    assert (finding["diameter_mm"], finding["volume_ml"], finding["body_part"]) == (16, None, "abdomen")
    (tmp_path / "sr").write_bytes(bench.reports(record["study_uid"])[0][0])
    assert "only with marked lesions on MR of the abdomen, T2." in assert_valid(tmp_path / "sr")


def test_marks_count_whether_they_come_before_or_after_their_images(bench):
    *images, mark = marked_ball(1)
    assert bench.analyze(images)["state"] == "not_eligible"
    assert len(bench.analyze([mark])["findings"]) == 1
    *images, mark = marked_ball(2)
    alone = bench.analyze([mark])
    assert alone["state"] == "not_eligible" and "have not arrived" in alone["series"][0]["reason"]
    assert len(bench.analyze(images)["findings"]) == 1


def test_a_mark_that_names_another_patient_is_not_used(bench):
    *images, own = marked_ball(1)
    elsewhere = np.roll(ball(images), -30, axis=2)
    others = [state(images, CALIPER + 20, number=2), segmentation(images, elsewhere, codes.SCT.Neoplasm)]
    others = altered(copy.deepcopy(others), PatientID="OTHER", PatientName="Other^Person")
    (finding,) = bench.analyze([*images, own, *others])["findings"]
    assert finding["center_mm"] == pytest.approx(CENTER_MM, abs=1)


@pytest.mark.parametrize("is_purged", [False, True])
def test_the_images_state_the_studys_identity_though_a_mark_came_first(bench, is_purged):
    *images, mark = marked_ball(1)
    name = str(mark.PatientName) + "x"
    bench.analyze(altered([mark], AccessionNumber="OLD", StudyDate="20200101", PatientName=name))
    if is_purged:
        assert purge_expired(bench.node, before=bench.time)
    record, study = (
        bench.analyze([*images, state(images, CALIPER)] if is_purged else images),
        SyntheticStudy.numbered(1),
    )
    assert len(record["findings"]) == 1 and not record["set_aside"]
    report = pydicom.dcmread(io.BytesIO(bench.reports(study.uid)[-1][0]))
    assert (report.AccessionNumber, report.StudyDate) == (study.accession, f"{study.day:%Y%m%d}")
    assert report.PatientName == study.patient.name


@pytest.mark.parametrize("is_one_association", [False, True])
def test_another_patients_documents_that_came_first_are_set_aside(bench, is_one_association):
    *images, own = marked_ball(1)
    others = [state(images, CALIPER + 20, number=2), text_sr(SyntheticStudy.numbered(1), "Not hers.")]
    altered(others, PatientID="OTHER", PatientName="Other^Person", PatientAge="003Y")
    if not is_one_association:
        bench.analyze(others)
    record = bench.analyze([*others[: 2 * is_one_association], *images, own])
    assert record["patient_id"] == images[0].PatientID and record["set_aside"][0]["instances"] == 2
    assert [one["center_mm"] for one in record["findings"]] == [pytest.approx(CENTER_MM, abs=1)]
    assert [one["images"]["patient_id"] for one in open_conflicts(bench.node)] == ["OTHER"]
    assert not history_of(bench.node, OPERATOR, record["retrieval"][0]["key"])[1].entries
    with bench.node.database.reading() as session:
        study = studies.require(session, record["log_id"])
    assert study.age_years > 3 and not study.identity.former


def test_a_state_without_graphics_starts_no_analysis(bench):
    images = marked_ball(1)
    bench.analyze(images)
    window = state(images[:-1], number=2)
    del window.GraphicAnnotationSequence
    bench.receive([window])
    assert bench.record(window.StudyInstanceUID)["state"] == "analyzed"


def test_several_marks_of_one_lesion_are_one_finding_with_the_best_outline(tmp_path):
    images, other = ball_series(1), ball_series(1, 2, SeriesDescription="Ax T1")
    probe = graphic([CENTER, CENTER + 2], "CIRCLE")
    marks = [
        state(images, CALIPER, probe),
        state(images[1:], CALIPER * 0.9 + CENTER * 0.1, number=2),
        state(other, CIRCLE),
        segmentation(images, ball(images), codes.SCT.Mass),
    ]
    (found,) = findings(tmp_path, [*images, *other, *marks])
    assert found.center_mm == pytest.approx(CENTER_MM) and found.measurements["diameter_mm"] == 16
    assert found.measurements["volume_ml"] == pytest.approx(ball(images).sum() * GRID.voxel_ml)


def test_lesions_apart_stay_apart_also_in_one_segment_or_another_frame_of_reference(tmp_path):
    images, other = ball_series(1), ball_series(1, 2, FrameOfReferenceUID="1.2.3")
    labels = ball(images)
    labels[1:3, 40:50, 10:20] = True
    objects = [*images, *other, segmentation(images, labels, codes.SCT.Mass), state(other, CALIPER)]
    assert sorted(one.center_mm[0] for one in findings(tmp_path, objects)) == pytest.approx(
        [-25.5, 10, 10], abs=1
    )


@pytest.mark.parametrize("frames", [("1.2.3", "1.2.4"), (None, None)], ids=["two frames", "none stated"])
def test_what_is_said_of_a_lesion_stays_off_one_at_its_coordinates_in_another_space(bench, frames):
    first, second = (ball_series(1, n, FrameOfReferenceUID=frame) for n, frame in enumerate(frames, 1))

    def listed():
        bench.wait(1000)
        return {
            one["series_number"] % 10: one["id"]
            for one in bench.record(first[0].StudyInstanceUID)["findings"]
        }

    record = bench.analyze([*first, *second, state(first, CALIPER), state(second, CALIPER, number=2)])
    ids, study_id = listed(), record["log_id"]
    for gone, stays in ((1, 2), (2, 1)):
        dismissal = correcting.dismiss(bench.node, OPERATOR, study_id, ids[gone])
        assert listed() == {stays: ids[stays]}
        correcting.undo(bench.node, OPERATOR, study_id, dismissal)
        assert listed() == ids
    correcting.dismiss(bench.node, OPERATOR, study_id, ids[1])
    correcting.keep(bench.node, OPERATOR, study_id, Drawing(second[0].SeriesInstanceUID, [CENTER_MM]))
    assert list(listed()) == [2]


def test_outlines_on_neighboring_slices_make_a_volume(tmp_path):
    images = ball_series(1)
    marks = [state(images[n : n + 1], CIRCLE) for n in (1, 2, 3)]
    (found,) = findings(tmp_path, [*images, *marks])
    assert found.measurements["volume_ml"] == pytest.approx(3 * 4 * np.pi * 8**2 / 1000, rel=0.05)


def test_a_sagittal_slice_is_measured_and_shown_in_its_own_plane(tmp_path):
    images = altered(ball_series(1, slices=slice(2, 3)), ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    oval = graphic([*CALIPER, CENTER - (0, 4), CENTER + np.array([0, 4])], "ELLIPSE")
    analysis = MarkedLesions()
    (case,) = analysis.analyze(read_study(write(tmp_path, [*images, state(images, oval)]))).cases
    measured = case.findings[0].measurements
    assert (measured["diameter_mm"], measured["short_diameter_mm"]) == pytest.approx((16, 8), abs=1)
    assert analysis.closeups(case)[0].plane == "sagittal" and case.key_images[0].sides == ("A", "P")
    assert case.key_images[0].rgb[160, 160, 0] > 200 > case.key_images[0].rgb[10, 10, 0]


def test_a_lung_nodules_mark_stays_with_the_nodule_analysis(bench):
    made = nodule_study(2, [Design(14, "well-circumscribed", "solid")], pixel_mm=1.4)
    images = images_of(1, CT=made.ct)
    center_mm = np.array(made.nodules[0].center_mm)
    body = made.ct.values[round(made.ct.grid.to_index(center_mm)[0])] > -300
    row = np.flatnonzero(body[:, body.shape[1] // 2])[0] + 6
    in_wall_mm = made.ct.grid.to_patient([made.ct.grid.to_index(center_mm)[0], row, body.shape[1] // 2])
    across = np.array([[-6, 0, 0], [6, 0, 0]])
    marks = [
        caliper_state(images, made.ct, place + across, n) for n, place in enumerate((center_mm, in_wall_mm))
    ]
    record = bench.analyze([*images, *marks])
    assert [one["analysis"] for one in record["retrieval"]] == ["nodule", "lesion"]
    assert record["findings"][1]["center_mm"] == pytest.approx(in_wall_mm, abs=3)
    assert record["findings"][1]["body_part"] == "chest"
    segments = pydicom.dcmread(io.BytesIO(bench.reports(record["study_uid"])[0][2])).SegmentSequence
    assert [one.SegmentAlgorithmName for one in segments] == ["cbir-node nodule", "cbir-node lesion"]


def test_a_kept_outline_is_replayed_and_overrules_the_files(bench):
    images = marked_ball(1)
    record = bench.analyze(images)
    mask = Volume(ball(images[:-1]), GRID.index_to_patient_mm)
    with bench.node.database.writing() as session:
        row = CorrectionRow(kind=Correction.OUTLINE, series_uid=images[0].SeriesInstanceUID, actor="ana")
        row.study_id, row.frame_of_reference_uid, row.name = (
            record["log_id"],
            images[0].FrameOfReferenceUID,
            "",
        )
        row.center_mm, row.outline = list(CENTER_MM), volumes.pack(mask)
        session.add(row)
        analyze_again(session, studies.require(session, record["log_id"]), bench.time)
    bench.wait()
    (finding,) = bench.record(record["study_uid"])["findings"]
    assert finding["volume_ml"] == pytest.approx(mask.values.sum() * GRID.voxel_ml)
    assert finding["id"] == record["findings"][0]["id"]


def test_the_seg_is_valid_and_others_read_the_same_voxels(bench, tmp_path):
    study, turn = SyntheticStudy.numbered(1), np.eye(4)
    turn[:3, :3] = [[1, 0, 0], [0, 0.8, -0.6], [0, 0.6, 0.8]]
    inside = np.zeros((5, 21, 19), bool)  # its frames do not end on whole bytes
    inside[1:4, 5:12, 3:14], inside[2, 12:15, 3:6] = True, True
    volume = Volume(300 + 600 * inside.astype(np.float32), turn @ GRID.index_to_patient_mm)
    images = list(synthesize(study, "MR", volume))
    bench.analyze([*images, segmentation(images, inside, codes.SCT.Mass)])
    (path := tmp_path / "seg").write_bytes(bench.reports(study.uid)[0][2])
    assert "Finding 1" in assert_valid(path)

    uids = [image.SOPInstanceUID for image in images[1:4]]
    assert (hd.seg.segread(path).get_pixels_by_source_instance(uids)[..., 0] == inside[1:4]).all()
    placed = hd.seg.segread(path).get_volume(combine_segments=True)
    assert (resample(Volume(placed.array > 0, placed.affine), volume.grid).values == inside).all()
    run("dcmdump", "+W", tmp_path, path)
    (raw,) = tmp_path.glob("seg*.raw")
    bits = np.unpackbits(np.frombuffer(raw.read_bytes(), np.uint8), bitorder="little")
    assert (bits[: inside[1:4].size] == inside[1:4].ravel()).all()


def test_the_seg_names_no_other_patient_is_off_by_default_and_is_never_read_back(bench, tmp_path):
    bench.configure(reports__include_accessions=True)
    prior = bench.analyze(marked_ball(1))
    images = marked_ball(2)
    record = bench.analyze(images)
    sr, _, seg = bench.reports(record["study_uid"])[0]
    assert b"ACC00001" in sr
    assert not any(
        text.encode() in seg
        for text in ("ACC00001", "SYN00001", prior["study_uid"], record["similar"][0]["key"])
    )
    copies = altered(
        [pydicom.dcmread(io.BytesIO(one)) for one in (sr, seg)], Manufacturer="A PACS that rewrites it"
    )
    assert read_study(write(tmp_path / "back", [*images[:-1], *copies])).load_marks() == ()
    bench.configure(reports__send_outlines=None)
    assert len(bench.reports(bench.analyze(marked_ball(3))["study_uid"])[0]) == 2


def test_a_corrected_name_reaches_the_seg_after_the_images_are_gone(bench):
    record = bench.analyze(marked_ball(1))
    with bench.node.database.writing() as session:
        study = studies.require(session, record["log_id"])
        drop_dicom(bench.node, session, study)
        renamed = replace(study.identity, patient=replace(study.patient, name="Other^Name"))
        change_identity(session, study, renamed, bench.time)
    bench.wait()
    first, second = (pydicom.dcmread(io.BytesIO(one[2])) for one in bench.reports(record["study_uid"]))
    assert second.PatientName == "Other^Name" and second.PixelData == first.PixelData
    assert second.SOPInstanceUID != first.SOPInstanceUID


def test_each_part_of_the_body_has_its_own_categories(bench):
    bench.configure(labels__lesion=["benign"], labels__lesion_by_part__head=["glioma"])
    labels = bench.node.settings.labels
    assert labels.of("lesion", "head") == ("benign", "glioma")
    assert labels.of("lesion", "limb") == ("benign", *LESION.labels_by_part["limb"])
    assert {"glioma", "sarcoma"} < set(labels.of("lesion"))
    with pytest.raises(Refused, match="Did you mean head"):
        bench.configure(labels__lesion_by_part__haed=["glioma"])


def test_a_label_file_may_give_only_the_categories_of_the_lesions_part(bench):
    for number in (1, 2):
        bench.analyze(marked_ball(number))
    (path := bench.folder / "labels.csv").write_text(
        "accession,label\nACC00001,hepatocellular carcinoma\nACC00002,glioma\n"
    )
    done = import_labels(bench.node, path)
    assert done.labelled == 1 and '"glioma" is not one of' in done.unmatched[0]
    assert bench.record(SyntheticStudy.numbered(1).uid)["findings"][0]["label"] == "HCC"


def drawn(**lines):
    """The one finding for lines in the patient's space, on a series of 1 mm slices."""
    grid = Grid.axial((41, 60, 60), 1, (-30, -30, -20))
    image = Volume(np.full(grid.shape, 100, np.float32), grid.index_to_patient_mm)
    mark = Mark("SR", "1.2", (0, 0, 0), None, series=series("MR", "MR", image), **lines)
    (found,) = MarkedLesions().analyze(StudyImages((), lambda: (mark,))).findings
    return found.measurements


def test_outlines_that_skip_slices_give_the_whole_volume():
    square = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0), (-1, -1, 0)]) * 5.5
    outlines_mm = tuple(square + np.array([0, 0, z]) for z in (-5, 0, 5))
    assert drawn(outlines_mm=outlines_mm)["volume_ml"] == pytest.approx(11 * 11 * 15 / 1000)


def test_only_a_caliper_across_the_first_is_the_short_axis():
    x, y, z = (np.outer((-0.5, 0.5), axis) for axis in np.eye(3))
    measured = drawn(calipers_mm=(36 * z, 30 * x, 30 * x, 20 * y))
    assert (measured["diameter_mm"], measured["short_diameter_mm"]) == (30, 20)
    assert drawn(calipers_mm=(12 * x,), subject=Subject.LYMPH_NODE)["short_diameter_mm"] == 12


def test_a_segment_on_a_series_with_a_gap_is_not_cut_down_to_one_slice(bench):
    images = ball_series(1)
    record = bench.analyze([images[0], *images[2:], segmentation(images, ball(images), codes.SCT.Mass)])
    assert record["state"] == "not_eligible" and "A slice is missing" in record["reason"]


@pytest.mark.parametrize("states_its_step", [False, True])
def test_key_slices_in_one_segment_stay_one_slice_thick(tmp_path, states_its_step):
    images, labels = ball_series(1), np.zeros(GRID.shape, bool)
    labels[1, 10:20, 10:20] = labels[3, 40:50, 60:70] = True
    made = segmentation(images, labels, codes.SCT.Mass)
    measures = made.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
    altered(measures, SpacingBetweenSlices=4 if states_its_step else None)
    assert [one.measurements.get("area_mm2") for one in findings(tmp_path, [*images, made])] == [100, 100]


def test_a_mark_confirms_an_earlier_finding_in_its_own_frame_of_reference_only():
    mask = Volume(np.ones((3, 9, 9), bool), GRID.index_to_patient_mm)

    def result(frame_uid, **more):
        found = Finding("node", "node", (0, 0, 0), **more)
        return Result((found,), (), (), {}, {0: Outline("1", mask, None, frame_uid)})

    def merged(frame_uid):
        results = {
            "thorax": result("1.2", measurements={"volume_ml": 1}, doubtful=True),
            "lesion": result(frame_uid, measurements={"diameter_mm": 9}),
        }
        return merge(results, dict.fromkeys(results)).findings

    (one,) = merged("1.2")
    assert one.measurements == {"volume_ml": 1, "diameter_mm": 9} and not one.doubtful
    assert len(merged("1.3")) == 2


def test_a_ring_that_is_drawn_again_is_no_longer_dismissed():
    apart = np.hypot(*np.indices((41, 41)) - 20)[None]
    ring = Volume((apart > 15) & (apart < 20), GRID.index_to_patient_mm)
    log = [Dismissal((("lesion", Footprint.of_mask(ring)),)), Mark.of_mask("1", "1.2", ring)]
    assert not Corrections.of(log).dismissals
