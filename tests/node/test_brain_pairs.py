"""A real T1 and a PET simulated from it become one case, under the rule for joining studies."""

from dataclasses import replace
from datetime import date, timedelta

import pytest

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.patient import Patient
from cbir_node.services.intake.retention import purge_expired
from cbir_node.store.queries import cases, studies
from testkit.brain_changes import simulated_pet, turned
from testkit.heads import ixi_heads
from testkit.studies import images_of

ANNA = Patient("P7", "", "Berg^Anna", "19500101", "F")
DAY = date(2024, 3, 1)


@pytest.fixture(scope="module")
def scans(real_data):
    head = next(iter(ixi_heads(real_data("brain-mr-ixi"))))
    return {"MR": head.t1, "PT": turned(simulated_pet(head.t1, head.brain, 1, None), (8, 0, 0), (5, -10, 20))}


def arrive(bench, scans, modality, days=0, patient=ANNA):
    study = SyntheticStudy(patient, f"{modality}{days}", DAY + timedelta(days))
    return bench.analyze(images_of(study, **{modality: scans[modality]}))


def keys(bench, record):
    with bench.node.database.reading() as session:
        return [
            row.key for row in cases.standing_for(session, studies.by_uid(session, record["study_uid"]).id)
        ]


def searchable(bench):
    with bench.node.database.reading() as session:
        return cases.count_searchable(session)["brain"]


@pytest.mark.parametrize(("first", "second"), [("MR", "PT"), ("PT", "MR")])
def test_either_order_gives_one_case_even_after_the_first_study_was_purged(bench, scans, first, second):
    bench.configure(reports__send_to=None)
    earlier = arrive(bench, scans, first)
    assert purge_expired(bench.node, before=bench.time) == 1
    later = arrive(bench, scans, second, 180)
    assert searchable(bench) == 1 and keys(bench, earlier) == keys(bench, later) and later["similar"] == []
    assert len(later["findings"]) == 96
    hippocampus = next(one for one in later["findings"] if one["name"] == "left hippocampus")
    assert {"uptake_z_score", "volume_percentile"} <= hippocampus.keys()
    assert b"acquired 180 days apart" in bench.reports(later["study_uid"])[0][0]
    assert len(bench.reports(earlier["study_uid"])) == 1


def test_nothing_is_joined_outside_the_window_or_between_two_people_with_one_id(bench, scans):
    arrive(bench, scans, "MR")
    arrive(bench, scans, "PT", -181)
    arrive(bench, scans, "PT", 1, replace(ANNA, name="Dahl^Ines"))
    arrive(bench, scans, "PT", 2, replace(ANNA, issuer="SOUTH"))
    assert searchable(bench) == 4
