"""A study's patient, accession and date are corrected, and every report carries today's."""

import io
import json
from dataclasses import replace
from datetime import date
from unittest.mock import patch

import pydicom
import pytest
from sqlalchemy import text
from typer.testing import CliRunner

from cbir_node.cli import context
from cbir_node.cli.studies import app
from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.kinds import Decision
from cbir_node.domain.patient import Patient, StudyIdentity
from cbir_node.services.admin import forget, settling
from cbir_node.services.admin.retrying import retry
from cbir_node.services.archive import bookkeeping
from cbir_node.services.archive.listing import ListedStudy
from cbir_node.services.delivery.sending import deliver_due
from cbir_node.services.intake import cataloging
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.reader import correcting, feedback
from cbir_node.store.queries import outbox
from cbir_node.store.tables.follow_ups import FollowUpRow
from testkit.programs import assert_valid, storescp, until
from testkit.receivers import Pacs
from testkit.spots import Spots, series
from testkit.studies import altered
from tests.archive.nodes import Crawling
from tests.web.support import OPERATOR, audit_rows, client_of, gauge, text_of

STUDY = SyntheticStudy.numbered(1)
OTHER = Patient("P77", "", "Roe^Ann", "19700707", "F")
AS_OTHER = replace(STUDY, patient=OTHER)


def labelled(bench, study=STUDY):
    record = bench.analyze(series(study))
    feedback.set_label(bench.node, OPERATOR, record["retrieval"][0]["key"], "benign", None)
    return bench.record(study.uid)


def current(bench, study=STUDY):
    return [pydicom.dcmread(io.BytesIO(file)) for file in bench.reports(study.uid)[-1]]


def purge(bench):
    with bench.node.database.writing() as session:
        session.execute(text("UPDATE report_objects SET delivery = 'sent'"))
    assert purge_expired(bench.node, before=bench.time)


def archive_lists(bench, study):
    """As a crawl does, when the archive names a study."""
    bench.configure(archive__peer="pacs")
    listed = ListedStudy(STUDY.uid, study.day, study.patient, 1, 5, study.accession, True)
    with bench.node.database.writing() as session:
        bookkeeping.note_listed(bench.node, session, [listed])


def command(bench, *arguments):
    with patch.object(context, "node", lambda: bench.node):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.output


def settle(bench, decision):
    conflict = settling.open_conflicts(bench.node)[0]
    settling.settle(bench.node, OPERATOR, conflict["id"], decision)
    bench.wait()
    return bench.record(STUDY.uid)


class Dismissable(Spots):
    def analyze(self, study):
        result = super().analyze(study)
        return replace(result, findings=(), cases=()) if study.dismissed else result


def test_a_study_that_moves_in_orthanc_is_reported_under_its_new_patient_alone(tmp_path):
    site = Crawling(tmp_path / "site")
    pacs = Pacs(tmp_path / "orthanc", site.port)
    site.configure(peers__pacs__port=pacs.port, reports__send_to="pacs")
    site.node.analyses = {"nodule": Dismissable()}

    def hold(study):
        for one in pacs.call("/patients"):
            pacs.call(f"/patients/{one}", method="DELETE")
        return [pacs.call("/instances", encoded(image))["ID"] for image in series(study)]

    def reported(revision):
        def has_it():
            record = site.record(STUDY.uid)
            return record and record["state"] == "reported" and record["report"]["revision"] == revision

        until(has_it, f"revision {revision}", lambda: str(site.record(STUDY.uid)))
        (report,) = pacs.current_reports(STUDY.uid)
        return report.patient_id, report.name, pacs.patient_ids()

    with pacs.running(), site.running():
        pacs.call("/modalities/cbir/store", hold(STUDY))
        assert reported(1)[0] == STUDY.patient.id
        moved = hold(AS_OTHER)
        site.crawl(STUDY.day, STUDY.day)
        assert reported(2) == (OTHER.id, OTHER.name, [OTHER.id])
        record = site.record(STUDY.uid)
        correcting.dismiss(site.node, OPERATOR, record["log_id"], record["findings"][0]["id"])
        assert reported(3) == (OTHER.id, OTHER.name, [OTHER.id])
        pacs.call("/modalities/cbir/store", moved)
        until(lambda: not site.node.spool.announced())
        assert reported(3) == (OTHER.id, OTHER.name, [OTHER.id]) and not site.record(STUDY.uid)["set_aside"]


def test_a_report_that_still_waits_never_goes_to_the_old_patient(quick, database_url, tmp_path):
    quick.configure(database__url=database_url)
    labelled(quick)
    archive_lists(quick, AS_OTHER)
    with storescp(tmp_path / "pacs", quick.pacs_port) as received:
        assert not deliver_due(quick.node)
        quick.wait()
        deliver_due(quick.node)
        assert [one.PatientID for one in received()] == [OTHER.id] * 2
    assert quick.record(STUDY.uid)["findings"][0]["label"] == "benign"


