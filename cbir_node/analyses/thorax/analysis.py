"""The thorax analysis, as the node sees it."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.pet_ct_choice import choose_pet_ct
from cbir_node.analyses.closeups import Closeup
from cbir_node.analyses.contract import Declined, Embedded, Example
from cbir_node.analyses.thorax import similarity
from cbir_node.analyses.thorax.closeups import closeups
from cbir_node.analyses.thorax.description import BAG
from cbir_node.analyses.thorax.detection import shipped_detector
from cbir_node.analyses.thorax.explanation import explain
from cbir_node.analyses.thorax.findings import with_ct_size, with_sul
from cbir_node.analyses.thorax.pictures import key_images
from cbir_node.analyses.thorax.reading import read
from cbir_node.analyses.thorax.scene import compose
from cbir_node.analyses.thorax.wording import notes, searched
from cbir_node.analyses.thorax.working_set import working_set
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.lean_mass import lean_mass_kg
from cbir_node.domain.result import Result
from cbir_node.domain.study import FDG, PetFacts, StudyImages
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.topics.space import blend_topics, embed_topics

MODEL = Path(__file__).with_name("model")

_KEPT_PICTURES = 4


class Thorax:
    name = "thorax"
    feature_version = 1

    def analyze(self, study: StudyImages) -> Result | Declined:
        chosen = study.once(choose_pet_ct)
        if isinstance(chosen, Declined):
            return chosen
        scene = compose(chosen.anatomy, chosen.uptake)
        is_dismissed = partial(study.is_dismissed, series=chosen.ct) if study.dismissed else None
        reading = read(scene, chosen.hu, shipped_detector(), is_dismissed, chosen.body)
        findings, masks, images = (
            reading.findings,
            reading.outlines,
            key_images(reading, chosen.loaded.around),
        )
        if share := _lean_share(chosen.pet.pet):
            findings = tuple(with_sul(finding, share) for finding in findings)
        cases = []
        if findings:
            crops = working_set(scene, chosen.loaded.around, masks)
            cases.append(Case(FDG, findings, reading.descriptors, None, images[:_KEPT_PICTURES], crops))
        to_pet = np.linalg.inv(chosen.placed.transform_mm).astype(np.float64)
        return Result(
            findings=findings,
            cases=tuple(cases),
            used=(chosen.pet.uid, chosen.ct.uid),
            passed_over=chosen.passed_over,
            outlines={
                index: Outline(chosen.pet.uid, mask, to_pet, chosen.ct.space_uid)
                for index, mask in enumerate(masks)
            },
            notes=notes(chosen, reading),
            searched=searched(reading),
            pictures=images,
        )

    def merged(self, own: Finding, other: Finding) -> Finding:
        return with_ct_size(own, other)

    def closeups(self, case: Case) -> Mapping[int, Closeup]:
        return closeups(case)

    def shipped_model(self) -> Model:
        return _shipped_model()

    def fit(self, examples: Sequence[Example]) -> Model:
        from cbir_node.analyses.thorax.training import fit

        return fit(_shipped_model(), examples)

    def embed(self, model: Model, descriptors: Blocks) -> Blocks:
        return similarity.embed(descriptors) | embed_topics(model, descriptors[BAG])

    def scores(self, model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]:
        return blend_topics(model, similarity.scores(model, query, gallery), query, gallery)

    def explain(self, model: Model, query: Embedded, match: Embedded) -> str:
        return explain(query, match, similarity.pairs(model.arrays["weights"], query.blocks, match.blocks))


@cache
def _shipped_model() -> Model:
    return Model.load(MODEL)


def _lean_share(facts: PetFacts | None) -> float | None:
    """Give lean mass over weight, where weight, height and a male or female sex are known."""
    if facts and facts.weight_kg and facts.height_cm and facts.sex in ("M", "F"):
        return lean_mass_kg(facts.weight_kg, facts.height_cm, facts.sex) / facts.weight_kg
    return None
