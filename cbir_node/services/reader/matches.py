"""A list of similar cases as the pages show it: a card for each, and what their labels add up to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.finding import Finding
from cbir_node.services.node import Node
from cbir_node.services.reader.caveats import caveats
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.similar_cases import Found, Match
from cbir_node.store.files.working_sets import Caption
from cbir_node.store.tables.cases import CaseRow


@dataclass(frozen=True, slots=True, eq=False)
class Pane:
    """One finding of one case."""

    case: CaseRow
    index: int
    findings: Sequence[Finding]
    captions: Sequence[Caption]
    """Of the case's key images."""

    @classmethod
    def of(cls, node: Node, row: CaseRow, findings: Sequence[Finding], index: int) -> "Pane":
        return cls(row, index, findings, node.working_sets.captions(row.study_id, row.working_set))

    @property
    def finding(self) -> Finding:
        return self.findings[self.index]

    def deviations(self, own: "Pane") -> list[tuple[str, float | None, bool]]:
        """List each region that deviates in the `own` pane or in this one: its z here, and if it does here.

        Of a region's z-scores, that one is given which lies furthest out where the region deviates.
        """
        keys: dict[str, str] = {}
        for one in (one for pane in (own, self) for one in pane.findings if one.deviates):
            z_scores = {key: abs(z) for key, z in one.measurements.items() if key.endswith("_z_score")}
            keys.setdefault(one.name, max(z_scores, key=z_scores.__getitem__, default=""))
        here = {one.name: one for one in self.findings}
        return [
            (name, here[name].measurements.get(key), bool(here[name].deviates))
            if name in here
            else (name, None, False)
            for name, key in keys.items()
        ]


@dataclass(frozen=True, slots=True, eq=False)
class Card:
    match: Match
    pane: Pane
    is_similar: bool | None
    """This reader's verdict."""


@dataclass(frozen=True, slots=True)
class LabelShare:
    category: str
    matches: int
    of_matches: float
    of_index: float
    """Both are shares of the labelled cases."""


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    cards: Sequence[Card]
    has_more: bool
    group: str | None
    """What was compared, such as `MR of the head, T1 with contrast`, if the analysis takes any images."""
    indexed: int
    """How many cases could be compared with the query."""
    labels: Sequence[LabelShare]
    caveats: Sequence[str]
    """How far the matches' labels can be trusted, and whether labels shaped the ranking."""

    @property
    def cases(self) -> list[CaseRow]:
        return [card.pane.case for card in self.cards]

    @property
    def study_ids(self) -> list[int]:
        return [study_id for row in self.cases for study_id in row.study_ids]


def listing(
    node: Node, found: Found, beside: Finding, count: int, filters: Filters, verdicts: Mapping[int, bool]
) -> Listing:
    """Make cards of the first `count` matches. `verdicts` are the reader's, by the match's id."""
    cards = []
    for match in found.matches[:count]:
        pane = Pane.of(node, match.case, match.findings, _counterpart(beside, match.findings))
        cards.append(Card(match, pane, verdicts.get(match.case.id)))
    shares = _shares(node.settings.labels.of(found.shelf.analysis), cards, found.label_counts)
    group = found.shelf.group if DECLARATIONS[found.shelf.analysis].drawn_on else None
    said = caveats(node, found, count, filters)
    return Listing(cards, len(found.matches) > count, group, found.label_counts.total(), shares, said)


def _counterpart(finding: Finding, others: Sequence[Finding]) -> int:
    """Choose which of another case's findings to show beside this one. Of equals, the most important wins."""

    def agreement(index: int) -> tuple[bool, bool, int]:
        other = others[index]
        shared = finding.attributes.items() & other.attributes.items()
        return other.kind == finding.kind, other.name == finding.name, len(shared)

    return max(range(len(others)), key=agreement)


def _shares(categories: Sequence[str], cards: Sequence[Card], indexed: Counter[str]) -> list[LabelShare]:
    """Set each label's share of the matches beside its share of the index, the commonest first."""
    listed = Counter(filter(None, (card.pane.case.label for card in cards)))
    labelled = indexed.total() - indexed[""]
    shares = [
        LabelShare(one, listed[one], listed[one] / max(listed.total(), 1), indexed[one] / labelled)
        for one in dict.fromkeys([*categories, *listed])
        if indexed[one]
    ]
    return sorted(shares, key=lambda share: (-share.matches, -share.of_index))
