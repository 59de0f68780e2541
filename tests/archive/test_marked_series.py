"""The crawl finds the studies that readers have marked, and fetches only the series that they marked."""

from dataclasses import replace

import pytest
from pydicom.sr.codedict import codes
from sqlalchemy import select

from cbir_node.analyses.lesion.analysis import MarkedLesions
from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.services.archive.requests import request_studies
from cbir_node.services.learning.labels import import_labels
from cbir_node.services.search.records import status_records
from cbir_node.store.queries import archive_studies, studies
from cbir_node.store.tables.history import HistoryRow
from testkit.folds import read_labels
from testkit.marked_studies import CALIPER, ball, ball_series, segmentation, state, tumor_study
from testkit.programs import Orthanc, assert_valid, until
from testkit.studies import altered, write
from testkit.written_reports import text_sr
from tests.archive.holdings import DAY
from tests.archive.nodes import Crawling

ARROW = CALIPER, [CALIPER[1] - (3, 2), CALIPER[1], CALIPER[1] - (3, -2)]


class Marking(Crawling):
    def configure(self, **settings):
        super().configure(**settings)
        self.node.analyses = {"lesion": MarkedLesions()}


@pytest.fixture
def site(tmp_path):
    return Marking(tmp_path / "site")


@pytest.fixture
def pacs(site, tmp_path):
    with Orthanc(tmp_path / "orthanc", site.port).running() as orthanc:
        site.configure(peers__pacs__port=orthanc.port, peers__pacs__ae_title="PACS", reports__send_to="pacs")
        orthanc.hold = lambda *objects: [orthanc.call("/instances", encoded(one)) for one in objects]
        yield orthanc


def series_of(site, number):
    record = site.record(SyntheticStudy.numbered(number).uid)
    return record and sorted((one["modality"], one["instances"]) for one in record["series"])


@pytest.mark.parametrize("retrieve", ["move", "get"])
def test_only_marked_series_are_fetched_and_late_marks_are_found(site, pacs, retrieve):
    site.configure(peers__pacs__retrieve=retrieve)
    marked, beside, pointed, bare = (
        ball_series(1),
        ball_series(1, 2, slice(1, 4)),
        ball_series(2),
        ball_series(3),
    )
    pacs.hold(*marked, *beside, state(marked, CALIPER), state(beside, *ARROW))
    pacs.hold(*pointed, state(pointed, *ARROW), *bare)
    with site.running():
        first = site.crawl(DAY, DAY)
        assert (first["indexed"], first["fetched"], first["failed"]) == (1, 1, 0)
        assert first["not_eligible"] == {"Its annotations mark no lesion.": 1, "Its MR has no T1 series.": 1}
        assert (
            series_of(site, 1) == [("MR", 5), ("PR", 1), ("PR", 1)]
            and len(list(status_records(site.node))) == 1
        )
        assert site.crawl(DAY, DAY)["fetched"] == 0

        pacs.hold(state(bare, CALIPER), state(marked, CALIPER + 12, number=2))
        assert site.crawl(DAY, DAY)["indexed"] == 2
        until(lambda: not site.node.spool.names(), "the crawled DICOM to be deleted")
    assert [len(site.record(one[0].StudyInstanceUID)["findings"]) for one in (marked, bare)] == [2, 1]
    assert not site.reported()


def test_studies_that_the_release_refused_are_looked_at_again(site, pacs):
    images = ball_series(1)
    pacs.hold(*images, state(images, CALIPER))
    site.configure(archive__fetch_marked=False)
    with site.running():
        assert site.crawl()["not_eligible"] == {"Its MR has no T1 series.": 1}
    with site.node.database.writing() as session:
        archive_studies.by_uid(session, images[0].StudyInstanceUID).report_series = None
    site.configure(archive__fetch_marked=None)
    with site.running():
        assert site.crawl()["indexed"] == 1


def test_a_mark_that_is_sent_alone_brings_its_series_and_gets_a_report(site, pacs, tmp_path):
    images = ball_series(1)
    pacs.hold(*images, *ball_series(1, 2))
    with site.running():
        site.storescu(write(tmp_path / "sent", [state(images, CALIPER)]))
        until(lambda: site.in_state("reported"), "the report", site.status)
    assert series_of(site, 1) == [("MR", 5), ("PR", 1)]


def test_the_crawl_indexes_the_marks_of_a_sent_study_without_a_report(site, pacs, tmp_path):
    images = ball_series(1)
    pacs.hold(*images, state(images, CALIPER))
    with site.running():
        site.storescu(write(tmp_path / "sent", images))
        until(lambda: site.in_state("not_eligible"))
        assert site.crawl(DAY, DAY)["indexed"] == 1
    assert site.in_state("analyzed") and not site.reported()


def test_a_readers_fetch_brings_every_series_to_draw_on(site, pacs):
    pacs.hold(*ball_series(1), *ball_series(1, 2, slice(2, 3)))
    with site.running():
        request_studies(site.node, accession="ACC00001", keep_dicom=True)
        until(lambda: site.in_state("not_eligible"), "the fetch", site.status)
    assert series_of(site, 1) == [("MR", 1), ("MR", 5)] and site.node.spool.names()


