"""Real studies through a running node, between DCMTK or Orthanc on both sides."""

import math
import re
import signal
from contextlib import ExitStack
from dataclasses import replace
from datetime import date

import psutil
import pydicom
import pytest

from cbir_node.demo.phantoms.chest_lesions import Pattern
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.imaging.nifti import read_nifti
from cbir_node.services.admin.indexing import index_study
from testkit import programs
from testkit.brain_changes import turned
from testkit.heads import ixi_heads
from testkit.programs import assert_valid, free_port, storescp, until
from testkit.sites import Site
from testkit.studies import altered, images_of, pet_ct, write

REAL_UID = "1.3.6.1.4.1.14519.5.2.1.7009.2403.334240657131972136850343327463"
PRIORS = [replace(SyntheticStudy.numbered(number), day=date(2019, 3, number)) for number in range(11, 15)]


def index_priors(site):
    images = []
    for seed, study in enumerate(PRIORS):
        images += (own := pet_ct(study, seed, Pattern("right", "hilum", "same side")))
        index_study(site.node, sorted(write(site.folder / study.accession, own).iterdir()))
    return images


def test_the_real_study_comes_back_as_one_valid_report_that_names_nobody_else(site, real_data, tmp_path):
    prior_images = index_priors(site)
    site.configure(listener__quiet_seconds=600)  # so only proven completeness can start it
    with storescp(tmp_path / "pacs", site.pacs_port) as received, site.serving() as process:
        site.storescu(*(path for path in real_data("petct-thorax").iterdir() if path.is_dir()))
        record = site.wait_for(REAL_UID, "reported")
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert not psutil.wait_procs(family, timeout=10)[1]
    report, page = received()

    assert (report.SOPClassUID.name, page.SOPClassUID.name) == (
        "Comprehensive SR Storage",
        "Secondary Capture Image Storage",
    )
    assert {(one.StudyInstanceUID, one.PatientID) for one in (report, page)} == {
        (REAL_UID, "ACRIN-NSCLC-FDG-PET-042")
    }
    assert (report.ConceptNameCodeSequence[0].CodeValue, report.VerificationFlag) == ("126003", "UNVERIFIED")
    assert_valid(page.filename)
    text = assert_valid(report.filename)
    assert text.count('"42.2"') == 1 and '"13.4"' in text
    assert record["analyses"] == ["thorax", "nodule"] and "nodule" in {
        one["kind"] for one in record["findings"]
    }
    at_the_hilum = [one for one in record["findings"] if math.dist(one["center_mm"], (-40, -26, -110)) < 30]
    assert [one["kind"] for one in at_the_hilum] == ["tumor"]
    assert len(re.findall('"Finding \\d+: ', text)) == len(record["findings"])

    (listed,) = site.json("similar", "ACRIN-NSCLC-FDG-PET-042")
    assert listed["similar"] and listed["similar"] == record["similar"]
    expected = [(str(case["rank"]), case["key"], f"{case['score']:.2f}") for case in listed["similar"]]
    assert re.findall(r"(\d+)\. Case (\S{9}), score (\d\.\d\d)", text) == expected
    assert sum(series["instances"] for series in record["series"]) == 412
    assert all(series["used"] != bool(series["reason"]) for series in record["series"])

    sent = b"".join(path.read_bytes() for path in (tmp_path / "pacs").iterdir())
    keywords = (
        "PatientName",
        "PatientID",
        "PatientBirthDate",
        "AccessionNumber",
        "StudyDate",
        "FrameOfReferenceUID",
    )
    keywords += ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
    foreign = {str(image[keyword].value) for image in prior_images for keyword in keywords}
    assert len(foreign) > 500 and not [value for value in foreign if value.encode() in sent]
    assert "ACRIN" not in site.log.read_text() and "Study 5 is" in site.log.read_text()


