"""What a report says, in plain values and in the words that the SR and the page share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cbir_node.domain.case import KeyImage
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.lists import EMPTY_INDEX
from cbir_node.domain.quantities import Concept, Quantity

TITLE = "Similar prior cases"
DISCLAIMER = "Unverified, machine-made decision support. It is not a diagnosis."
NO_FINDING = "No finding was detected in what was searched. This does not rule out disease."
NO_MATCH = "No similar case was found among the indexed cases."
_LESION = ("52988006", "SCT", "Lesion")


@dataclass(frozen=True, slots=True)
class SimilarCase:
    """All that a report may say about another patient."""

    rank: int
    key: str
    score: float
    explanation: str
    label: str | None
    follow_up: str | None = None
    accession: str | None = None
    """Only at a site that opted in."""

    @property
    def name(self) -> str:
        return f"{self.key} (accession {self.accession})" if self.accession else self.key

    @property
    def heading(self) -> str:
        return f"{self.rank}. Case {self.name}, score {self.score:.2f}."

    @property
    def outcome(self) -> str:
        label = f"was labelled: {self.label}" if self.label else "has no label"
        later = f" In their later studies it was {self.follow_up}." if self.follow_up else ""
        return f"That other patient's case {label}.{later}"


@dataclass(frozen=True, slots=True)
class SimilarList:
    """The answer to one query."""

    analysis: str
    finding: int | None
    """The index of this patient's finding that was the query; None where the whole study was."""
    cases: tuple[SimilarCase, ...]
    is_index_empty: bool = False

    @property
    def why_empty(self) -> str:
        return EMPTY_INDEX if self.is_index_empty else NO_MATCH


@dataclass(frozen=True, slots=True, eq=False)
class ReportContent:
    revision: int
    models: Mapping[str, str] = field(default_factory=dict)
    """The model's version for each analysis that ran. A report without any withdraws the earlier one."""
    searched: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    findings: Mapping[int, Finding] = field(default_factory=dict)
    """Those to report, by their index in the study's record, the most important first."""
    outlines: Mapping[int, Outline] = field(default_factory=dict)
    compared: tuple[str, ...] = ()
    """Sentences on the patient's own earlier study."""
    changes: Mapping[int, str] = field(default_factory=dict)
    """How each finding has changed since then."""
    lists: tuple[SimilarList, ...] = ()
    notes: tuple[str, ...] = ()
    pictures: tuple[tuple[KeyImage, ...], ...] = ()
    """Those of each analysis. Their spots count findings as `findings` does."""
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    kinds: Mapping[str, Concept] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return TITLE if self.revision == 1 else f"{TITLE} (revision {self.revision})"

    @property
    def headlines(self) -> list[str]:
        """What a reader must know before any finding."""
        is_silent = self.models and not (self.findings or self.summary or self.lists)
        patterns = [f"Pattern: {pattern}." for pattern in self.patterns]
        return [*self.summary, *patterns, *([NO_FINDING] if is_silent else []), *self.compared]

    def finding_name(self, index: int) -> str:
        """Name a finding with its kind, with how a region deviates, and with its doubt."""
        finding = self.findings[index]
        names_its_kind = finding.kind in finding.name or finding.name.endswith(" mass")
        kind = f"{finding.kind}, " if finding.is_lesion and not names_its_kind else ""
        deviation = f": {finding.attributes['deviation']}" if finding.deviates else ""
        return f"{kind}{finding.title}{deviation}"

    def kind_code(self, index: int) -> Concept:
        return self.kinds.get(self.findings[index].kind, _LESION)

    def finding_heading(self, index: int) -> str:
        return f"Finding {index + 1}: {self.finding_name(index)}"

    def list_heading(self, one: SimilarList) -> str:
        if one.finding is not None:
            return f"Similar to finding {one.finding + 1} ({self.finding_name(one.finding)})"
        is_alone = sum(other.finding is None for other in self.lists) == 1
        return "Similar to this study" if is_alone else f"Similar to this study's {one.analysis}"


def image_reference(finding: Finding) -> str:
    """Say where the PACS shows a finding, such as `series 3, image 84`. Empty where the headers do not."""
    numbers = ("series", finding.series_number), ("image", finding.image_number)
    return ", ".join(f"{name} {number}" for name, number in numbers if number is not None)
