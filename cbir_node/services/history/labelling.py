"""Keeps the labels and proposals true to the history, whichever of an entry and its study comes first."""

import logging
from collections.abc import Collection, Mapping, Sequence

from cbir_node.domain.history import Status
from cbir_node.logs import where
from cbir_node.services.access import audit
from cbir_node.services.history.diagnoses import implies
from cbir_node.services.history.ownership import Dossier, dossiers
from cbir_node.services.history.suggesting import Suggested, Suggester
from cbir_node.services.learning.synonyms import Synonyms
from cbir_node.services.node import Node
from cbir_node.store.database import Session, in_turns
from cbir_node.store.queries import cases, counters, history, labels, studies
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.history import Stand, SuggestionRow

log = logging.getLogger(__name__)

_CLOCK = "history"
"""The counter that holds how far the cases' clock has been followed."""
_PATIENTS_A_TURN = 40
_NODE = audit.Actor("history", "")


def catch_up(node: Node) -> bool:
    """Deal with some of the entries and cases that have changed. Returns whether there were any."""
    with node.database.reading() as session:
        new = history.new_entries(session)
        changed = history.changed_cases(session, counters.value(session, _CLOCK))
        if not new and not changed:
            return False
        holders = history.patients(session, {patient_id for _, patient_id, _ in new})
        study_ids = {one for _, _, one in new if one} | {one for _, one in changed}
        study_ids |= {min(own) for own in holders.values() if own}
        found = dossiers(session, list(studies.by_ids(session, study_ids).values()))
        suggested = {row.study_id for row in history.suggestions(session, study_ids)}
    due = {own.studies[0].id for study_id, own in found.items() if own.rows or study_id in suggested}
    synonyms = Synonyms(node.settings.synonyms)
    for some in in_turns(sorted(due), _PATIENTS_A_TURN):
        _update(node, synonyms, some)
    with node.database.writing() as session:
        history.pass_over(session, [entry_id for entry_id, *_ in new])
        if changed:
            counters.set_to(session, _CLOCK, changed[-1][0])
    return True


def give_labels(session: Session, suggested: Mapping[CaseRow, SuggestionRow], stand: Stand) -> None:
    made = labels.set_labels(session, {case: row.category for case, row in suggested.items()})
    for case, row in suggested.items():
        row.stand, row.label_id = stand, made.get((case.id, row.study_id))


def case_of(session: Session, row: SuggestionRow) -> CaseRow | None:
    """Find the case that a suggestion would label, if it still stands."""
    own = (one for one in cases.standing_for(session, row.study_id) if one.analysis == row.analysis)
    return next((one for one in own if one.main_lesion_id == row.finding_id), None)


def _update(node: Node, synonyms: Synonyms, study_ids: Sequence[int]) -> None:
    """Bring the suggestions and labels of these studies' patients up to date."""
    suggester = Suggester(node.settings, synonyms)
    with node.database.reading() as session:
        _suggested(session, suggester, study_ids)  # the texts are read here, while no writer has to wait
    with node.database.writing() as session:
        found = _suggested(session, suggester, study_ids)
        known = history.suggestions(session, [study.id for dossier in found for study in dossier.studies])
        given: dict[CaseRow, tuple[Suggested, SuggestionRow]] = {}
        for dossier, wanted in found.items():
            own = {study.id for study in dossier.studies}
            kept, freed = _take_back(
                node, session, dossier, [row for row in known if row.study_id in own], wanted
            )
            held = {_key(row): row for row in kept}
            for one in sorted(wanted, key=lambda one: not one.is_sure):
                is_fresh = one.key not in held or one.entry.is_new or one.case.main_lesion_id in freed
                label = given[one.case][0].category if one.case in given else one.case.label
                row = _entered(session, one, held.get(one.key))
                if _settle(synonyms, one, row, label, is_fresh=is_fresh):
                    given[one.case] = one, row
        _apply(node, session, given.values())
        for entry in (row for dossier in found for row in dossier.rows):
            entry.is_new = False


