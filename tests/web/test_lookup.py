import csv
import gzip
import json
import re
from dataclasses import replace
from datetime import date

import imagecodecs
import numpy as np
import pytest
import safetensors.numpy

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.patient import Patient
from cbir_node.domain.quantities import QUANTITIES
from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import State
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.reader.lookup import similar_records
from cbir_node.store.queries import cases, studies
from cbir_node.web.schemas import StudyRecord
from testkit.stored_cases import searchable_cases
from testkit.studies import altered, block, chest, images_of, pet_ct
from tests.web.support import audit_rows, client_of, listed_keys, log_in, record, text_of, unpacked

THORAX, NODULE, BRAIN = "ACC00001", "ACC00002", "ACC00003"
MARKUP = "<img src=x onerror=alert(1)>\"'"


@pytest.fixture
def client(stocked):
    return client_of(stocked.node, "ana", is_administrator=True)


def tiny(study):
    """A study that no analysis takes."""
    return altered(
        block("CT"),
        StudyInstanceUID=study.uid,
        AccessionNumber=study.accession,
        PatientID=study.patient.id,
        IssuerOfPatientID=study.patient.issuer,
        PatientName=study.patient.name,
        PatientBirthDate=study.patient.birth_date,
        PatientSex=study.patient.sex,
    )


def thorax_matches(client, **filters):
    return [
        case for case in record(client, accession=THORAX, **filters)["similar"] if case["finding"] is None
    ]


def case_of(node, key):
    with node.database.reading() as session:
        return cases.by_keys(session, [key])[key]


@pytest.mark.parametrize("accession", [THORAX, NODULE, BRAIN])
def test_the_page_the_api_and_the_command_agree(stocked, client, accession):
    own = record(client, accession=accession)
    assert [own] == json.loads(json.dumps(similar_records(stocked.node, accession)))
    StudyRecord.model_validate(own)
    similar = [case for case in own["similar"] if not case["finding"] and case["analysis"] == own["analysis"]]
    page = client.get("/lookup", params={"accession": accession})
    assert listed_keys(page) == [case["key"] for case in similar] and len(similar) == 5
    assert all(case["explanation"][1:] in text_of(page) for case in similar)
    assert f'href="https://viewer.example/?s={similar[0]["study_uid"]}&amp;p=C' in page.text
    assert not re.search(r'(src|<link[^>]*href)="(?!/\w)', page.text)


def test_a_study_is_found_as_people_type_it(client):
    own = record(client, accession=NODULE)
    key = own["retrieval"][0]["key"]
    for typed in (
        " acc00002 ",
        "ACC 00002",
        "syn00002",
        own["study_uid"],
        key,
        key.lower().replace("-", " "),
    ):
        assert record(client, q=typed)["study_uid"] == own["study_uid"]
    assert record(client, key=key, patient_id="SYN00002")["study_uid"] == own["study_uid"]
    assert listed_keys(client.get(f"/lookup?accession=&patient_id={own['patient_id']}"))
    for nothing in (
        "accession=",
        "accession=%25",
        "accession=ACC00002&patient_id=SYN00001",
        "patient_id=ACC00002",
    ):
        assert client.get(f"/api/studies?{nothing}").json() == []
    for wrong in ("accesion=ACC00002", "count=0", "since=soon", "q=%00"):
        assert client.get(f"/api/studies?{wrong}").status_code == 422


@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({"label": "benign"}, lambda case: case.label == "benign"),
        ({"label": "*", "sex": "F"}, lambda case: case.label and case.study.sex == "F"),
        ({"min_age": 50, "max_age": 60}, lambda case: 50 <= case.study.age_years <= 60),
        (
            {"since": "2016-02-01", "until": "2019-01-01"},
            lambda case: "2016-02" < str(case.study.day) <= "2019-01-01",
        ),
    ],
)
def test_a_filter_keeps_the_order_and_drops_the_rest(stocked, client, filters, passes):
    everything = listed_keys(client.get("/lookup", params={"accession": THORAX, "count": 100}))
    expected = [key for key in everything if passes(case_of(stocked.node, key))]
    assert 5 < len(expected) < len(everything)
    assert (
        listed_keys(client.get("/lookup", params={"accession": THORAX, "count": 100, **filters})) == expected
    )
    assert [case["key"] for case in thorax_matches(client, **filters)] == expected[:5]


def test_a_filter_sees_a_case_that_came_after_its_first_use(stocked, client):
    assert not record(client, accession=THORAX, since="2024-06-01")["similar"]
    study = replace(SyntheticStudy.numbered(50), day=date(2024, 6, 1))
    stocked.analyze(pet_ct(study, seed=2))
    assert [case["study_uid"] for case in thorax_matches(client, since="2024-06-01")] == [study.uid]


