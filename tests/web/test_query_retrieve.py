"""DCMTK's clients against the listener, which serves the reports of a small catalog."""

import io
import re
from datetime import date

import pydicom
import pytest
from pynetdicom import AE, build_role, evt

from cbir_node.deflating import deflate
from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.dicom.files.tags import dataset_of
from cbir_node.domain.patient import Patient
from cbir_node.domain.states import State
from cbir_node.store.tables.reports import ReportObjectRow, ReportRow
from cbir_node.store.tables.studies import StudyRow
from testkit.certificates import self_signed
from testkit.programs import assert_valid, free_port, run, storescp
from testkit.sites import Bench, listening
from testkit.studies import block, pet_ct, write
from tests.web.support import audit_rows

REAL = SyntheticStudy(Patient("P1", "", "Müller^Jürgen", "19500101", "M"), "A100", date(2024, 3, 5))
COPIES = 300


def file_copy(session, sr, number):
    """The report's header under another patient and study."""
    day = date(2020, 1 + number % 12, 1 + number // 12)
    patient = Patient(
        f"Q{number}", "", f"Copy^Number{number}=山田^太郎" if number == 7 else f"Copy^Number{number}"
    )
    study = StudyRow(uid=f"2.25.{number}", accession=f"B[{number}]", day=day, description="", source="sent")
    study.patient = patient
    study.state, study.changed_at = State.REPORTED, 0
    session.add(study)
    session.flush()
    sr.PatientID, sr.PatientName, sr.AccessionNumber = patient.id, patient.name, study.accession
    sr.StudyInstanceUID, sr.StudyDate, sr.StudyTime = study.uid, f"{day:%Y%m%d}", f"{number % 24:02}3000"
    sr.SeriesInstanceUID, sr.SOPInstanceUID = f"{study.uid}.1", f"{study.uid}.1.1"
    made = ReportObjectRow(modality="SR", uid=sr.SOPInstanceUID, series_uid=sr.SeriesInstanceUID)
    made.deflated, made.delivery, made.due_at = deflate(encoded(sr)), "sent", 0
    session.add(
        ReportRow(
            study_id=study.id,
            revision=1,
            fingerprint="",
            created_at=0,
            similar=[],
            retrieval=[],
            objects=[made],
        )
    )


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    bench = Bench(
        tmp_path_factory.mktemp("reports"), peers__far__ae_title="FAR", peers__far__host="127.0.0.9"
    )
    bench.analyze(pet_ct(REAL))
    bench.analyze(block("CT"))  # not eligible, so it has no report
    sr = pydicom.dcmread(io.BytesIO(bench.reports(REAL.uid)[0][0]))
    del sr.ContentSequence, sr.CurrentRequestedProcedureEvidenceSequence
    with bench.node.database.writing() as session:
        for number in range(COPIES):
            file_copy(session, sr, number)
    with listening(bench):
        yield bench


def ask(bench, program, *options, level="STUDY", caller="PACS", check=True, **keys):
    keys = {"QueryRetrieveLevel": level, "SpecificCharacterSet": "ISO_IR 192"} | keys
    options += tuple(part for keyword, value in keys.items() for part in ("-k", f"{keyword}={value}"))
    result = run(
        program, "-S", "-aet", caller, "-aec", "CBIR", *options, "127.0.0.1", bench.port, check=check
    )
    return result.stdout + result.stderr


@pytest.fixture
def find(bench, tmp_path):
    def answers(**keys):
        ask(bench, "findscu", "-X", "-od", tmp_path, **{"PatientID": ""} | keys)
        found = [pydicom.dcmread(path) for path in sorted(tmp_path.glob("rsp*"))]
        for path in tmp_path.glob("rsp*"):
            path.unlink()
        return found

    return answers


def test_a_report_is_found_by_accession_at_each_level(find, bench):
    (study,) = find(
        AccessionNumber="A100", PatientName="", ModalitiesInStudy="", NumberOfStudyRelatedInstances=""
    )
    assert (study.StudyInstanceUID, study.PatientName, study.RetrieveAETitle) == (
        REAL.uid,
        "Müller^Jürgen",
        "CBIR",
    )
    assert (study.ModalitiesInStudy, study.NumberOfStudyRelatedInstances) == (["SR", "OT"], 2)
    assert "PatientBirthDate" not in study
    (series,) = find(level="SERIES", StudyInstanceUID=REAL.uid, Modality="SR")
    (image,) = find(level="IMAGE", StudyInstanceUID=REAL.uid, SeriesInstanceUID=series.SeriesInstanceUID)
    assert image.SOPInstanceUID == pydicom.dcmread(io.BytesIO(bench.reports(REAL.uid)[0][0])).SOPInstanceUID


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"AccessionNumber": "A1*"}, "P1"),
        ({"AccessionNumber": "A1?"}, ""),
        ({"AccessionNumber": "a100"}, ""),
        ({"AccessionNumber": "B[29?]", "PatientID": "*7"}, "Q297"),
        ({"AccessionNumber": "A_0%"}, ""),
        ({"AccessionNumber": "ACC00001"}, ""),
        ({"PatientName": "MÜLLER*"}, "P1"),
        ({"PatientName": "m?ller^jürgen^^"}, "P1"),
        ({"PatientName": "山田*"}, "Q7"),
        ({"StudyDate": "20240305"}, "P1"),
        ({"StudyDate": "20201225-"}, "P1 Q299"),
        ({"StudyDate": "-20200102"}, "Q0 Q12"),
        ({"StudyDate": "20200125-20200201"}, "Q1 Q288"),
        ({"StudyDate": "20200101-20200103", "StudyTime": "11-12"}, "Q12"),
        ({"StudyInstanceUID": "2.25.3\\2.25.4"}, "Q3 Q4"),
        ({"StudyInstanceUID": "2.25.3*"}, ""),
        ({"PatientID": "P1", "ModalitiesInStudy": "CT\\SR"}, "P1"),
        ({"PatientID": "P1", "ModalitiesInStudy": "CT"}, ""),
    ],
)
def test_matching_follows_the_standard(find, keys, expected):
    assert sorted(study.PatientID for study in find(**keys)) == expected.split()


