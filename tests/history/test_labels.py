"""Codes label the one finding that they fit, and words only propose."""

import csv
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from cbir_node.domain.case import Case
from cbir_node.domain.finding import Finding
from cbir_node.services.history.diagnoses import stated_label
from cbir_node.services.history.wording import statements
from cbir_node.services.learning.synonyms import Synonyms
from cbir_node.services.reader import feedback
from cbir_node.store.queries import cases, studies
from testkit.filed_cases import add_study
from testkit.written_reports import coded, oru
from tests.archive.holdings import identity
from tests.web.support import OPERATOR, audit_rows, client_of, text_of

STUDY = identity(1)
SHE = STUDY.patient
CANCER = coded("C34.11", "Malignant neoplasm of upper lobe, right bronchus or lung")
HAMARTOMA = coded("D14.3", "Hamartoma")
SAID = "Right upper lobe, wedge resection: invasive adenocarcinoma."


@pytest.mark.parametrize("is_result_first", [False, True])
def test_a_code_labels_the_one_finding_that_it_fits_and_names_its_source(ward, is_result_first):
    steps = [lambda: ward.scan(STUDY, "left upper", "right upper"), lambda: ward.tell(oru(SHE, CANCER))]
    for step in steps[:: -1 if is_result_first else 1]:
        step()
    assert ward.labels(STUDY) == [None, "malignant"]
    page = text_of(client_of(ward.node, "ana").get(f"/lookup?key={ward.cases(STUDY)[1].key}"))
    assert "Labelled malignant from the pathology entry of 2024-03-01, by its codes" in page
    assert ("history", "set a label") in audit_rows(ward.node, "user", "action")


@pytest.mark.parametrize(
    ("values", "options", "proposed"),
    [
        ([coded("C34.12", "")], {}, []),
        ([coded("C34.3", "")], {}, []),
        ([coded("C34.1", ""), "Specimen: left lung."], {}, []),
        ([coded("8140/3", "Adenocarcinoma", "ICDO3"), coded("C18.7", "Sigmoid", name="Topography")], {}, []),
        ([coded("8140/3", "Adenocarcinoma", "ICDO3")], {"obr_15": "PROST^Prostate"}, []),
        ([coded("C34.1", "Lung cancer", name="Clinical history")], {}, []),
        ([coded("C34.1", "Suspected lung cancer")], {}, []),
        ([coded("8140/2", "", "ICDO3"), coded("C34.1", "")], {}, []),
        ([CANCER], {"day": "20260301"}, []),
        ([CANCER], {"day": "20230301"}, []),
        ([CANCER], {"day": "20241101"}, ["malignant"]),
        ([CANCER], {"day": "20240105"}, ["malignant"]),
        ([CANCER], {"status": "P"}, ["malignant"]),
        ([CANCER], {"section": "RAD"}, ["malignant"]),
        ([coded("8140/3", "Adenocarcinoma", "ICDO3")], {}, ["malignant"]),
        ([SAID], {}, ["malignant"]),
    ],
)
def test_anything_less_than_sure_labels_nothing(ward, values, options, proposed):
    ward.scan(STUDY)
    ward.tell(oru(SHE, *values, **options))
    assert (ward.labels(STUDY), ward.proposed(STUDY)) == ([None], [proposed])


def test_a_code_that_fits_two_findings_labels_neither(ward):
    ward.scan(STUDY, "left upper", "right upper")
    ward.tell(oru(SHE, coded("C34.1", "")))
    assert ward.labels(STUDY) == [None, None]


def test_the_label_follows_corrections_and_leaves_with_its_result(ward):
    ward.scan(STUDY)
    ward.tell(oru(SHE, CANCER))
    ward.tell(oru(SHE, HAMARTOMA, status="C", sent="20240306"))
    assert ward.labels(STUDY) == ["benign"]
    ward.tell(oru(SHE, CANCER, order="2"))
    assert (ward.labels(STUDY), ward.proposed(STUDY)) == ([None], [["benign", "malignant"]])
    ward.tell(oru(SHE, status="X", sent="20240307"))
    assert (ward.labels(STUDY), ward.proposed(STUDY)) == (["malignant"], [[]])


def test_the_label_leaves_when_the_study_turns_out_to_be_anothers(ward):
    ward.scan(STUDY)
    ward.tell(oru(SHE, CANCER))
    with ward.node.database.writing() as session:
        study = studies.by_uid(session, STUDY.uid)
        study.patient = identity(2).patient
        cases.touch(session, cases.standing_for(session, study.id)[0])
    ward.settle()
    assert ward.labels(STUDY) == [None]


