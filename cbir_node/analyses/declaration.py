"""What an analysis tells the rest of the node about itself.

Every process reads the declarations, so they import nothing heavy: not even numpy.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from cbir_node.domain.listed_series import ArrivedSeries, ListedSeries, Wait
from cbir_node.domain.quantities import Concept, Quantity

if TYPE_CHECKING:
    from cbir_node.analyses.contract import Analysis


@dataclass(frozen=True, slots=True)
class Marking:
    """How the page helps a reader to mark a missed lesion on the CT."""

    window: str
    """The one of `ANY_CT_WINDOWS` in which such a lesion shows."""
    rule: str
    """Why a point may give no finding."""


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    name: str
    load: Callable[[Any], "Analysis"]
    """Imports the analysis and makes it, from its section of the settings."""
    labels: tuple[str, ...]
    """The default of `labels.NAME` in the settings."""
    modalities: tuple[str, ...]
    """Of the image series that the crawl fetches for it."""
    objection: Callable[[ListedSeries, Sequence[ListedSeries]], str | None]
    """Says why one of a study's listed series is not worth fetching. A missing key is never a reason."""
    mark_modalities: tuple[str, ...] = ()
    """Of the series with readers' marks that the crawl fetches along with its images."""
    wait: Callable[[Sequence[ArrivedSeries], Collection[str]], Wait] = lambda *_: Wait()
    """Judges the series and modalities that have arrived: is the study whole, or must the node wait?"""
    shares_series: bool = False
    """Whether it also reads series that an earlier analysis in the registry has used."""
    detector_version: int = 1
    """Raised when it would find other things in the same images. The crawl then analyzes studies again."""
    settings: type[BaseModel] | None = None
    """The fields of its section `[NAME]`."""
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    """What it measures besides the shared `QUANTITIES`."""
    kinds: Mapping[str, Concept] = field(default_factory=dict)
    """The standard's code for each kind of finding. A kind without one is reported as a lesion."""
    lung_kinds: tuple[str, ...] = ()
    """The kinds of finding that a diagnosis of the lung in the patient's history may be about."""
    can_dismiss: bool = False
    """Whether it heeds `StudyImages.is_dismissed`."""
    marking: Marking | None = None
    """Set if it takes a reader's points among `StudyImages.load_marks`."""
    drawn_on: tuple[str, ...] = ()
    """The modalities on which it takes any lesion that a reader marks. It then meets `Draws`.

    It runs after the others, on the marks that they left. The crawl fetches the series that marks refer to.
    """
    labels_by_part: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """More label categories, by the finding's `BODY_PART`. The default of `labels.NAME_by_part`."""