def test_a_study_without_its_images_gets_a_valid_copy_of_its_report_under_the_new_identity(quick, tmp_path):
    quick.analyze(series(SyntheticStudy.numbered(2)))
    before = labelled(quick)
    old, old_page = current(quick)
    purge(quick)
    archive_lists(quick, SyntheticStudy(replace(OTHER, name="Röe^Änn"), "NEW-1", date(2024, 1, 16)))
    quick.wait()
    new, page = current(quick)
    for one in (new, page):
        identity = one.PatientID, one.PatientName, one.AccessionNumber, one.StudyDate, one.InstanceNumber
        assert identity == (OTHER.id, "Röe^Änn", "NEW-1", "20240116", 2)
    assert new.ContentSequence == old.ContentSequence and page.PixelData == old_page.PixelData
    assert new.SOPInstanceUID != old.SOPInstanceUID in str(new.PredecessorDocumentsSequence[0])
    for file in quick.reports(STUDY.uid)[-1]:
        assert STUDY.patient.id.encode() not in file and b"Phantom" not in file
        (tmp_path / "object").write_bytes(file)
        assert_valid(tmp_path / "object")
    after = quick.record(STUDY.uid)
    assert after["similar"] == before["similar"] != [] and after["findings"] == before["findings"]


def test_a_report_that_lists_its_new_patient_is_withdrawn_if_it_cannot_be_made_again(quick, tmp_path):
    quick.analyze(series(replace(SyntheticStudy.numbered(2), patient=OTHER)))
    assert labelled(quick)["similar"]
    purge(quick)
    archive_lists(quick, AS_OTHER)
    quick.wait()
    (tmp_path / "sr").write_bytes(quick.reports(STUDY.uid)[-1][0])
    assert "withdrawn" in assert_valid(tmp_path / "sr") and quick.record(STUDY.uid)["similar"] == []
    assert quick.analyze(series(AS_OTHER))["report"]["revision"] == 3


def test_a_later_report_that_was_compared_with_a_study_that_moves_away_is_withdrawn(quick):
    later = replace(SyntheticStudy.numbered(2), patient=STUDY.patient, day=date(2025, 1, 1))
    ids = [quick.analyze(series(study))["log_id"] for study in (STUDY, later)]
    with quick.node.database.writing() as session:
        session.add(FollowUpRow(earlier_id=ids[0], study_id=ids[1], steps=[]))
    purge(quick)
    archive_lists(quick, AS_OTHER)
    quick.wait()
    assert [b"withdrawn" in quick.reports(study.uid)[1][0] for study in (STUDY, later)] == [False, True]


@pytest.mark.parametrize("is_purged", [False, True])
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("AccessionNumber", "NEW-1"),
        ("StudyDate", "20240116"),
        ("PatientName", "Married^Name"),
        ("PatientBirthDate", "19500505"),
        ("PatientSex", "F"),
    ],
)
def test_a_resend_corrects_the_catalog_and_the_report_and_keeps_the_label(quick, keyword, value, is_purged):
    before = labelled(quick)
    if is_purged:
        purge(quick)
    after = quick.analyze(series(STUDY, **{keyword: value}))
    assert [str(one[keyword].value) for one in current(quick)] == [value] * 2
    assert after["findings"] == before["findings"] and after["report"]["revision"] == 2
    sr, _ = current(quick)
    assert (after["accession"], after["study_date"].replace("-", "")) == (sr.AccessionNumber, sr.StudyDate)
    assert not after["set_aside"]


def test_a_correction_can_be_taken_back_and_series_with_two_accessions_do_not_take_turns(quick):
    second = series(STUDY, "MR", AccessionNumber="SECOND")
    quick.analyze(series(STUDY) + second)
    assert quick.analyze(altered(series(STUDY) + second, PatientWeight=80))["accession"] == STUDY.accession
    assert quick.analyze(series(STUDY, AccessionNumber="NEW-1"))["accession"] == "NEW-1"
    assert quick.analyze(series(STUDY))["accession"] == current(quick)[0].AccessionNumber == STUDY.accession


@pytest.mark.parametrize(
    ("name", "is_taken"),
    [("Berg^Ana", True), ("Lund^Anna", True), ("Anna^Berg", True), ("Dahl^Ines", False)],
)
def test_a_new_image_may_respell_a_name_but_not_bring_a_strangers(name, is_taken):
    anna = Patient("P7", "", "Berg^Anna", "19500101", "F")
    stated = StudyIdentity(replace(anna, name=name))
    assert StudyIdentity(anna).after_new_image(stated) == (stated if is_taken else None)
    assert StudyIdentity(stated.patient, former=(anna,)).after_new_image(StudyIdentity(anna)) == stated


