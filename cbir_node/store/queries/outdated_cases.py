"""Finds the cases of an older version, and stores their new descriptors."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, select

from cbir_node.domain.case import Blocks, Case
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, embeddings
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.results import ResultRow


class Outdated(NamedTuple):
    """A way to find an analysis's outdated cases."""

    query: Select[CaseRow]
    condition: ColumnElement[bool]


def of_older_features(analysis: str, feature_version: int) -> Outdated:
    is_older = (CaseRow.analysis == analysis) & (CaseRow.feature_version < feature_version)
    return Outdated(select(CaseRow), is_older)


def of_older_detector(analysis: str, detector_version: int) -> Outdated:
    is_own = (ResultRow.study_id == CaseRow.study_id) & (ResultRow.analysis == CaseRow.analysis)
    is_older = (ResultRow.analysis == analysis) & (ResultRow.detector_version < detector_version)
    return Outdated(select(CaseRow).join(ResultRow, is_own), is_older)


def any_after(session: Session, outdated: Outdated, after: int) -> bool:
    """Tell whether a current case with a higher id is outdated. An index answers that."""
    query = outdated.query.where(outdated.condition, CaseRow.is_current, CaseRow.id > after)
    return bool(session.scalar(select(query.exists())))


def next_after(session: Session, outdated: Outdated, after: int, most: int) -> Sequence[CaseRow]:
    """List the next current cases, by id, that are outdated.

    `IS TRUE` hides the index on the versions. With it, SQLite would sort all that are left for each batch.
    """
    query = outdated.query.where(outdated.condition.is_(True), CaseRow.is_current, CaseRow.id > after)
    return session.scalars(query.order_by(CaseRow.id).limit(most)).all()


def renew(
    session: Session,
    old: CaseRow,
    feature_version: int,
    case: Case,
    model_version: str,
    embedding: Blocks,
) -> None:
    """Give a stored case its new descriptors, findings and embedding.

    Nothing changes if the case has been analyzed again or forgotten since `old` was read.
    """
    row = session.get(CaseRow, old.id)
    if row and row.working_set == old.working_set:
        row.feature_version, row.descriptors = feature_version, embeddings.pack(case.descriptors)
        row.findings = [finding.as_json() for finding in case.findings]
        cases.touch(session, row)
        embeddings.replace(session, row.id, model_version, embedding)
