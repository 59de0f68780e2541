"""Makes one list of the findings of a study's analyses. A lesion that two of them found is listed once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cbir_node.analyses.contract import Analysis, Merges
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.finding import Finding
from cbir_node.domain.footprint import Footprint
from cbir_node.domain.result import Result
from cbir_node.store.queries.findings import oldest

Source = tuple[str, int]
"""An analysis's name, and an index into its result's findings."""

_SLACK_MM = 5.0
"""Between two modalities: for the blur of a PET, and for breathing."""
_MOSTLY = 0.5
_DIAMETERS = ("diameter_mm", "short_diameter_mm")


@dataclass(frozen=True, slots=True, eq=False)
class Merged:
    results: Mapping[str, Result]
    """By the name of the analysis, in the registry's order."""
    footprints: Mapping[Source, Footprint]
    same_as: Mapping[Source, Source]
    """For each lesion that an earlier analysis had found already, that one's finding."""

    @property
    def listed(self) -> list[Source]:
        return [source for source in self.footprints if source not in self.same_as]

    @property
    def places(self) -> dict[Source, int]:
        """Give every finding of every result the index under which the study lists it."""
        own = {source: place for place, source in enumerate(self.listed)}
        return own | {source: own[first] for source, first in self.same_as.items()}

    @property
    def findings(self) -> list[Finding]:
        """List the study's findings. One with several identities goes by the oldest."""
        findings = []
        for source in self.listed:
            twins = [other for other, first in self.same_as.items() if first == source]
            finding = self._at(source)
            if ids := [one for member in (source, *twins) if (one := self._at(member).id)]:
                finding = replace(
                    finding, id=oldest(ids), other_ids=tuple(one for one in ids if one != oldest(ids))
                )
            findings.append(finding)
        return findings

    def _at(self, source: Source) -> Finding:
        return self.results[source[0]].findings[source[1]]


def merge(results: Mapping[str, Result], analyses: Mapping[str, Analysis]) -> Merged:
    findings = {(name, i): one for name, result in results.items() for i, one in enumerate(result.findings)}
    footprints = {
        (name, i): Footprint.of(one, results[name].outlines.get(i)) for (name, i), one in findings.items()
    }
    same_as: dict[Source, Source] = {}
    earlier: list[Source] = []
    for source in (source for source, finding in findings.items() if finding.is_lesion):
        rivals = (other for other in earlier if other[0] != source[0])
        fits = {other: _fit(footprints[other], footprints[source]) for other in rivals}
        first = max(fits, key=lambda other: fits[other], default=None)
        if first is None or not fits[first]:
            earlier.append(source)
            continue
        # Of several pieces the most important comes first, and it alone adds its figures.
        if isinstance(analysis := analyses[first[0]], Merges) and first not in same_as.values():
            findings[first] = analysis.merged(findings[first], findings[source])
        if source[0] in DECLARATIONS and DECLARATIONS[source[0]].drawn_on:
            findings[first] = _confirmed(findings[first], findings[source])
        same_as[source] = first
    merged = {
        name: result.with_findings([findings[name, index] for index in range(len(result.findings))])
        for name, result in results.items()
    }
    return Merged(merged, footprints, same_as)


def _confirmed(found: Finding, marked: Finding) -> Finding:
    """Give a finding that a reader has marked too the reader's diameters, and no more doubt."""
    own = {key: value for key, value in found.measurements.items() if key not in _DIAMETERS}
    read = {key: marked.measurements[key] for key in _DIAMETERS if key in marked.measurements}
    attributes = {key: value for key, value in found.attributes.items() if key != "confidence"}
    return replace(found, measurements=own | read, attributes=attributes, doubtful=False)


def _fit(first: Footprint, later: Footprint) -> float:
    """Rate two analyses' lesions as one, with 0 for no. A small one never stands for a mass around it."""
    inside, around = later.share_within(first, _SLACK_MM), first.share_within(later, _SLACK_MM)
    is_same = inside >= _MOSTLY or (around >= _MOSTLY and first.radius_mm >= _MOSTLY * later.radius_mm)
    return is_same * (inside + around)
