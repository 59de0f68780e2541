import io
import re
from dataclasses import replace
from datetime import datetime

import highdicom as hd
import numpy as np
import pydicom
import pytest
from skimage.draw import polygon2mask

from cbir_node.deflating import inflate
from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.dicom.report.content import ReportContent
from cbir_node.dicom.report.objects import report_objects
from cbir_node.dicom.volumes.arrival import stated_identity
from cbir_node.errors import Refused
from cbir_node.store.queries import cases, labels, studies
from testkit.programs import assert_valid, run
from testkit.studies import altered, block, chest, entries, only, pet_ct, write

UID = SyntheticStudy.numbered(1).uid
EMPTY = ReportContent(revision=1, models={"thorax": "0"})


def reported(sources):
    identity = stated_identity(sources[0].instances[0])
    return report_objects(EMPTY, identity, sources, now=datetime(2025, 1, 1))


def validated(folder, files):
    """DCMTK's rendering of the SR."""
    for name, content in zip(("sr", "page"), files, strict=True):
        (folder / name).write_bytes(content)
    assert_valid(folder / "page")
    decoded = pydicom.dcmread(folder / "sr")
    decoded.decode()
    assert encoded(decoded) == files[0], "pydicom would encode it otherwise"
    return assert_valid(folder / "sr")


def test_a_study_with_no_finding_gets_a_valid_report(bench, tmp_path):
    assert bench.analyze(pet_ct(1, pattern=None))["findings"] == []
    assert "No finding was detected" in validated(tmp_path, bench.reports(UID)[0])


def test_a_study_with_no_similar_case_gets_a_valid_report_whose_outlines_hold_the_lesion(bench, tmp_path):
    images = pet_ct(1)
    (finding,) = bench.analyze(images)["findings"]
    assert "The index is empty" in validated(tmp_path, bench.reports(UID)[0])

    (group,) = hd.sr.srread(tmp_path / "sr").content.get_volumetric_roi_measurement_groups()
    slices, inside = {image.SOPInstanceUID: image for image in images}, []
    hottest = max(image.pixel_array.max() * image.RescaleSlope for image in only("PT", images))
    for region in group.roi:
        image = slices[region.ContentSequence[0].referenced_sop_instance_uid]
        mask = polygon2mask(image.pixel_array.shape, region.value[:, ::-1] - 0.5)
        inside += list(image.pixel_array[mask] * image.RescaleSlope)
    # Outlines have no holes, so they hold a necrotic center that the volume leaves out.
    assert 0.999 < len(inside) * chest().pet.grid.voxel_ml / finding["volume_ml"] < 1.15
    assert max(inside) * chest().pet.values.max() / hottest == pytest.approx(finding["suv_max"], rel=1e-3)


def test_placeholders_and_absent_identifiers_are_analyzed_and_reported(bench, tmp_path):
    blanks = {
        "PatientName": "",
        "PatientBirthDate": None,
        "AccessionNumber": None,
        "StudyID": None,
        "PatientSex": "U",
    }
    assert bench.analyze(altered(pet_ct(1), StudyDate="***", SeriesDate="***", **blanks))["findings"]
    assert "SUVbw" in validated(tmp_path, bench.reports(UID)[0])


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Jürgen"),
        ("ISO_IR 144", "Иванов^Пётр"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
    ],
)
def test_names_round_trip(character_set, name, tmp_path):
    sources = entries(
        write(tmp_path / "in", altered(block("CT"), SpecificCharacterSet=character_set, PatientName=name))
    )
    validated(tmp_path, [inflate(made.deflated) for made in reported(sources)])
    assert all(
        f"[{name}]" in run("dcmdump", "+P", "PatientName", tmp_path / file).stdout for file in ("sr", "page")
    )


@pytest.mark.parametrize(
    "change", [{"PatientID": "OTHER"}, {"PatientName": "Other^One"}, {"StudyInstanceUID": "1.2.3"}]
)
def test_a_report_that_rests_on_someone_elses_image_never_leaves(change, tmp_path):
    sources = entries(write(tmp_path / "own", block("CT"))) + entries(
        write(tmp_path / "other", altered(block("PT"), **change))
    )
    with pytest.raises(Refused, match="another patient or study"):
        reported(sources)


def test_only_a_configured_category_and_an_opted_in_accession_describe_another_patient(bench):
    for number, label in ((2, "stage IIIA"), (3, "Mr. Doe, room 5")):
        study_uid = bench.analyze(pet_ct(number))["study_uid"]
        with bench.node.database.writing() as session:
            labels.set_label(
                session, cases.standing_for(session, studies.by_uid(session, study_uid).id)[0], label
            )
    bench.analyze(pet_ct(1))
    ((report, _),) = bench.reports(UID)
    assert b"That other patient's case was labelled: stage IIIA" in report and not re.search(
        b"Doe|ACC0000[23]", report
    )

    bench.configure(reports__include_accessions=True, reports__title_code="126000")
    ((report, _),) = bench.reports(bench.analyze(pet_ct(4))["study_uid"])
    assert b"accession ACC00002" in report
    assert pydicom.dcmread(io.BytesIO(report)).ConceptNameCodeSequence[0].CodeValue == "126000"


def test_of_several_reconstructions_the_best_is_used_and_the_others_say_why_not(bench):
    study, ct = SyntheticStudy.numbered(1), chest().ct
    thick = replace(
        ct, values=ct.values[::2], index_to_patient_mm=ct.index_to_patient_mm @ np.diag([2.0, 1, 1, 1])
    )
    record = bench.analyze([*synthesize(study, "CT", thick, series=2), *pet_ct(1)])
    (unused,) = [series for series in record["series"] if not series["used"]]
    assert unused["series_uid"] == study.derived_uid("CT", 2) and unused["reason"]