@pytest.mark.parametrize(
    "claimant", [OTHER, replace(OTHER, id=STUDY.patient.id)], ids=["other ID", "same ID"]
)
def test_a_real_conflict_is_shown_holds_the_report_and_is_settled_without_loss(quick, database_url, claimant):
    quick.configure(database__url=database_url)
    before = labelled(quick)
    assert "held" in quick.analyze(series(replace(STUDY, patient=claimant)))["reason"]
    quick.time += 30 * 86_400
    with quick.node.database.reading() as session:
        assert not outbox.due(session, quick.time, 9)
    client = client_of(quick.node, "ana", is_administrator=True)
    assert "Conflicts 1" in (page := text_of(client.get("/admin"))) and "Roe" in page
    assert gauge(quick.node, "conflicts_open") == 1

    (conflict,) = client.get("/api/conflicts").json()
    assert (conflict["instances"], conflict["images"]["name"]) == (5, OTHER.name)
    address, body = f"/api/conflicts/{conflict['id']}", {"decision": "move"}
    assert client_of(quick.node, "reader").post(address, json=body).status_code == 403
    assert [client.post(address, json=body).status_code for _ in range(2)] == [200, 404]
    quick.wait()
    after = quick.record(STUDY.uid)
    assert (after["patient_id"], after["set_aside"]) == (claimant.id, [])
    assert after["findings"] == before["findings"] and after["retrieval"] == before["retrieval"]
    assert current(quick)[0].PatientName == OTHER.name and gauge(quick.node, "conflicts_open") == 0
    assert ("settled a conflict", "move") in audit_rows(quick.node, "action", "detail")


def test_keeping_the_study_releases_its_report_and_only_then_may_its_images_expire(quick, tmp_path):
    labelled(quick)
    quick.analyze(series(AS_OTHER))
    (conflict,) = json.loads(command(quick, "conflicts", "--json"))
    assert "Roe^Ann" in command(quick, "conflicts")
    assert "stays as it is" in command(quick, "settle", str(conflict["id"]), "keep")
    quick.analyze(series(AS_OTHER))
    with storescp(tmp_path / "pacs", quick.pacs_port) as received:
        deliver_due(quick.node)
        assert [one.PatientID for one in received()] == [STUDY.patient.id] * 2
    quick.analyze(series(AS_OTHER, number=2))
    assert purge_expired(quick.node, before=quick.time) == 0
    settle(quick, Decision.KEEP)
    assert purge_expired(quick.node, before=quick.time) == 1


def test_images_that_are_taken_join_the_study_under_its_own_patient(quick):
    quick.analyze(series(STUDY)[:4] + series(AS_OTHER)[4:])
    record = settle(quick, Decision.TAKE)
    assert (record["findings"][0]["volume_ml"], record["set_aside"]) == (5, [])
    assert current(quick)[0].PatientID == STUDY.patient.id and record["report"]["revision"] == 2


def test_other_pixels_that_are_taken_set_the_first_aside(quick):
    quick.analyze(series(STUDY))
    quick.analyze(altered(series(STUDY)[:1], PixelData=bytes(32)))
    assert settle(quick, Decision.TAKE)["set_aside"] == [
        {"reason": "other pixels took its place", "instances": 1}
    ]


def test_the_archive_settles_a_conflict_when_it_names_the_same_patient(quick):
    labelled(quick)
    quick.analyze(series(AS_OTHER))
    archive_lists(quick, AS_OTHER)
    quick.wait()
    assert not settling.open_conflicts(quick.node) and not quick.record(STUDY.uid)["set_aside"]
    assert current(quick)[0].PatientID == OTHER.id


def test_what_was_set_aside_before_there_were_conflicts_becomes_one(quick):
    labelled(quick)
    quick.analyze(series(AS_OTHER))
    with quick.node.database.writing() as session:
        session.execute(text("DELETE FROM conflicts"))
        session.execute(text("UPDATE instances SET conflict_id = NULL"))
    for _ in range(2):
        cataloging.recover(quick.node)
    assert [(one["instances"], one["same_scan"]) for one in settling.open_conflicts(quick.node)] == [
        (5, True)
    ]
    assert settle(quick, Decision.MOVE)["patient_id"] == OTHER.id


def test_forgetting_the_former_patient_takes_them_out_of_the_study_that_has_moved(quick):
    labelled(quick)
    archive_lists(quick, AS_OTHER)
    quick.wait()
    forget.forget(quick.node, forget.find_target(quick.node, STUDY.patient.id, whole_patient=True), "test")
    forget.wipe(quick.node)
    files = [path.read_bytes() for path in quick.node.settings.data_dir.rglob("*") if path.is_file()]
    assert not any(b"Phantom" in file for file in (*files, *sum(quick.reports(STUDY.uid), ())))
    assert quick.record(STUDY.uid)["findings"][0]["label"] == "benign"
    assert retry(quick.node, STUDY.uid) == [f"{STUDY.uid}: its report will be sent again."]