def test_a_find_can_be_canceled(bench):
    output = ask(bench, "findscu", "-v", "--cancel", "2", PatientID="*")
    assert "Received Final Find Response (Cancel" in output
    assert 2 <= len(re.findall(r"Find Response: \d+", output)) < COPIES


@pytest.mark.parametrize("keys", [{"level": "PATIENT"}, {"StudyDate": "2024"}, {"StudyTime": "25"}])
def test_a_bad_query_is_refused(bench, keys):
    assert "DataSetDoesNotMatchSOPClass" in ask(bench, "findscu", "-v", check=False, **keys)


def test_getscu_fetches_the_stored_report_and_is_audited(bench, tmp_path):
    ask(bench, "getscu", "-od", tmp_path, AccessionNumber="A100")
    stored = [pydicom.dcmread(io.BytesIO(file)) for file in bench.reports(REAL.uid)[0]]
    fetched = sorted(
        (pydicom.dcmread(path) for path in tmp_path.iterdir()), key=lambda one: one.Modality != "SR"
    )
    assert fetched == stored
    assert "SUVbw" in assert_valid(fetched[0].filename)
    assert ("DICOM PACS", "retrieved the report", "P1") in audit_rows(
        bench.node, "user", "action", "patient_id"
    )


def test_movescu_sends_to_a_configured_peer_only(bench, tmp_path):
    with storescp(tmp_path, bench.pacs_port) as received:
        assert "MoveDestinationUnknown" in ask(
            bench, "movescu", "-aem", "ELSE", check=False, StudyInstanceUID=REAL.uid
        )
        for keys in ({}, {"AccessionNumber": "*"}, {"PatientID": "P1"}):
            assert "DataSetDoesNotMatchSOPClass" in ask(bench, "movescu", "-aem", "PACS", check=False, **keys)
        assert not received()
        ask(bench, "movescu", "-aem", "PACS", AccessionNumber="A100")
        assert sorted((one.Modality, one.PatientID) for one in received()) == [("OT", "P1"), ("SR", "P1")]


def test_a_move_names_its_originator_and_can_be_canceled(bench, tmp_path):
    uids = "\\".join(f"2.25.{number}" for number in range(60))
    output = ask(
        bench,
        "movescu",
        "-d",
        "+P",
        bench.pacs_port,
        "-od",
        tmp_path,
        "--cancel",
        "1",
        check=False,
        StudyInstanceUID=uids,
    )
    assert re.search(r"Move Originator AE Title +: PACS", output)
    assert "0xfe00" in output
    assert 1 <= len(list(tmp_path.iterdir())) < 60


def test_a_get_can_be_canceled(bench):
    model, report_class, received = "1.2.840.10008.5.1.4.1.2.2.3", pydicom.uid.ComprehensiveSRStorage, []

    def on_store(event):
        received.append(event.dataset)
        if len(received) == 1:
            event.assoc.send_c_cancel(1, query_model=model)
        return 0

    entity = AE("PACS")
    for sop_class in (model, report_class):
        entity.add_requested_context(sop_class, pydicom.uid.ExplicitVRLittleEndian)
    association = entity.associate(
        "127.0.0.1",
        bench.port,
        ext_neg=[build_role(report_class, scp_role=True)],
        evt_handlers=[(evt.EVT_C_STORE, on_store)],
    )
    keys = dataset_of(QueryRetrieveLevel="STUDY", StudyInstanceUID=[f"2.25.{number}" for number in range(60)])
    *_, (last, _) = association.send_c_get(keys, model)
    association.release()
    assert last.Status == 0xFE00 and 1 <= len(received) < 60


@pytest.mark.parametrize("program", ["findscu", "getscu", "movescu"])
@pytest.mark.parametrize("caller", ["STRANGER", "FAR"])
def test_only_a_configured_peer_at_its_own_address_is_answered(bench, program, caller):
    output = ask(bench, program, caller=caller, check=False, AccessionNumber="NONE")
    assert re.search("No (acceptable|adequate) Presentation Context", output, re.IGNORECASE)


def test_the_listener_receives_while_the_database_is_away(site, tmp_path):
    site.configure(database__url=f"postgresql+psycopg://cbir@127.0.0.1:{free_port()}/cbir")
    with listening(site):
        assert "OutOfResources" in ask(site, "findscu", "-v", check=False, AccessionNumber="A100")
        site.storescu(write(tmp_path / "images", block("CT")), options=["-aet", "PACS"])
        site.configure(database__url=None)
    assert site.record(SyntheticStudy.numbered(1).uid)["series"][0]["instances"] == 12


def test_a_move_to_a_peer_with_tls_ca_goes_over_tls_or_not_at_all(bench, tmp_path):
    key, certificate = self_signed(tmp_path, "pacs")
    site = Bench(tmp_path / "site", data_dir=str(bench.node.settings.data_dir))
    site.configure(peers__pacs__tls_ca=str(certificate))
    with listening(site):
        with storescp(tmp_path / "plain", site.pacs_port) as received:
            ask(site, "movescu", "-aem", "PACS", check=False, AccessionNumber="A100")
            assert not received()
        with storescp(tmp_path / "secured", site.pacs_port, "+tls", key, certificate, "-ic") as received:
            ask(site, "movescu", "-aem", "PACS", AccessionNumber="A100")
            assert len(received()) == 2
