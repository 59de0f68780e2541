"""Splitting queries until nothing is missed."""

import tracemalloc
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbir_node.dicom.archive.connection import Matches
from cbir_node.services.archive.listing import Lister
from cbir_node.services.archive.series_choice import choose
from cbir_node.services.intake.own_moves import WHOLE_STUDY
from testkit.simulated_archive import plan
from tests.archive.archives import Table
from tests.archive.holdings import DAY


def study(number, days_ago=0, time="110000", **values):
    return {
        "StudyInstanceUID": f"1.2.{number}",
        "StudyDate": f"{DAY - timedelta(days_ago):%Y%m%d}",
        "StudyTime": time,
        "PatientID": f"P{number}",
        "AccessionNumber": f"A{number}",
        "ModalitiesInStudy": "CT",
    } | values


def list_all(table, first=date(2020, 1, 1)):
    lister, last, uids, incomplete = Lister(), DAY, [], []
    while last >= first:
        listing = lister.newest_part(table.find, first, last)
        uids += [one.uid for one in listing.studies]
        incomplete += [] if listing.is_complete else [listing.last]
        last = listing.first - timedelta(1)
    return sorted(uids), incomplete


def all_of(rows):
    return sorted(row["StudyInstanceUID"] for row in rows), []


@given(
    moments=st.lists(
        st.tuples(
            st.sampled_from([0, 0, 1, 2, 400]), st.sampled_from(["110000", "110000.5", "235959", "0000"])
        ),
        max_size=16,
    ),
    cap=st.sampled_from([None, 2, 3, 5]),
    is_honest=st.booleans(),
    ignores=st.sampled_from([(), ("StudyTime",), ("ModalitiesInStudy",), ("PatientID",)]),
)
def test_every_study_is_listed_once_whatever_the_cap(moments, cap, is_honest, ignores):
    rows = [study(number, *moment) for number, moment in enumerate(moments)]
    assert list_all(Table(rows, cap, ignores, is_honest)) == all_of(rows)


@pytest.mark.parametrize("is_honest", [True, False])
@pytest.mark.parametrize(
    "odd",
    [
        lambda number: {"PatientID": "SAME"},
        lambda number: {"PatientID": ""} if number > 8 else {},
        lambda number: {"AccessionNumber": "", "PatientID": "X" * (number + 1)},
        lambda number: {"StudyTime": ""} if number > 8 else {"StudyTime": f"{number:02}0000"},
        lambda number: {
            "PatientID": "",
            "AccessionNumber": "",
            "ModalitiesInStudy": ["CT", "MR", "PT"][number % 3],
        },
    ],
    ids=["one patient", "no ID", "IDs that end alike", "no time", "only modalities differ"],
)
def test_twelve_at_one_instant_under_a_cap_of_five(odd, is_honest):
    rows = [study(number, **odd(number)) for number in range(12)]
    assert list_all(Table(rows, 5, is_honest=is_honest)) == all_of(rows)


def test_a_day_that_cannot_be_split_is_reported_and_the_others_are_listed():
    rows = [study(number, 1, PatientID="", AccessionNumber="") for number in range(12)] + [study(99, 30)]
    uids, incomplete = list_all(Table(rows, 5))
    assert incomplete == [DAY - timedelta(1)] and len(uids) == 6 and "1.2.99" in uids


def test_an_archive_that_ignores_the_date_still_gives_each_study_once():
    rows = [study(number, number) for number in range(4)]
    assert list_all(Table(rows, ignores=("StudyDate",)), DAY - timedelta(5)) == all_of(rows)


def test_a_quiet_archive_takes_few_queries_and_other_modalities_are_left_out():
    rows = [
        study(number, number * 3, ModalitiesInStudy="CT\\SR" if number % 2 else "US") for number in range(400)
    ]
    table = Table(rows)
    assert list_all(table, date(1900, 1, 1)) == all_of(rows[1::2])
    assert table.queries < 150


@pytest.mark.long
def test_planning_takes_no_more_memory_for_a_larger_archive(tmp_path):
    peaks = []
    for count in (1500, 6000):
        tracemalloc.start()
        assert plan(tmp_path / str(count), count).studies == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def series(number, modality="CT", count=100, description="", **values):
    return {
        "StudyInstanceUID": "1.2",
        "SeriesInstanceUID": str(number),
        "Modality": modality,
        "SeriesDescription": description,
        "NumberOfSeriesRelatedInstances": str(count),
    } | values


def chosen(rows, cap=None, stated=None, sop_class="1.2.840.10008.5.1.4.1.1.2"):
    def find(level, keys):
        if level == "IMAGE":
            return Matches([{"SOPInstanceUID": "1", "SOPClassUID": sop_class}], False)
        return Table(rows, cap).find(level, keys)

    return choose(find, "1.2", stated, 999)


def test_only_series_that_an_analysis_can_use_are_chosen():
    rows = [
        series(1, description="CT Thorax 2.0"),
        series(2, count=2),
        series(3, description="MIP cor"),
        series(4, "PT", description="PET WB AC"),
        series(5, "PT", description="PET_WB_NAC"),
        series(6, "MR", description="T1 FLAIR 3D"),
        series(7, "MR", description="ax_t2_tse"),
        series(8, "SEG", 1),
        series(9, "SR", 1, "Dose Report"),
        series(10, "PR", 1),
    ]
    choice = chosen(rows, stated=10)
    assert (choice.images, choice.marks) == ({"1": 100, "4": 100, "6": 100}, {"8": 1, "10": 1})
    assert "another part" in chosen([series(1, BodyPartExamined="KNEE")]).refusal


@pytest.mark.parametrize("sop_class", ["1.2.840.10008.5.1.4.1.1.2.1", ""])
def test_one_instance_may_be_a_whole_volume(sop_class):
    assert chosen([series(1, count=1)], sop_class=sop_class).images == {"1": 1}


@pytest.mark.parametrize("stated", [8, None])
def test_a_capped_list_of_series_is_split_or_else_the_whole_study_is_fetched(stated):
    mixed = [series(number, "CT" if number < 4 else "PT") for number in range(8)]
    assert len(chosen(mixed, 5, stated).images) == 8
    assert chosen([series(number) for number in range(8)], 5, stated).images == {WHOLE_STUDY: 999}