def test_what_a_reader_said_stands(ward):
    ward.scan(STUDY)
    key = ward.cases(STUDY)[0].key
    ward.tell(oru(SHE, CANCER), oru(SHE, CANCER, order="2", day="20240302"))
    feedback.set_label(ward.node, OPERATOR, key, None)
    ward.settle()
    assert ward.labels(STUDY) == [None]
    feedback.set_label(ward.node, OPERATOR, key, "benign")
    ward.tell(oru(SHE, CANCER, order="3", day="20240303"), oru(SHE, status="X", sent="20240307"))
    assert ward.labels(STUDY) == ["benign"] and ward.history(STUDY).source is None


def test_the_last_study_before_the_result_is_labelled(ward):
    own = [identity(number, STUDY.day + timedelta(days), SHE) for number, days in enumerate((-90, 0, 60))]
    ward.tell(oru(SHE, CANCER))
    for study in own:
        ward.scan(study)
    assert [ward.labels(study) for study in own] == [[None], ["malignant"], [None]]


def test_a_reader_accepts_or_rejects_a_proposal(ward):
    other = identity(2)
    ward.scan(STUDY), ward.scan(other)
    ward.tell(oru(SHE, SAID), oru(other.patient, SAID, order="2"))
    client = client_of(ward.node, "ana")
    page = text_of(client.get("/review"))
    assert SAID in page and "Right upper nodule" in page and "2 to review" in page
    first, second = (f"/api/proposals/{ward.history(one).proposals[0].id}" for one in (STUDY, other))
    assert client.put(first, json={"accepted": True, "was": "benign"}).status_code == 409
    assert [client.put(first, json={"accepted": True}).status_code for _ in range(2)] == [204, 409]
    client.put(second, json={"accepted": False})
    ward.scan(other, "right upper")
    assert (ward.labels(STUDY), ward.labels(other)) == (["malignant"], [None])
    assert "No proposed label awaits review" in text_of(client.get("/review"))
    ward.tell(oru(SHE, SAID, "Margins are free.", status="C", sent="20240306"))
    assert ward.labels(STUDY) == ["malignant"]
    ward.tell(oru(SHE, SAID.replace("Right", "Left"), status="C", sent="20240307"))
    assert ward.labels(STUDY) == [None]


def test_a_registry_stages_a_pet_ct_and_names_a_dementia(ward):
    tumor = Finding("tumor", "tumor", (0.0, 0.0, 0.0), {"volume_ml": 9.0}, {"side": "left"})
    node = Finding("node", "node", (50.0, 0.0, 0.0), {"volume_ml": 2.0}, {"side": "right"})
    region = Finding("region", "precuneus", (0.0, 0.0, 0.0), {"volume_ml": 9.0})
    spots = ward.node.analyses["nodule"]
    ward.node.analyses = {"thorax": spots, "brain": spots}
    for number, (name, found) in enumerate([("thorax", (tumor, node)), ("brain", (region,))]):
        add_study(ward.node, str(number), name, [Case("all", found, {"peak": np.ones((1, 1), np.float32)})])
        with ward.node.database.writing() as session:
            studies.by_uid(session, f"1.2.9{number}").day = STUDY.day
    ward.load(
        "patient id,date,ICD,side,clinical stage,pathologic stage,T stage\n"
        "P0,2024-01-02,C34.1,L,2B,3A,4\nP1,2024-02-01,G30.1,,,,\nP1,2024-02-02,C34.1,,,,\n"
    )
    with ward.node.database.reading() as session:
        assert [cases.standing_for(session, one)[0].label for one in (1, 2)] == ["stage IIIA", "AD"]


def test_a_reports_request_proposes_nothing_and_its_specimen_gives_the_place():
    def label(text):
        said = list(statements(text))
        found = stated_label(said, {"lobe": "right upper"}, ("benign", "malignant"), Synonyms({}))
        return found and (found[0], found[1].sentence)

    report = "CLINICAL HISTORY:\nLung cancer.\nSPECIMEN: {}\n\nDIAGNOSIS:\n- Pulmonary hamartoma."
    assert label(report.format("Right upper lobe")) == ("benign", "DIAGNOSIS: Pulmonary hamartoma.")
    assert label(report.format("Left upper lobe")) is label(report.format("Right breast")) is None


def test_proposals_from_sentences_that_were_written_without_sight_of_the_rules(site):
    with Path(__file__).with_name("model_labelled_sentences.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    synonyms, is_right = Synonyms({}), []
    for row in rows:
        attributes = None if row["analysis"] == "brain" else {"side": row["side"], "lobe": row["lobe"]}
        categories = site.node.settings.labels.of(row["analysis"])
        if found := stated_label(list(statements(row["sentence"])), attributes, categories, synonyms):
            is_right.append(found[0] == row["label"])
    labelled = sum(row["label"] != "none" for row in rows)
    print(f"{sum(is_right)} of {len(is_right)} proposals are right; {labelled} of {len(rows)} have a label.")
    assert sum(is_right) >= 0.95 * len(is_right) and len(is_right) >= 0.75 * labelled
