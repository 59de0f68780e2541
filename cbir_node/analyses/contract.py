"""What the node asks of an analysis. What the analysis asks of the node is in `declaration.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.closeups import Closeup
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.follow_up import Growth
from cbir_node.domain.result import Result
from cbir_node.domain.study import Series, StudyImages
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model

Points = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Declined:
    """The answer of an analysis for a study that is not one for it."""

    reasons: Mapping[str, str]
    """Why each series of a modality that the analysis reads was not usable, by UID."""
    refusal: str | None = None
    """The one reason to give for the whole study. Set only if it was plainly meant for this analysis."""


@dataclass(frozen=True, slots=True, eq=False)
class Embedded:
    """A case as one model sees it."""

    findings: tuple[Finding, ...]
    blocks: Blocks


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """A stored case as training sees it."""

    descriptors: Blocks
    patient: int
    """Equal for cases that must stay on one side of every split."""
    label: str | None


@dataclass(frozen=True, slots=True, eq=False)
class Alignment:
    """Points of a later and of an earlier study, after the two were registered."""

    carried_mm: Points
    """The later points, in the earlier study."""
    earlier_shows: NDArray[np.bool_]
    """For each later point, whether the earlier study shows its place."""
    later_shows: NDArray[np.bool_]


class Analysis(Protocol):
    """What every analysis must offer.

    Every method is deterministic, and none reads a clock, a setting or a file outside the package.
    """

    @property
    def name(self) -> str: ...

    @property
    def feature_version(self) -> int:
        """The descriptors' version. It goes up whenever they stop being comparable with stored ones."""

    def analyze(self, study: StudyImages) -> Result | Declined:
        """Choose the series, find the findings and describe them."""

    def shipped_model(self) -> Model:
        """Return the model of a site that has not trained its own."""

    def fit(self, examples: Sequence[Example]) -> Model:
        """Fit a model from a site's cases, with or without labels, and nothing else but the shipped one."""

    def embed(self, model: Model, descriptors: Blocks) -> Blocks:
        """Compute what a search reads of a case, kept small. A block named `topics` is its topic mixture."""

    def scores(self, model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]:
        """Compute the similarity of an embedded query to each of one or more embedded cases, (n,).

        1 is identical. A case at or below 0 is no closer than an unrelated one, and is never listed.
        Scores below 0 still rank.
        """

    def explain(self, model: Model, query: Embedded, match: Embedded) -> str:
        """Say what agrees and what differs, in a sentence or two, for the query patient's report."""


@runtime_checkable
class Joins(Protocol):
    """An analysis of regions whose case may span two studies of one patient."""

    @property
    def pairing_days(self) -> int:
        """How far apart the two studies may be."""

    def join(self, outcome: Result, partner: Case) -> Result | None:
        """Join the outcome, in its own patient space, with a stored case.

        Return None if that adds nothing.
        """


@runtime_checkable
class Merges(Protocol):
    """An analysis whose finding gains from a later analysis that found the same lesion."""

    def merged(self, own: Finding, other: Finding) -> Finding:
        """Give the one finding that the report shows for both. Without this method it is `own`."""


@runtime_checkable
class Follows(Protocol):
    """An analysis that gives its results a `landmark`, so that a patient's studies can be compared."""

    def align(self, later: Volume, later_mm: Points, earlier: Volume, earlier_mm: Points) -> Alignment:
        """Register two landmarks, each with (n, 3) points. Raises `NotEligible` where they do not fit."""

    def growth(self, earlier: Case, later: Case) -> Growth:
        """Measure how one lesion changed, from its cases in two studies, with their working sets."""


@runtime_checkable
class Draws(Protocol):
    """An analysis that searches by a lesion which a reader draws on the page, and which is stored nowhere.

    `image` is what `series` loads, in its own order of axes. Both methods raise `NotEligible` for a bad
    mark, and give None for one that they leave to the next analysis.
    """

    def propose(self, series: Series, image: Volume, stroke_mm: Points) -> Volume | None:
        """Outline the lesion at a click, (1, 3), or along a drag across it, (2, 3), as a cropped mask."""

    def case_of(self, series: Series, image: Volume, mask: Volume) -> Case | None:
        """Make the case that this outline, on any grid, would become if it were kept, without key images."""


@runtime_checkable
class Redescribes(Protocol):
    """An analysis whose stored cases stay searchable when its `feature_version` is raised."""

    def redescribe(self, case: Case) -> Blocks:
        """Compute today's descriptors from the findings and the working set, or raise `NotEligible`."""


@runtime_checkable
class Appraises(Protocol):
    """An analysis that judges its findings by healthy people's norms. `analyze` uses the shipped ones."""

    def appraise(self, model: Model, result: Result) -> Result:
        """Judge a result again by the site's own norms, if the model has any."""

    def with_norms(self, model: Model, examples: Sequence[Example]) -> tuple[Model, str]:
        """Give the model the norms of the site's healthy cases, and say in a sentence what became of them."""

    def completed(self, model: Model, case: Case, age_years: int | None, sex: str) -> Case | None:
        """Measure and judge a case that was stored without norms. None for any other."""


@runtime_checkable
class Shows(Protocol):
    """An analysis whose cases a reader can scroll through. Of any other, the page shows the key images."""

    def closeups(self, case: Case) -> Mapping[int, Closeup]:
        """Make close-ups by index into the case's findings, as far as the working set holds them."""