def test_a_label_is_set_and_summed_up_beside_its_share_of_the_index(stocked, client):
    keys = listed_keys(client.get(f"/lookup?accession={THORAX}"))
    for key, label in zip(keys, ["stage IV", "stage IV", "stage IV", "other", None], strict=True):
        assert client.put(f"/api/cases/{key}/label", json={"label": label}).status_code == 204
    assert client.put(f"/api/cases/{keys[0]}/label", json={"label": "Mr Doe's cancer"}).status_code == 409
    with stocked.node.database.reading() as session:
        labelled = sum(bool(row.label) for row in searchable_cases(session, "thorax", 1))
    assert f"stage IV 3 of 4 (75%) index {3 / labelled:.0%}" in text_of(
        client.get(f"/lookup?accession={THORAX}")
    )


def test_the_patients_own_studies_are_listed_apart(stocked, client):
    first = SyntheticStudy.numbered(1)
    later = stocked.analyze(pet_ct(replace(first, accession="LATER"), seed=2))
    stocked.analyze(tiny(SyntheticStudy(replace(first.patient, issuer="ELSEWHERE"), "STRANGER")))
    page = client.get("/lookup?accession=LATER&count=100")
    assert THORAX in text_of(page).partition("This patient's other studies")[2]
    assert "STRANGER" not in page.text
    assert record(client, accession=THORAX)["retrieval"][0]["key"] not in listed_keys(page)
    assert later["similar"]


def test_an_ambiguous_accession_lists_the_candidates(stocked, client):
    stocked.analyze(
        altered(tiny(SyntheticStudy(Patient("P9", "", "Other^Olga"), "X")), AccessionNumber=THORAX)
    )
    page = client.get(f"/lookup?accession={THORAX}")
    assert not listed_keys(page)
    assert all(
        words in text_of(page)
        for words in ("Other, Olga", "Synthetic, Phantom00001", "more than one patient")
    )
    answer = client.get(f"/api/studies?accession={THORAX}")
    assert (answer.status_code, {one["patient_id"] for one in answer.json()["candidates"]}) == (
        409,
        {"P9", "SYN00001"},
    )
    assert record(client, accession=THORAX, patient_id="P9")["state"] == "not_eligible"


def test_a_study_without_a_result_says_why_and_updates_itself(stocked, client):
    def page():
        answer = client.get("/lookup?accession=NEW")
        assert re.search(r'data-refresh="\d', answer.text)
        return text_of(answer)

    study = SyntheticStudy(Patient("P9"), "NEW")
    assert "no such study" in page()
    stocked.receive(tiny(study))
    assert "still arriving" in page()
    stocked.wait(1000)
    assert f"No analysis fits this study. {stocked.record(study.uid)['reason']}" in page()
    with stocked.node.database.writing() as session:
        row = studies.by_uid(session, study.uid)
        row.state, row.reason = State.FAILED, because(Code.FETCH_FAILED, problem="Its worker died.")
    assert "This study failed. Its worker died." in page()
    assert "NEW (no name) P9 Its worker died. Retry" in text_of(client.get("/admin"))
    assert client.post(f"/api/studies/{stocked.record(study.uid)['log_id']}/retry").status_code == 202
    assert "waiting for a worker" in page()
    assert "Queue 1 NEW" in text_of(client.get("/admin"))


def test_the_study_list_has_pages_and_states(stocked, client):
    stocked.analyze(tiny(SyntheticStudy(Patient("P9"), "NEW")))
    pages = [client.get(f"/api/studies?offset={offset}&limit=200").json() for offset in (0, 200)]
    assert len({one["study_uid"] for page in pages for one in page}) == sum(map(len, pages)) == 245
    assert "Next" in client.get("/").text
    for narrowed in ("/?state=not_eligible", "/?sent=1"):
        assert re.findall(r'study_uid=[\d.]+">(\w+)', client.get(narrowed).text) == ["NEW"]


