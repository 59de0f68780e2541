"""Shows a reader the proposed labels one by one, and stores what the reader decides."""

from dataclasses import dataclass

from cbir_node.domain.finding import Finding
from cbir_node.errors import Refused
from cbir_node.services.access import audit
from cbir_node.services.history.labelling import case_of, give_labels
from cbir_node.services.history.ownership import dossiers
from cbir_node.services.history.reading import READ
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, history, studies
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.history import HistoryRow, Stand, SuggestionRow
from cbir_node.store.tables.studies import StudyRow


@dataclass(frozen=True, slots=True, eq=False)
class Proposal:
    row: SuggestionRow
    entry: HistoryRow
    study: StudyRow
    case: CaseRow

    @property
    def finding(self) -> Finding | None:
        """The lesion that the label is for, or None where it is for the whole study."""
        return next((one for one in cases.findings_of(self.case) if one.is_lesion), None)


def next_proposal(node: Node, actor: audit.Actor, first: int) -> tuple[int, Proposal | None]:
    """Count the open proposals, and give the first one from an id on."""
    with node.database.reading() as session:
        count, rows = history.open_suggestions(session, first)
        proposal = next(filter(None, (_proposal(session, row) for row in rows)), None)
    if proposal:
        audit.saw(node, actor, {READ: [proposal.study.id]})
    return count, proposal


def decide(node: Node, actor: audit.Actor, proposal_id: int, *, is_accepted: bool, was: str | None) -> None:
    """Accept or reject a proposal. `was` is the label that the reader saw on its case."""
    with node.database.writing() as session:
        row = history.suggestion(session, proposal_id)
        if row is None or not (proposal := _proposal(session, row)):
            raise Refused("That proposal has just been decided, or its report or its finding has changed.")
        case = proposal.case
        if not is_accepted:
            row.stand = Stand.REJECTED
            audit.note(node, session, actor, "rejected a proposed label", case.study_ids, detail=row.category)
            return
        if case.label != was:
            raise Refused("Someone else has just changed this case's label, so nothing was stored.")
        if row.category not in node.settings.labels.of(row.analysis):
            raise Refused(f"labels.{row.analysis} no longer has {row.category}. Reject the proposal.")
        detail = f"{was or 'none'} to {row.category}, as proposed from a {proposal.entry.kind} entry"
        give_labels(session, {case: row}, Stand.ACCEPTED)
        audit.note(node, session, actor, "set a label", case.study_ids, detail=detail)


def _proposal(session: Session, row: SuggestionRow) -> Proposal | None:
    """Give a suggestion with what it is about, unless something has changed since it was made."""
    entry, case = history.get(session, row.entry_id), case_of(session, row)
    if row.stand != Stand.OPEN or entry.is_new or case is None or case.label == row.category:
        return None
    study = studies.require(session, row.study_id)
    is_own = entry in dossiers(session, [study])[study.id].entries_of(study)
    return Proposal(row, entry, study, case) if is_own else None
