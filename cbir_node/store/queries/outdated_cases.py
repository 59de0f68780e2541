"""Finds the cases of an older version, and stores their new descriptors."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Select, select

from cbir_node.domain.case import Blocks, Case
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, embeddings
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.results import ResultRow


def outdated(
    session: Session, analysis: str, feature_version: int, after: int, most: int
) -> Sequence[CaseRow]:
    """List the next cases, by id, whose descriptors are of an older version."""
    is_outdated = (CaseRow.analysis == analysis) & (CaseRow.feature_version < feature_version)
    return _next(session, select(CaseRow), is_outdated, after, most)


def of_older_detector(
    session: Session, analysis: str, detector_version: int, after: int, most: int
) -> Sequence[CaseRow]:
    """List the next cases, by id, that an older detector found."""
    is_own = (ResultRow.study_id == CaseRow.study_id) & (ResultRow.analysis == CaseRow.analysis)
    is_outdated = (ResultRow.analysis == analysis) & (ResultRow.detector_version < detector_version)
    return _next(session, select(CaseRow).join(ResultRow, is_own), is_outdated, after, most)


def _next(
    session: Session, query: Select[CaseRow], is_outdated: ColumnElement[bool], after: int, most: int
) -> Sequence[CaseRow]:
    """Ask an index whether any case is left, and then read the table in the order of its ids.

    `IS TRUE` hides the index from the second query. With it, SQLite sorts all that are left for each batch.
    """
    query = query.where(CaseRow.is_current, CaseRow.id > after)
    if not session.scalar(select(query.where(is_outdated).exists())):
        return []
    return session.scalars(query.where(is_outdated.is_(True)).order_by(CaseRow.id).limit(most)).all()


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
