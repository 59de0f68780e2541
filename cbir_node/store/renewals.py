"""Giving stored cases the descriptors of a newer version."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select

from cbir_node.cases import Blocks
from cbir_node.store import cases
from cbir_node.store.database import Session
from cbir_node.store.tables import CaseRow, CounterRow, EmbeddingRow


def outdated(
    session: Session, analysis: str, feature_version: int, after: int, most: int
) -> Sequence[CaseRow]:
    is_outdated = (CaseRow.analysis == analysis) & (CaseRow.feature_version < feature_version)
    query = select(CaseRow).where(is_outdated, CaseRow.is_current, CaseRow.id > after)
    return session.scalars(query.order_by(CaseRow.id).limit(most)).all()


def renew(
    session: Session,
    old: CaseRow,
    feature_version: int,
    descriptors: Blocks,
    embeddings: Mapping[str, Blocks],
) -> None:
    """Unless the case has been analyzed again or forgotten since `old` was read."""
    row = session.get(CaseRow, old.id)
    if row and row.working_set == old.working_set:
        row.feature_version, row.descriptors = feature_version, cases.pack(descriptors)
        cases.touch(session, row)
        session.execute(delete(EmbeddingRow).where(EmbeddingRow.case_id == row.id))
        session.add_all(
            EmbeddingRow(case_id=row.id, model_version=version, blocks=cases.pack(blocks))
            for version, blocks in embeddings.items()
        )


def set_counter(session: Session, name: str, value: int) -> None:
    session.merge(CounterRow(name=name, value=value))
