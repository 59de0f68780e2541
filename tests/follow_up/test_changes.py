"""The words for a change, and the pairing of two studies' lesions."""

from dataclasses import replace

import pytest

from cbir_node.analyses.contract import Alignment
from cbir_node.domain.finding import Finding
from cbir_node.domain.follow_up import Growth, Step
from cbir_node.services.pipeline.following import Visit, compare


@pytest.mark.parametrize(
    ("ratio", "suvs", "days", "words"),
    [
        (1.29, (), 790, "unchanged for 26 months"),
        (0.78, (4, 5), 30, "unchanged for 30 days, uptake alike"),
        (2, (4, 8), 90, "grown 2.0-fold in 90 days, doubling in 90 days, SUVmax up from 4.0 to 8.0"),
        (0.4, (1, 0.4), 150, "shrunk to 40% in 5 months, uptake alike"),
    ],
)
def test_nothing_within_the_error_is_called_a_change(ratio, suvs, days, words):
    step = Step(["f1"], ["f2"], "", ratio, 1.3, suvs)
    assert step.words(days) == words and bool(step.doubling_days(days)) == ("grown" in words)


def test_slow_growth_shows_over_several_studies():
    first, second = Step(["f1"], ["f2"], "", 1.2, 1.3), Step(["f2"], ["f3"], "", 1.2, 1.3)
    assert (first.course, second.course, first.then(second).course) == ("unchanged", "unchanged", "grown")
    assert first.then(Step(["f2"], [])).words(400) == "not found 13 months later"


class Aligned:
    """Two scans that lie on each other, of which the earlier ends at z = 100 and the later at z = -100."""

    def align(self, later, later_mm, earlier, earlier_mm):
        return Alignment(later_mm, later_mm[:, 2] < 100, earlier_mm[:, 2] > -100)

    def growth(self, earlier, later):
        return Growth(later.measurements["volume_ml"] / earlier.measurements["volume_ml"], 1.3)


def lesion(name, x_mm, z_mm=0, volume_ml=0.2, analysis="ct", **figures):
    return Finding(
        "nodule", name, (x_mm, 0, z_mm), {"volume_ml": volume_ml, **figures}, analysis=analysis, id=name
    )


def steps(earlier, later, analyses=("ct",)):
    visits = (
        Visit(own, None, lesions, {one.id: one for one in lesions if one.analysis == "ct"})
        for own, lesions in ((analyses, earlier), (("pet", "ct"), later))
    )
    return {(*step.earlier_ids, *step.later_ids): step for step in compare(Aligned(), *visits)}


def test_neighbors_are_told_apart_by_place_and_size():
    earlier = [lesion("small", 0), lesion("large", 9, volume_ml=1.5), lesion("far", 60)]
    later = [lesion("LARGE", 5, volume_ml=1.5), lesion("SMALL", -4), lesion("OTHER", 90)]
    courses = {ids: step.course for ids, step in steps(earlier, later).items()}
    assert courses == {
        ("small", "SMALL"): "unchanged",
        ("large", "LARGE"): "unchanged",
        ("far",): "gone",
        ("OTHER",): "new",
    }


def test_a_lesion_is_neither_new_nor_gone_where_the_other_study_could_not_show_it():
    beyond = steps([lesion("low", 0, -120)], [lesion("HIGH", 0, 120), lesion("NODE", 50, analysis="pet")])
    swallowed = steps(
        [lesion("mass", 0, volume_ml=30), lesion("satellite", 22)], [lesion("MASS", 0, volume_ml=90)]
    )
    assert not beyond and list(swallowed) == [("mass", "MASS")]


def test_a_volume_on_pet_is_never_held_against_one_on_ct():
    node = lesion("NODE", 0, volume_ml=3, analysis="pet", suv_max=9)
    (mixed,) = steps([lesion("nodule", 0)], [node]).values()
    (alike,) = steps(
        [lesion("node", 0, volume_ml=1, analysis="pet", suv_max=3)], [node], ("pet", "ct")
    ).values()
    assert (mixed.course, mixed.volume_ratio) == ("seen before", None)
    assert (alike.course, alike.volume_ratio, alike.suv_ratio) == ("seen before", 3, 3)


def test_a_doubtful_lesion_that_is_gone_says_its_doubt():
    (step,) = steps([replace(lesion("node", 0), doubtful=True)], []).values()
    assert step.earlier_name == "node (doubtful)"