def _suggested(
    session: Session, suggester: Suggester, study_ids: Sequence[int]
) -> dict[Dossier, list[Suggested]]:
    loaded = dossiers(session, list(studies.by_ids(session, study_ids).values()))
    distinct = {dossier.studies[0].id: dossier for dossier in loaded.values()}
    standing = cases.standing_for_each(session, [one.id for own in distinct.values() for one in own.studies])
    found: dict[Dossier, list[Suggested]] = {}
    for study_id, dossier in distinct.items():
        try:
            found[dossier] = suggester.suggested(dossier, standing)
        except (ValueError, LookupError) as error:  # one odd entry must not hold up all other patients
            log.error(
                "Study %d: its patient's history could not be searched for labels: %s", study_id, where(error)
            )
            found[dossier] = []
    return found


def _take_back(
    node: Node,
    session: Session,
    dossier: Dossier,
    known: Sequence[SuggestionRow],
    wanted: Collection[Suggested],
) -> tuple[list[SuggestionRow], set[str | None]]:
    """Delete the suggestions that no longer hold, with their labels. Gives the rest, and whose went.

    What a reader has decided goes only when its entry changes, or is no longer this patient's.
    """
    is_sure = {one.key: one.is_sure for one in wanted}
    entries, own = {row.id: row for row in dossier.rows}, {study.id: study for study in dossier.studies}
    kept, freed = [], set[str | None]()
    for row in known:
        entry = entries.get(row.entry_id)
        if not entry or entry.status == Status.WITHDRAWN or not dossier.belongs(entry, own[row.study_id]):
            holds = False
        elif row.stand == Stand.APPLIED and row.label_id:
            holds = is_sure.get(_key(row), False)
        else:
            holds = _key(row) in is_sure or not (entry.is_new or row.stand in (Stand.OPEN, Stand.AGREED))
        if holds:
            kept.append(row)
            continue
        if row.label_id:
            _remove_label(node, session, row, row.label_id)
        freed.add(row.finding_id)
        session.delete(row)
    return kept, freed


def _remove_label(node: Node, session: Session, row: SuggestionRow, label_id: int) -> None:
    if (case := case_of(session, row)) and case.partner_id and case.label == row.category:
        labels.set_label(session, case, None)  # a pair's label is held for both of its studies
    history.delete_label(session, label_id)
    labels.relabel(session, row.study_id)
    audit.note(node, session, _NODE, "took back a label", [row.study_id], detail=row.category)


def _entered(session: Session, one: Suggested, row: SuggestionRow | None) -> SuggestionRow:
    if row is None:
        columns = zip(("entry_id", "study_id", "analysis", "finding_id", "category"), one.key, strict=True)
        row = SuggestionRow(stand=Stand.OPEN, **dict(columns))
    row.sentence, row.rivals = one.sentence, one.rivals
    session.add(row)
    return row


def _settle(
    synonyms: Synonyms, one: Suggested, row: SuggestionRow, label: str | None, *, is_fresh: bool
) -> bool:
    """Set where a suggestion stands, and tell whether to give its label. A case's `label` always stays."""
    if row.stand not in (Stand.OPEN, Stand.AGREED):
        return False
    if label and implies(label, one.category, synonyms):
        row.stand = Stand.AGREED
    elif is_fresh:
        row.stand = Stand.OPEN
        return one.is_sure and label is None
    return False


def _apply(node: Node, session: Session, given: Collection[tuple[Suggested, SuggestionRow]]) -> None:
    if given:
        give_labels(session, {one.case: row for one, row in given}, Stand.APPLIED)
    for one, _ in given:
        detail = f"none to {one.category}, from a coded {one.entry.kind} entry"
        audit.note(node, session, _NODE, "set a label", one.case.study_ids, detail=detail)


def _key(row: SuggestionRow) -> tuple[int, int, str, str | None, str]:
    return row.entry_id, row.study_id, row.analysis, row.finding_id, row.category
