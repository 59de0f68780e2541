"""What the node relies on, in every analysis."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from cbir_node.analyses import registry
from cbir_node.analyses.contract import Declined, Embedded, Example, Redescribes, Shows
from cbir_node.demo.phantoms.brain import Deficit, synthetic_head
from cbir_node.demo.phantoms.marked_head import marked_head
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.domain.footprint import Footprint
from cbir_node.domain.quantities import QUANTITIES
from cbir_node.domain.study import Mark, StudyImages
from cbir_node.imaging.cores import using_cores
from cbir_node.retrieval.gallery import Gallery
from cbir_node.settings import Settings
from cbir_node.store.files.working_sets import WorkingSets
from testkit.studies import chest
from testkit.volumes import series
from tests.model.blobs import with_balls
from tests.model.knee.declaration import KNEE, KneeSettings

DECLARATIONS = registry.DECLARATIONS | {"knee": KNEE}
STUDIES = {
    "thorax": lambda seed: {"CT": chest(seed).ct, "PT": chest(seed).pet},
    "nodule": lambda seed: {"CT": nodule_study(seed, [Design(10 + 3 * seed)], pixel_mm=1.4).ct},
    "brain": lambda seed: {
        "PT": synthetic_head(seed, Deficit("both", "parietal") if seed == 1 else None).pet
    },
    "lesion": lambda seed: {"MR": marked_head(seed, "glioma").mr},
    "knee": lambda seed: {"MR": with_balls([((40, 40, 20), 6 + 2 * seed, 900)])},
}
"""Each analysis in the registry needs a line here."""

every_analysis = pytest.mark.parametrize("name", DECLARATIONS)


@cache
def analysis(name):
    return (
        KNEE.load(KneeSettings(least_signal=400)) if name == "knee" else registry.analyses(Settings())[name]
    )


@cache
def images(name, seed):
    body_part = "KNEE" * (name == "knee")
    volumes = STUDIES[name](seed).items()
    return tuple(series(modality, modality, volume, body_part=body_part) for modality, volume in volumes)


def study(name, own, seed=1, **more):
    marks = ()
    if DECLARATIONS[name].drawn_on:
        marks = (replace(Mark.of_mask("SEG", "1.2", marked_head(seed, "glioma").tumor), series=own[0]),)
    return StudyImages(own, lambda: marks, **more)


@cache
def result(name, seed=1):
    return analysis(name).analyze(study(name, images(name, seed), seed))


@every_analysis
def test_a_result_says_what_was_searched_and_keeps_to_its_declaration(name):
    made, declared = result(name), DECLARATIONS[name]
    assert analysis(name).name == name and made.searched and made.findings and made.cases and declared.labels
    assert {one.modality for one in images(name, 1) if one.uid in made.used} <= {
        *declared.modalities,
        *declared.drawn_on,
    }
    for index, finding in enumerate(made.findings):
        assert "volume_ml" in finding.measurements or not finding.is_lesion
        assert np.isfinite(list(finding.measurements.values())).all()
        assert finding.measurements.keys() <= (QUANTITIES | declared.quantities).keys()
        assert (index in made.outlines) == finding.is_lesion and finding.id is None
    for index, outline in made.outlines.items():
        place = Footprint.of_mask(outline.mask)
        assert outline.series_uid in made.used
        assert np.linalg.norm(np.subtract(place.center_mm, made.findings[index].center_mm)) < place.radius_mm
    for picture in made.pictures:
        assert picture.rgb.dtype == np.uint8 and picture.spots.keys() <= set(range(len(made.findings)))


@every_analysis
def test_a_case_holds_findings_of_its_result_and_outlives_the_images(name, tmp_path):
    made, files = result(name), WorkingSets(tmp_path)
    for case in made.cases:
        assert all(finding in made.findings for finding in case.findings)
        assert case.anchor is None or case.findings == (made.findings[case.anchor],)
        assert all(block.ndim == 2 and np.isfinite(block).all() for block in case.descriptors.values())
        stored = files.write(1, case)
        assert files.path(1, stored).stat().st_size < 1.5e6
        kept = replace(case, working_set=files.read(1, stored)[1])
        if isinstance(analysis(name), Shows):
            assert 0 in analysis(name).closeups(kept)
        if isinstance(analysis(name), Redescribes):
            assert analysis(name).redescribe(kept)


@every_analysis
def test_other_uids_and_more_cores_give_the_same_result_and_other_images_none(name):
    renamed = tuple(replace(one, uid=f"9.{number}") for number, one in enumerate(images(name, 1)[::-1]))
    with using_cores(3):
        again = analysis(name).analyze(study(name, renamed))
    assert again.findings == result(name).findings
    blank = (series(modality, modality, with_balls([])) for modality in ("CT", "MR", "PT"))
    assert isinstance(analysis(name).analyze(StudyImages(tuple(blank))), Declined)


@every_analysis
def test_a_score_is_the_pairs_own_and_a_case_is_most_like_itself(name):
    own, cases = analysis(name), [result(name, seed).cases[0] for seed in (1, 2)]
    examples = [Example(case.descriptors, patient, None) for patient, case in enumerate(cases * 6)]
    for model in (own.shipped_model(), own.fit(examples)):
        query, other = (own.embed(model, case.descriptors) for case in cases)
        itself, apart = own.scores(model, query, Gallery.of([query, other]))
        assert itself == pytest.approx(1, abs=1e-3) and apart < itself
        assert own.scores(model, query, Gallery.of([other, other, other]))[0] == pytest.approx(
            apart, abs=1e-5
        )
        assert own.explain(model, Embedded(cases[0].findings, query), Embedded(cases[1].findings, other))


@every_analysis
def test_a_dismissed_finding_is_left_out_if_the_analysis_says_so(name):
    made = result(name)
    assert DECLARATIONS[name].can_dismiss == bool(made.outlines)
    if made.outlines:
        here, elsewhere = made.outlines[0], made.outlines[len(made.outlines) - 1]
        dismissed = Footprint.of_mask(here.mask, here.space_uid), Footprint.of_mask(elsewhere.mask, "1.2.3")
        rest = analysis(name).analyze(study(name, images(name, 1), dismissed=dismissed)).findings
        assert [one.center_mm for one in rest] == [one.center_mm for one in made.findings[1:]]


def test_the_declarations_import_nothing_heavy():
    code = "import sys, cbir_node.analyses.registry; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