def test_with_orthanc_redis_and_postgresql(tmp_path, real_data):
    with ExitStack() as stack:
        site = Site(
            tmp_path / "site",
            queue__broker_url=stack.enter_context(programs.redis(free_port())),
            database__url=stack.enter_context(programs.postgresql()),
        )
        pacs = stack.enter_context(programs.Orthanc(tmp_path / "orthanc", site.port).running())
        site.configure(peers__pacs__port=pacs.port)
        index_priors(site)
        for path in real_data("petct-thorax").rglob("*.dcm"):
            study_id = pacs.call("/instances", path.read_bytes())["ParentStudy"]
        stack.enter_context(site.serving())
        assert "answers C-ECHO" in site.cli("check").stdout

        pacs.call("/modalities/cbir/store", [study_id])
        record = site.wait_for(REAL_UID, "reported")
        assert record["findings"][0]["suv_max"] == pytest.approx(42.2, rel=0.01) and record["similar"]

        # A routing rule sends the whole study again, now with the node's own report in it.
        pacs.call("/modalities/cbir/store", [study_id])
        until(lambda: not site.node.spool.announced())
        assert site.record(REAL_UID) == record
        made = [
            series
            for series in pacs.call(f"/studies/{study_id}/series")
            if series["MainDicomTags"].get("Manufacturer") == "cbir-node"
        ]
        assert sorted((series["MainDicomTags"]["Modality"], len(series["Instances"])) for series in made) == [
            ("OT", 1),
            ("SR", 1),
        ]
        assert len(pacs.call("/patients")) == len(pacs.call("/studies")) == 1


def test_a_report_outlasts_an_absent_pacs_and_a_killed_node(site, tmp_path):
    images = pet_ct(1)
    uid = images[0].StudyInstanceUID
    with site.serving() as process:
        site.storescu(write(tmp_path / "in", images))
        until(lambda: "cannot be reached" in ((site.record(uid) or {}).get("reason") or ""))
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert not psutil.wait_procs(family, timeout=20)[1], "the parts must not outlive their supervisor"
    (record,) = site.json("status")
    assert record["state"] == "analyzed" and f"port {site.pacs_port} cannot be reached" in record["reason"]
    site.cli("export", uid, tmp_path / "kept", "--report")

    with storescp(tmp_path / "pacs", site.pacs_port) as received, site.serving("--no-workers"):
        assert site.wait_for(uid, "reported")["reason"] is None
    kept = {
        dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, (tmp_path / "kept").iterdir())
    }
    assert len(received()) == 2 and all(dataset == kept[dataset.SOPInstanceUID] for dataset in received())


@pytest.mark.long
def test_a_real_chest_ct_brain_mr_and_brain_pet_come_back_with_similar_cases(site, real_data, tmp_path):
    chests, mr = real_data("chest-ct"), real_data("brain-mr-dicom") / "dicom"
    pets = [read_nifti(path) for path in sorted(real_data("brain-pet").glob("*.nii.gz"))[:4]]
    priors = [{"MR": head.t1} for head in ixi_heads(real_data("brain-mr-ixi"))[:4]] + [
        {"PT": pet} for pet in pets
    ]
    for number, volumes in enumerate(priors, 1):
        index_study(
            site.node, sorted(write(tmp_path / f"prior-{number}", images_of(number, **volumes)).iterdir())
        )
    index_study(site.node, sorted((chests / "LIDC-IDRI-0003").rglob("*.dcm")))
    moved = turned(pets[0].with_values(37 * pets[0].values), (15, 0, 0), (20, -30, 100))
    pet = write(tmp_path / "pet", altered(images_of(99, PT=moved), PatientWeight=None))

    records = []
    with storescp(tmp_path / "pacs", site.pacs_port) as received, site.serving("--no-web", "--no-schedule"):
        for folder, options in ((chests / "LIDC-IDRI-0005" / "CT", ["-xt"]), (mr, []), (pet, [])):
            site.storescu(folder, options=options)
            records.append(
                site.wait_for(pydicom.dcmread(next(folder.iterdir())).StudyInstanceUID, "reported")
            )
    texts = {(one.StudyInstanceUID, one.Modality): assert_valid(one.filename) for one in received()}
    assert [record["analysis"] for record in records] == ["nodule", "brain", "brain"] and len(texts) == 6
    for record in records:
        assert record["similar"] and all(
            case["key"] in texts[record["study_uid"], "SR"] for case in record["similar"]
        )
    assert records[0]["retrieval"][0]["topics"] and len(records[1]["findings"]) == 94
    assert records[2]["similar"][0]["study_uid"] == SyntheticStudy.numbered(5).uid