def test_markup_stays_text_on_every_page(stocked, client):
    for number in (1, 2, 3):
        with stocked.node.database.writing() as session:
            study = studies.require(session, number)
            study.name = study.patient_id = study.issuer = study.description = study.birth_date = MARKUP
            study.accession, study.state = MARKUP, State.FAILED
            study.reason = because(Code.FETCH_FAILED, problem=MARKUP)
            study.series = [series | {"description": MARKUP} for series in study.series]
    uid = SyntheticStudy.numbered(2).uid
    for address in (
        "/",
        "/admin",
        f"/lookup?study_uid={uid}",
        f"/lookup?q={MARKUP}",
        f"/lookup?q=no{MARKUP}",
        "/mark/2",
    ):
        page = client.get(address).raise_for_status()
        assert MARKUP in text_of(page), address
        assert "<img src=x" not in page.text, address
    assert "p=%3Cimg%20src" in client.get("/").text


def test_an_open_page_is_made_again_only_when_it_may_have_changed(stocked, client):
    address = f"/lookup?accession={NODULE}"

    def is_made_again_after(change):
        page = client.get(address)
        change(listed_keys(page)[0])
        stamp = re.search('data-stamp="(.*?)"', page.text)[1]
        return {200: True, 204: False}[client.get(address, headers={"X-Refresh": stamp}).status_code]

    def rename(_):
        with stocked.node.database.writing() as session:
            studies.require(session, 2).name = "Corrected^Name"

    assert not is_made_again_after(lambda key: client_of(stocked.node, "ben").get(f"/lookup?key={key}"))
    assert is_made_again_after(lambda key: client.put(f"/api/cases/{key}/label", json={"label": "benign"}))
    assert is_made_again_after(rename)
    assert is_made_again_after(lambda _: stocked.wait(60))
    assert is_made_again_after(lambda _: client.post("/api/studies/2/retry"))
    assert is_made_again_after(lambda _: log_in(client, "ben"))


def test_the_audit_trail_tells_who_saw_and_changed_whose_data(stocked, client):
    for _ in range(2):
        keys = listed_keys(client.get(f"/lookup?accession={THORAX}"))
    client.get(f"/api/cases/{keys[0]}/pictures/0").raise_for_status()
    client.put(f"/api/cases/{keys[0]}/label", json={"label": "other"})
    assert audit_rows(stocked.node, "user", "address", "action", "accession", patient_id="syn00001") == [
        ("ana", "192.0.2.1", action, THORAX) for action in ("opened the study", "saw its images")
    ]
    match = case_of(stocked.node, keys[0]).study
    actions = ["saw it as a match", "saw its images", "set a label"]
    assert audit_rows(stocked.node, "action", patient_id=match.patient_id) == [
        (action,) for action in actions
    ]
    with stocked.node.database.writing() as session:
        session.delete(studies.require(session, match.id))
    assert audit_rows(stocked.node, "action", "patient_id", patient_id=match.patient_id) == [
        (one, "") for one in actions
    ]
    assert len(client.get("/api/audit?until=2020-01-01&user=").text.splitlines()) == 1


@pytest.mark.parametrize("formula", ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", 'x";=1+1;"', "x\r\n=1+1"])
def test_a_formula_stays_text_in_the_audit_export(stocked, client, formula):
    with stocked.node.database.writing() as session:
        studies.require(session, 1).patient_id = formula
    client.get(f"/lookup?accession={THORAX}")
    lines = client.get("/api/audit").text.splitlines()
    assert formula[-3:] in "".join(lines)
    for separator in ",;":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]


def test_the_voxels_hold_the_suv_where_the_finding_is(client):
    own = record(client, accession=THORAX)
    scene, volumes = unpacked(client.get(f"/api/cases/{own['retrieval'][0]['key']}/voxels").content)
    suv = volumes[scene["closeups"]["0"]["uptake"]["volume"]]
    assert suv.values.max() == pytest.approx(own["findings"][0]["suv_max"], abs=0.01)
    hottest_mm = suv.grid.to_patient(np.unravel_index(suv.values.argmax(), suv.values.shape))
    planted = chest(2).lesions[0]
    assert np.linalg.norm(hottest_mm - planted.center_mm) < planted.diameter_mm / 2


@pytest.mark.parametrize("encoding", ["zstd", "gzip", "identity"])
def test_one_request_brings_one_finding_and_the_key_images(client, encoding):
    address = f"/api/cases/{record(client, accession=THORAX)['retrieval'][0]['key']}"
    whole, volumes = unpacked(client.get(f"{address}/voxels").content)
    last = max(whole["closeups"])
    asked = f"{address}/voxels?finding={last}&pictures=2"
    with client.stream("GET", asked, headers={"Accept-Encoding": encoding}) as answer:
        assert answer.headers.get("Content-Encoding", "identity") == encoding
        decode = {"zstd": imagecodecs.zstd_decode, "gzip": gzip.decompress, "identity": bytes}[encoding]
        file = decode(b"".join(answer.iter_raw()))
    scene, own = unpacked(file)
    assert list(scene["closeups"]) == [last] and len(own) == 3
    ct, same = (one["closeups"][last]["anatomy"]["volume"] for one in (scene, whole))
    assert np.array_equal(own[ct].values, volumes[same].values)
    pngs = [safetensors.numpy.load(file)[name].tobytes() for name in scene["pictures"]]
    assert pngs == [client.get(f"{address}/pictures/{number}").content for number in (0, 1)]


