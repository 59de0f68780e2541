"""The nodule analysis, as the node sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.landmark import align_chests
from cbir_node.analyses.closeups import Closeup
from cbir_node.analyses.contract import Alignment, Declined, Embedded, Example, Points
from cbir_node.analyses.nodule import drawing, similarity
from cbir_node.analyses.nodule.closeups import closeups
from cbir_node.analyses.nodule.description import describe
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.explanation import explain
from cbir_node.analyses.nodule.growth import growth
from cbir_node.analyses.nodule.reading import read_chest
from cbir_node.analyses.nodule.series_choice import choose
from cbir_node.analyses.nodule.training import fit_at_site
from cbir_node.analyses.nodule.working_set import on_nearest_slice
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.follow_up import Growth
from cbir_node.domain.result import Result
from cbir_node.domain.study import Series, StudyImages
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model

MODEL_FOLDER = Path(__file__).with_name("model")


@dataclass(frozen=True, slots=True)
class Nodule:
    detector: Detector = field(default_factory=Detector)

    name = "nodule"
    feature_version = 1

    def analyze(self, study: StudyImages) -> Result | Declined:
        chest = choose(study)
        return chest if isinstance(chest, Declined) else read_chest(study, chest, self.detector)

    def propose(self, series: Series, image: Volume, stroke_mm: Points) -> Volume | None:
        return drawing.proposed(image, stroke_mm, self.detector)

    def case_of(self, series: Series, image: Volume, mask: Volume) -> Case | None:
        return drawing.drawn_case(series, image, mask)

    def closeups(self, case: Case) -> dict[int, Closeup]:
        return closeups(case)

    def redescribe(self, case: Case) -> Blocks:
        crop = case.working_set["ct"]
        ct = crop.with_values(crop.values.astype(np.float32))
        return describe(ct, on_nearest_slice(ct, np.array(case.findings[0].center_mm)))

    def shipped_model(self) -> Model:
        return _shipped_model()

    def fit(self, examples: Sequence[Example]) -> Model:
        return fit_at_site(_shipped_model(), examples)

    def embed(self, model: Model, descriptors: Blocks) -> Blocks:
        return similarity.embed_many(model, [descriptors])[0]

    def embed_many(self, model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
        return similarity.embed_many(model, cases)

    def prepared(self, cases: Sequence[Blocks]) -> list[Blocks]:
        return similarity.with_ratings(self.shipped_model(), cases)

    def scores(self, model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]:
        return similarity.scores(model, query, gallery)

    def explain(self, model: Model, query: Embedded, match: Embedded) -> str:
        return explain(query.findings[0], match.findings[0])

    def align(self, later: Volume, later_mm: Points, earlier: Volume, earlier_mm: Points) -> Alignment:
        return align_chests(later, later_mm, earlier, earlier_mm)

    def growth(self, earlier: Case, later: Case) -> Growth:
        return growth(earlier, later)

    def diameter_mm(self, finding: Finding) -> float | None:
        return finding.measurements.get("diameter_mm")


@cache
def _shipped_model() -> Model:
    return Model.load(MODEL_FOLDER)