def test_real_tumors_are_crawled_and_a_new_one_gets_similar_lesions(site, pacs, real_data, tmp_path):
    folder = real_data("brain-tumors")
    rows = read_labels(folder)
    priors = [row for row in rows if row["fold"] != "0"][::110]
    for number, row in enumerate(priors, 1):
        study = replace(SyntheticStudy.numbered(number), day=DAY)
        pacs.hold(*tumor_study(folder, row["slice_key"], study, as_caliper=number % 2 == 0))
    labels = (f"ACC{number:05},{row['label']}\n" for number, row in enumerate(priors, 1))
    (tmp_path / "labels.csv").write_text("accession,label\n" + "".join(labels))
    new = next(row for row in rows if (row["fold"], row["label"]) == ("0", "pituitary"))
    sent = tumor_study(folder, new["slice_key"], SyntheticStudy.numbered(99))
    with site.running():
        assert site.crawl(DAY, DAY)["indexed"] == len(priors)
        assert import_labels(site.node, tmp_path / "labels.csv").labelled == len(priors)
        site.storescu(write(tmp_path / "sent", sent))
        until(lambda: site.in_state("reported"), "the report", site.status)

    query = {"Level": "Instance", "Query": {"AccessionNumber": "ACC00099", "Modality": "SR"}}
    (report,) = pacs.call("/tools/find", query)
    (tmp_path / "sr").write_bytes(pacs.call(f"/instances/{report}/file"))
    said = assert_valid(tmp_path / "sr")
    assert "marked lesions on MR of the head, T1 with contrast." in said
    similar = site.record(sent[0].StudyInstanceUID)["similar"]
    assert similar[0]["label"] == "pituitary" and all(case["key"] in said for case in similar)


def test_the_images_say_whose_study_it_is_and_idle_annotations_bring_none_again(site, pacs):
    images = altered(ball_series(1), PatientAge="061Y")
    pacs.hold(*images, *altered([state(images, CALIPER)], PatientBirthDate=""))
    with site.running():
        assert site.crawl(DAY, DAY)["indexed"] == 1
        pacs.hold(state(images, *ARROW, number=2))
        assert site.crawl(DAY, DAY)["fetched"] == 0
    with site.node.database.reading() as session:
        study = studies.by_uid(session, images[0].StudyInstanceUID)
    assert (study.age_years, study.description, study.state) == (61, "Synthetic study", "analyzed")


def test_a_mark_that_names_another_patient_gives_the_study_neither_its_name_nor_a_finding(site, pacs):
    images = ball_series(1)
    other = {"PatientName": "Other^Person", "PatientBirthDate": "19990909"}
    pacs.hold(*images, state(images, CALIPER, number=2), *altered([state(images, CALIPER + 12)], **other))
    with site.running():
        assert site.crawl(DAY, DAY)["indexed"] == 1
    with site.node.database.reading() as session:
        study = studies.by_uid(session, images[0].StudyInstanceUID)
    assert study.patient == SyntheticStudy.numbered(1).patient
    assert len(site.record(study.uid)["findings"]) == 1


def test_a_late_segmentation_of_an_organ_brings_no_images_and_leaves_the_study_as_it_was(site, pacs):
    images, unmarked = ball_series(1), ball_series(2)
    pacs.hold(*images, state(images, CALIPER), *unmarked)
    with site.running():
        assert site.crawl(DAY, DAY)["indexed"] == 1
        until(lambda: not site.node.spool.names(), "the crawled DICOM to be deleted")
        before = site.record(images[0].StudyInstanceUID)
        pacs.hold(*(segmentation(own, ball(own), codes.SCT.Liver) for own in (images, unmarked)))
        again = site.crawl(DAY, DAY)
        until(lambda: not site.node.spool.names(), "the segmentations to be deleted")
    assert (again["fetched"], again["failed"]) == (0, 0)
    assert site.record(images[0].StudyInstanceUID) == before
    assert series_of(site, 2) is None


def test_written_reports_are_fetched_only_of_studies_with_a_marked_lesion(site, pacs):
    marked, pointed = (replace(SyntheticStudy.numbered(number), day=DAY) for number in (1, 2))
    for study, graphics in ((marked, [CALIPER]), (pointed, ARROW)):
        images = ball_series(study)
        pacs.hold(*images, state(images, *graphics), text_sr(study, "First."))

    def texts():
        with site.node.database.reading() as session:
            rows = session.scalars(select(HistoryRow))
            return sorted(row.text.removeprefix("Findings:\n") for row in rows)

    with site.running():
        assert site.crawl(DAY, DAY)["indexed"] == 1
        assert texts() == ["First."]
        pacs.hold(*(text_sr(study, "Second.", 2) for study in (marked, pointed)))
        assert site.crawl(DAY, DAY)["fetched"] == 0
    assert texts() == ["First.", "Second."]
    assert site.record(pointed.uid) is None
