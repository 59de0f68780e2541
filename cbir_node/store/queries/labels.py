"""Labels. Each belongs to one finding, or to a whole study of regions, and a case carries a copy."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import func, select

from cbir_node.store.database import Session
from cbir_node.store.queries import cases
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.readers import UnplacedRow
from cbir_node.store.tables.results import LabelRow
from cbir_node.store.tables.studies import StudyRow


def set_label(session: Session, row: CaseRow, category: str | None) -> None:
    """Give a case's main lesion, or its studies, this label in place of the one that the case has."""
    set_labels(session, {row: category})


def set_labels(session: Session, wanted: Mapping[CaseRow, str | None]) -> dict[tuple[int, int], int]:
    """Do `set_label` for many cases at once. Gives the new labels' ids, by the ids of case and study."""
    study_ids = {owner for row in wanted for owner in row.study_ids}
    held, new = _by_study(session, study_ids), dict[LabelRow, int]()
    for row, category in wanted.items():
        for owner in row.study_ids:
            for label in [one for one in held[owner] if _applies(one, row)]:
                held[owner].remove(label)
                if label in new:
                    del new[label]
                else:
                    session.delete(label)
            if category:
                label = LabelRow(
                    study_id=owner, analysis=row.analysis, finding_id=row.main_lesion_id, category=category
                )
                held[owner].append(label)
                new[label] = row.id
    session.add_all(new)
    session.flush()
    relabel(session, *study_ids)
    return {(case_id, label.study_id): label.id for label, case_id in new.items()}


def relabel(session: Session, *study_ids: int) -> None:
    """Copy to each of these studies' cases the newest label that applies to it."""
    involved = cases.involving_any(session, study_ids, with_studies=False)
    rows = [row for own in involved.values() for row in own if row.is_current]
    held = _by_study(session, {owner for row in rows for owner in row.study_ids})
    for row in rows:
        labels = [label for owner in row.study_ids for label in held[owner] if _applies(label, row)]
        category = max(labels, key=lambda label: label.id).category if labels else None
        if row.label != category:
            row.label = category
            cases.touch(session, row)


def by_finding(session: Session, study_ids: Collection[int]) -> dict[str, str]:
    """Map the lesions of these studies that have a label to its category."""
    query = select(LabelRow.finding_id, LabelRow.category).where(LabelRow.study_id.in_(study_ids))
    return {finding_id: category for finding_id, category in session.execute(query) if finding_id}


def unplaced(session: Session, most: int) -> tuple[int, Sequence[tuple[UnplacedRow, StudyRow]]]:
    """Count the labels and verdicts that fit no one finding, and list some, the labels first."""
    query = select(UnplacedRow, StudyRow).join(StudyRow, StudyRow.id == UnplacedRow.study_id)
    query = query.order_by(UnplacedRow.category.is_(None), UnplacedRow.id).limit(most)
    return session.scalar(select(func.count(UnplacedRow.id))) or 0, session.execute(query).all()


def _by_study(session: Session, study_ids: Collection[int]) -> dict[int, list[LabelRow]]:
    found = defaultdict(list)
    for label in session.scalars(select(LabelRow).where(LabelRow.study_id.in_(study_ids))):
        found[label.study_id].append(label)
    return found


def _applies(label: LabelRow, row: CaseRow) -> bool:
    return label.study_id in row.study_ids and label.analysis == row.analysis and row.holds(label.finding_id)
