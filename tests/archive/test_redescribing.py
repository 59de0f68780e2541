"""The real analyses' working sets hold enough to describe their cases again."""

from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.store.files.working_sets import WorkingSets
from testkit.study_folders import read_study, write_study


@pytest.mark.parametrize(
    ("analysis", "volumes", "tolerance"),
    [
        (Nodule(), lambda: {"CT": nodule_study(1, [Design(12, "juxta-pleural", "solid")]).ct}, 1),  # in HU
    ],
    ids=["nodule"],
)
def test_a_stored_working_set_gives_the_same_descriptors(tmp_path, analysis, volumes, tolerance):
    outcome = analysis.analyze(
        read_study(write_study(tmp_path / "in", SyntheticStudy.numbered(1), volumes()))
    )
    case, store = outcome.cases[0], WorkingSets(tmp_path)
    _, working_set = store.read(1, store.write(1, case))
    again = analysis.redescribe(replace(case, descriptors={}, working_set=working_set))
    assert again.keys() == case.descriptors.keys()
    for name, block in case.descriptors.items():
        np.testing.assert_allclose(again[name], block, atol=tolerance)
