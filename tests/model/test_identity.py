"""What a reader said stays with the finding that they said it of, whatever happens to the study."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.domain.footprint import EARNEST_OVERLAP, Footprint, overlap
from cbir_node.domain.identity import Lesion, same_lesions
from cbir_node.services.access.audit import Actor
from cbir_node.services.admin.indexing import index_study
from cbir_node.services.admin.retrying import retry
from cbir_node.services.reader import correcting, feedback
from cbir_node.services.reader.lookup import similar_records
from cbir_node.store.queries import verdicts
from testkit.sites import Bench
from testkit.studies import write
from tests.model.blobs import with_balls

READER = Actor("reader", "")


def lesion(*balls, kind="dot", shift_mm=0.0):
    image = with_balls(
        [(center_mm, radius_mm, 1) for center_mm, radius_mm in balls], slices=40, shift_mm=shift_mm
    )
    return Lesion(kind, Footprint.of_mask(image.with_values(image.values > 0)))


MASS, LEFT, RIGHT = ((40, 40, 40), 20), ((29, 40, 40), 10), ((51, 40, 40), 10)


@given(st.floats(3, 25), st.floats(0, 2), st.floats(0.85, 1.15))
def test_a_lesion_is_itself_on_another_grid_and_as_a_ball(radius_mm, shift_mm, scale):
    first, again = (
        lesion(((40, 40, 40), radius_mm)),
        lesion(((40, 40, 40), radius_mm * scale), shift_mm=shift_mm),
    )
    ball = Lesion("dot", Footprint(first.footprint.center_mm, first.footprint.volume_ml))
    assert same_lesions([again], [first]) == same_lesions([again], [ball]) == {0: 0}
    assert overlap(first.footprint, first.footprint) == 1


@pytest.mark.parametrize("center_mm", [(40, 40, 40), (58, 40, 40), (63, 40, 40)])
def test_a_speck_in_or_at_a_mass_is_not_the_mass(center_mm):
    speck, mass = lesion((center_mm, 2.5)).footprint, lesion(MASS).footprint
    assert overlap(speck, mass) < EARNEST_OVERLAP
    assert overlap(speck, Footprint(mass.center_mm, mass.volume_ml)) < EARNEST_OVERLAP


def test_neighbors_another_kind_a_split_and_a_merger_are_other_lesions():
    both, halves = lesion(LEFT, RIGHT), [lesion(LEFT), lesion(RIGHT)]
    assert same_lesions([lesion(((46, 40, 40), 2.5))], [lesion(((40, 40, 40), 2.5))]) == {}
    assert same_lesions([lesion(MASS, kind="tumor")], [lesion(MASS)]) == {}
    assert same_lesions(halves, [both]) == same_lesions([both], halves) == {}
    assert same_lesions([both], [*halves, both]) == {0: 2} and same_lesions(halves[::-1], halves) == {
        0: 1,
        1: 0,
    }


PLANTED = {
    "mass": ((24, 24, 20), 14, 200),
    "dim beside the mass": ((44, 24, 20), 2.5, 100),
    "first twin": ((24, 60, 20), 2.5, 200),
    "second twin": ((32, 60, 20), 2.5, 200),
    "dim": ((60, 60, 10), 4, 100),
    "hot dot": ((64, 20, 20), 5, 200),
    "only hot": ((56, 48, 30), 6, 0),
}
HOT = ("mass", "hot dot", "only hot")


class Reader:
    """Works on one study at random, and keeps by the lesions' true names what the node must show."""

    def __init__(self, bench, seed):
        self.bench, self.node, self.rng = bench, bench.node, random.Random(seed)
        self.series, self.in_ct, self.in_pet = 0, set(), set()
        self.log, self.ids, self.keys, self.labels, self.verdicts = {}, {}, {}, {}, {}
        self.match = self.send(2, "CT", PLANTED)["retrieval"][0]["key"]
        self.in_ct = set(PLANTED) - {"only hot"}
        self.study_id = self.send(1, "CT", self.in_ct)["log_id"]

    def send(self, number, modality, names):
        """Each series is longer than the last, and so is the one that is read."""
        self.series += 1
        balls = [PLANTED[name] if modality == "CT" else (*PLANTED[name][:2], 9) for name in names]
        volume = with_balls(balls, slices=20 + self.series, shift_mm=self.rng.choice([0, 0.4]), background=1)
        study = SyntheticStudy.numbered(number)
        folder = write(
            self.bench.folder / str(self.series), synthesize(study, modality, volume, series=self.series)
        )
        index_study(self.node, sorted(folder.iterdir()))
        return similar_records(self.node, study.uid)[0]

    def shown(self):
        """The record's findings by true name, and each case's key by its analysis and main lesion."""
        self.bench.wait()
        (record,) = similar_records(self.node, "ACC00001")
        names = [
            min(PLANTED, key=lambda name: np.abs(np.subtract(PLANTED[name][0], one["center_mm"])).sum())
            for one in record["findings"]
        ]
        assert len(set(names)) == len(names)
        cases = {(one["analysis"], names[one["finding"] or 0]): one["key"] for one in record["retrieval"]}
        return dict(zip(names, record["findings"], strict=True)), cases

    def expected(self):
        """The lesions that each analysis must have, from the log of corrections."""
        marked, dismissed = set(), set()
        for kind, name, analyses in self.log.values():
            if kind == "mark":
                marked.add(name)
                dismissed = {one for one in dismissed if one[1] != name}
            else:
                dismissed |= {(analysis, name) for analysis in analyses}
        dots = {("dots", name) for name in self.in_ct if PLANTED[name][2] > 150 or name in marked}
        return (dots | {("hot", name) for name in self.in_pet}) - dismissed

    def check(self):
        (findings, cases), expected = self.shown(), self.expected()
        assert findings.keys() == {name for _, name in expected}
        for name, finding in findings.items():
            own = [(analysis, name) for analysis in ("hot", "dots") if (analysis, name) in expected]
            assert finding["label"] == next(filter(None, map(self.labels.get, own)), None)
            assert self.ids.setdefault(tuple(own), finding["id"]) == finding["id"]
        assert all(
            len({one[0][1] for one in self.ids if self.ids[one] == f["id"]}) == 1 for f in findings.values()
        )
        for (analysis, name), key in cases.items():
            assert self.keys.setdefault(name if analysis == "dots" else analysis, key) == key
        with self.node.database.reading() as session:
            judged = {query.key: row.is_similar for row, query, _ in verdicts.newest(session, "dots", 99)}
        assert judged == {cases[one]: verdict for one, verdict in self.verdicts.items() if one in expected}
        return findings, cases

    def act(self):
        (findings, cases), expected, rng = self.check(), self.expected(), self.rng
        action = rng.choice(["mark", "dismiss", "undo", "label", "label", "verdict", "ct", "pet", "again"])
        if action == "mark":
            name = rng.choice(sorted(set(PLANTED) - {"only hot"}))
            (x, y, z), radius_mm, _ = PLANTED[name]
            point_mm = x + rng.choice([0, radius_mm - 2.5]), y, z
            self.log[correcting.mark(self.node, READER, self.study_id, point_mm)] = "mark", name, ()
        elif action == "dismiss" and findings:
            name = rng.choice(sorted(findings))
            analyses = [analysis for analysis, other in expected if other == name]
            self.log[correcting.dismiss(self.node, READER, self.study_id, findings[name]["id"])] = (
                "dismiss",
                name,
                analyses,
            )
        elif action == "undo" and self.log:
            self.undo(rng.choice(list(self.log)))
        elif action == "label" and cases:
            case, category = rng.choice(sorted(cases)), rng.choice(["benign", "malignant", None])
            feedback.set_label(self.node, READER, cases[case], category)
            if case[0] == "hot":  # one case of all its tumors has one label
                self.labels = {
                    one: label for one, label in self.labels.items() if one[0] != "hot" or one not in expected
                }
            self.labels[case] = category
        elif action == "verdict" and (dots := sorted(one for one in cases if one[0] == "dots")):
            self.verdicts[case := rng.choice(dots)] = rng.random() < 0.5
            feedback.give_feedback(self.node, READER, cases[case], self.match, self.verdicts[case])
        elif action == "ct":
            self.in_ct = set(rng.sample(sorted(set(PLANTED) - {"only hot"}), 5))
            self.send(1, "CT", self.in_ct)
        elif action == "pet":
            self.in_pet = set(rng.sample(HOT, rng.choice([2, 3])))
            self.send(1, "PT", self.in_pet)
        elif action == "again":
            retry(self.node, "ACC00001")

    def undo(self, correction_id):
        correcting.undo(self.node, READER, self.study_id, correction_id)
        del self.log[correction_id]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in (2, 3))])
def test_no_label_or_verdict_lands_on_another_finding_and_undoing_restores_the_start(
    quick_analyses, tmp_path, seed
):
    reader = Reader(Bench(tmp_path), seed)
    start, start_cases = reader.check()
    for _ in range(40):
        reader.act()
    for correction_id in reader.rng.sample(list(reader.log), len(reader.log)):
        reader.undo(correction_id)
        reader.check()
    reader.in_ct, reader.in_pet = set(PLANTED) - {"only hot"}, set()
    reader.send(1, "CT", reader.in_ct)
    reader.send(1, "PT", [])
    end, end_cases = reader.check()
    assert end_cases == start_cases
    assert {name: one["id"] for name, one in end.items()} == {name: one["id"] for name, one in start.items()}
