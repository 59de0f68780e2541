"""A study beside its similar cases: everything that the lookup page shows, without the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import xxhash

from cbir_node.domain.finding import Finding
from cbir_node.domain.keys import as_key
from cbir_node.domain.kinds import Correction
from cbir_node.services.access import audit
from cbir_node.services.history.reading import History, histories
from cbir_node.services.node import Node
from cbir_node.services.reader.choosing import Asked, chosen_finding, lesions_under, queries_for
from cbir_node.services.reader.matches import Listing, Pane, listing
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.similar_cases import is_comparable, search
from cbir_node.services.search.study_keys import require_study
from cbir_node.store.queries import cases, corrections, counters, findings, follow_ups, studies, verdicts
from cbir_node.store.queries.follow_ups import FollowUp
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.readers import CorrectionRow
from cbir_node.store.tables.studies import StudyRow

_STAMP_LIFE_S = 60


@dataclass(slots=True, eq=False)
class Comparison:
    study: StudyRow
    own_studies: Sequence[StudyRow]
    """The patient's others, the newest first."""
    corrections: Sequence[CorrectionRow]
    fruitless_marks: Sequence[CorrectionRow]
    """Those from which no finding came."""
    findings: Sequence[Finding]
    """The most important first."""
    notes: Sequence[str]
    chosen: Finding | None = None
    is_withdrawn: bool = False
    """Whether the address names a finding that the study no longer has."""
    queries: Sequence[CaseRow] = ()
    """The cases that hold the chosen finding. `query` is one of them."""
    query: Pane | None = None
    follow_up: FollowUp | None = None
    prior: Pane | None = None
    """The chosen lesion in the patient's earlier study."""
    is_outdated: bool = False
    listing: Listing | None = None
    histories: dict[str, History] = field(default_factory=dict)
    """Of the query and of each match, by the case's key."""
    is_index_empty: bool = False

    @property
    def newer(self) -> StudyRow | None:
        """Give the patient's latest study, unless that is this one. Of one day, the last to arrive counts."""
        latest = max([self.study, *self.own_studies], key=lambda one: (one.day or date.min, one.id))
        return None if latest is self.study else latest


def compare(
    node: Node, actor: audit.Actor, study: StudyRow, asked: Asked, count: int, filters: Filters
) -> Comparison:
    with node.database.reading() as session:
        study = require_study(session, study.id)  # again, so that it is of one moment with its cases
        rows = cases.involving(session, study.id)
        namesakes = studies.by_patient_id(session, study.patient_id)
        log = corrections.log(session, study.id)
        lesions = findings.of_study(session, study.id) if log else ()
        follow_up = follow_ups.leading_to(session, [study.id]).get(study.id)
    standing = [row for row in rows if row.is_current and not row.is_in_pair]
    own = [other for other in namesakes if other.id != study.id and study.patient.is_same(other.patient)]
    dismissed = {one for correction in log for one in correction.finding_ids}
    lesions = [row for row in lesions if row.is_current or row.id in dismissed]
    fruitless = [one for one in log if one.kind != Correction.DISMISS and not lesions_under(one, lesions)]
    listed = findings.listed(study)
    made = Comparison(study, own, log, fruitless, listed, study.all_notes, follow_up=follow_up)
    for row in standing:
        if not row.lesion_ids:
            _show_regions(node, made, row)
    named, made.is_withdrawn = chosen_finding(
        asked, listed, rows, lesions_under(log[-1], lesions) if log else []
    )
    shown = (one for one in made.findings if named is None or one.id == named.id)
    if chosen := next(shown, None):
        made.chosen, made.queries = chosen, queries_for(chosen, standing)
        wanted = as_key(asked.case or asked.key)
        query = min(made.queries, key=lambda row: row.key != wanted, default=None)
        made.is_outdated = query is not None and not is_comparable(node, query)
        if query and not made.is_outdated:
            made.query = _own_pane(node, query, chosen)
            made.prior = _prior_pane(node, follow_up, chosen, query.analysis) if follow_up else None
            _search(node, actor, made, made.query, count, filters)
    panes = filter(None, (made.query, made.prior))
    matched = made.listing.study_ids if made.listing else []
    pictured = [study_id for pane in panes for study_id in pane.case.study_ids]
    looks = {audit.OPENED: [study.id], audit.LISTED: [other.id for other in own], audit.MATCHED: matched}
    # The page's pictures are entered with it, so that their requests need not each wait for the disk.
    audit.saw(node, actor, looks | {audit.IMAGES: [*pictured, *matched]})
    return made


def stamp(node: Node, study: StudyRow, *others: object) -> str:
    """Hash what a study's page rests on, so that an open page is made again only when that changes.

    That is the index, the patient's studies and `others`. Anything else, such as a new entry in a match's
    history, shows within a minute, because the minute is part of the hash.
    """
    with node.database.reading() as session:
        index = counters.value(session, "clock"), counters.value(session, "deletions")
        own = [study, *studies.by_patient_id(session, study.patient_id)]
    states = [(one.id, one.state, one.reason, one.changed_at, one.identity, one.is_retained) for one in own]
    return xxhash.xxh3_64_hexdigest(repr((index, states, others, node.now() // _STAMP_LIFE_S)).encode())


def _show_regions(node: Node, made: Comparison, row: CaseRow) -> None:
    """List a case's regions, which in a pair have figures from both studies, with what stands out first."""
    regions = [
        replace(one, analysis=row.analysis, id=findings.region_id(made.study.id, row.analysis, one.name))
        for one in cases.findings_of(row)
    ]
    others = [one for one in made.findings if one.analysis != row.analysis]
    made.findings = [*others, *sorted(regions, key=lambda one: one.minor)]


def _search(
    node: Node, actor: audit.Actor, made: Comparison, own: Pane, count: int, filters: Filters
) -> None:
    found = search(node, own.case, count + 1, filters)
    with node.database.reading() as session:
        judged = {
            one: row.is_similar for one, row in verdicts.of_reader(session, own.case, actor.name).items()
        }
    made.listing = listing(node, found, own.finding, count, filters, judged)
    made.is_index_empty = found.is_index_empty
    made.histories = histories(node, actor, [own.case, *made.listing.cases])


def _own_pane(node: Node, row: CaseRow, chosen: Finding) -> Pane:
    own = cases.findings_of(row)
    is_chosen = (one.id in chosen.ids if chosen.is_lesion else one.name == chosen.name for one in own)
    return Pane.of(node, row, own, list(is_chosen).index(True))


def _prior_pane(node: Node, follow_up: FollowUp, chosen: Finding, analysis: str) -> Pane | None:
    """Show the lesion in the earlier study, as the query's analysis saw it if that found it too."""
    step = follow_up.step_to(chosen.ids)
    before = next(
        (one for one in findings.listed(follow_up.earlier) if step and one.ids & {*step.earlier_ids}), None
    )
    if before is None:
        return None
    with node.database.reading() as session:
        rows = queries_for(before, cases.standing_for(session, follow_up.earlier.id))
    row = min(rows, key=lambda row: row.analysis != analysis, default=None)
    return _own_pane(node, row, before) if row else None
