"""What one analysis made of one study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cbir_node.domain.case import Case, KeyImage
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.study import Mark
from cbir_node.imaging.volume import Volume


@dataclass(frozen=True, slots=True, eq=False)
class Result:
    """What one analysis made of one study. Without findings it has no case, and still gets a report."""

    findings: tuple[Finding, ...]
    """The most important first."""
    cases: tuple[Case, ...]
    used: tuple[str, ...]
    """The UIDs of the series that were used."""
    passed_over: Mapping[str, str]
    """Why each other series that the analysis considered was not used, by UID."""
    outlines: Mapping[int, Outline] = field(default_factory=dict)
    """By index into `findings`. Lesions have one; anatomical regions do not."""
    notes: tuple[str, ...] = ()
    """Sentences for the foot of the report: the delineation rule, a registration, reference values."""
    searched: str = ""
    """What was searched and what was not, in a sentence or two. The report begins with it."""
    summary: str = ""
    """A headline, where the list of findings does not speak for itself."""
    patterns: tuple[str, ...] = ()
    """What the findings amount to together, such as `temporoparietal hypometabolism`. Never a diagnosis."""
    pictures: tuple[KeyImage, ...] = ()
    """For the report's page, the most telling first."""
    landmark: Volume | None = None
    """A small image by which the patient's other studies are registered to this one. See `Follows`."""
    taken_marks: tuple[Mark, ...] = ()
    """The readers' marks that it answers for. An analysis that takes any mark is not given these."""

    def with_findings(self, findings: Sequence[Finding]) -> "Result":
        """Put a new version of each finding in its place, in the cases too."""
        new = {_place(old): one for old, one in zip(self.findings, findings, strict=True)}
        cases = (
            replace(case, findings=tuple(new[_place(one)] for one in case.findings)) for case in self.cases
        )
        return replace(self, findings=tuple(findings), cases=tuple(cases))

    def with_notes(self, *notes: str) -> "Result":
        return replace(self, notes=(*self.notes, *notes))


def _place(finding: Finding) -> tuple[object, ...]:
    return finding.kind, finding.name, finding.center_mm