def test_a_dismissal_revises_the_report_survives_reanalysis_and_can_be_undone(stocked, client):
    made = chest(3, replace(chest().pattern, nodes="same side"))
    before = stocked.analyze(images_of(60, CT=made.ct, PT=made.pet))
    address, false = (
        f"/api/studies/{before['log_id']}",
        [one for one in before["findings"] if one["kind"] == "node"][-1],
    )

    def after(answer):
        answer.raise_for_status()
        stocked.wait()
        return stocked.record(before["study_uid"])

    assert (
        client.post(f"{address}/corrections", json={"kind": "dismiss", "center_mm": [0, 0, 900]}).status_code
        == 409
    )
    assert client.post(f"{address}/corrections", json={"kind": "mark", "finding": "f1"}).status_code == 422
    answer = client.post(f"{address}/corrections", json={"kind": "dismiss", "center_mm": false["center_mm"]})
    for now in (after(answer), after(client.post(f"{address}/retry"))):
        assert (now["findings"], now["report"]["revision"]) == (
            [one for one in before["findings"] if one != false],
            2,
        )
        assert now["retrieval"][0]["key"] == before["retrieval"][0]["key"]
        assert "Findings that a reader dismissed: 1." in now["notes"]
    assert (
        after(client.delete(f"{address}/corrections/{answer.json()['id']}"))["findings"] == before["findings"]
    )


def test_the_key_of_a_dismissed_nodule_says_that_it_is_gone(stocked, client):
    own = record(client, accession=NODULE)
    address = f"/lookup?key={own['retrieval'][0]['key']}"
    assert "finding is gone" not in client.get(address).text
    client.post(
        "/api/studies/2/corrections", json={"kind": "dismiss", "center_mm": own["findings"][0]["center_mm"]}
    )
    stocked.wait()
    assert "finding is gone" in client.get(address).text


def test_a_mark_must_lie_in_the_lungs_of_a_retained_study(stocked, client):
    def mark(*center_mm):
        return client.post("/api/studies/2/corrections", json={"kind": "mark", "center_mm": center_mm})

    before = record(client, accession=NODULE)["findings"]
    assert "outside the CT" in mark(0, 0, 5000).json()["detail"]
    assert mark(0, 95, before[0]["center_mm"][2]).status_code == 202
    stocked.wait()
    assert record(client, accession=NODULE)["findings"] == before
    assert "gave no finding" in text_of(client.get(f"/lookup?accession={NODULE}"))
    purge_expired(stocked.node, before=stocked.time + 1e9)
    assert "no longer retained" in mark(*before[0]["center_mm"]).json()["detail"]
    assert "Send the study again" in text_of(client.get(f"/lookup?accession={NODULE}"))


def test_the_description_lists_the_api_and_its_tokens(client):
    described = client.get("/api/openapi.json").json()
    studies_route = described["paths"]["/api/studies"]["get"]
    assert {"accession", "label", "state"} <= {one["name"] for one in studies_route["parameters"]}
    assert all(route["security"] for path in described["paths"].values() for route in path.values())


def test_a_difference_has_no_more_digits_than_its_figures():
    volume, diameter = QUANTITIES["volume_ml"], QUANTITIES["diameter_mm"]
    assert (volume.text(91.7), volume.difference(0.039, 91.7)) == ("91.7 ml", "-91.7")
    assert [diameter.difference(value, 14.4) for value in (14.2, 29.6)] == ["=", "+16"]


def test_no_page_tells_a_reader_to_run_a_command(stocked):
    reader = client_of(stocked.node, "ben")
    with stocked.node.database.writing() as session:
        study = studies.require(session, 1)
        study.state, study.reason = State.FAILED, because(Code.FETCH_FAILED, problem="It is away.")
    purge_expired(stocked.node, before=stocked.time + 1e9)
    for address in (
        "/",
        "/review",
        "/admin",
        "/mark/2",
        *(f"/lookup?q={q}" for q in (THORAX, NODULE, "none")),
    ):
        assert not re.search(r"`|<code|cbir-node [a-z]", reader.get(address).text), address
