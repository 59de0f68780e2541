"""The lesion analysis, as the node sees it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.closeups import Closeup
from cbir_node.analyses.contract import Declined, Embedded, Example, Points
from cbir_node.analyses.lesion import outline, similarity, training
from cbir_node.analyses.lesion.closeups import closeups
from cbir_node.analyses.lesion.description import FEATURE_VERSION, describe
from cbir_node.analyses.lesion.explanation import explain
from cbir_node.analyses.lesion.groups import modality_of
from cbir_node.analyses.lesion.marks import Lesion, Origin, on_grid
from cbir_node.analyses.lesion.reading import case_of, read_marks
from cbir_node.analyses.lesion.slices import as_acquired
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.result import Result
from cbir_node.domain.study import Series, StudyImages
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model

_SHORTEST_DRAG_MM = 2.0


class MarkedLesions:
    name = "lesion"
    feature_version = FEATURE_VERSION

    def analyze(self, study: StudyImages) -> Result | Declined:
        return read_marks(study)

    def propose(self, series: Series, image: Volume, stroke_mm: Points) -> Volume:
        image = as_acquired(image, series.grid)
        if math.dist(stroke_mm[0], stroke_mm[-1]) < _SHORTEST_DRAG_MM:
            mask = outline.from_click(image, stroke_mm[0], series.modality)
        else:
            mask = outline.from_calipers(image, stroke_mm[[0, -1]], series.modality)
        return outline.grown(image, mask, series.modality)

    def case_of(self, series: Series, image: Volume, mask: Volume) -> Case:
        image = as_acquired(image, series.grid)
        return case_of(Lesion(series, on_grid(mask, image.grid), Origin.PAGE), image)

    def closeups(self, case: Case) -> dict[int, Closeup]:
        return closeups(case)

    def redescribe(self, case: Case) -> Blocks:
        return describe(
            case.working_set["slice"], case.working_set["inside"], modality_of(case.group), case.group
        )

    def shipped_model(self) -> Model:
        return similarity.shipped_model()

    def fit(self, examples: Sequence[Example]) -> Model:
        return training.fit(examples)

    def embed(self, model: Model, descriptors: Blocks) -> Blocks:
        return similarity.embed(model, descriptors)

    def scores(self, model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]:
        return similarity.scores(model, query, gallery)

    def explain(self, model: Model, query: Embedded, match: Embedded) -> str:
        return explain(query, match)
