"""Reads the rows of a whole index, which the node itself never needs."""

from sqlalchemy import select

from cbir_node.store.queries.cases import IS_SEARCHABLE
from cbir_node.store.tables.cases import CaseRow


def searchable_cases(session, analysis, feature_version):
    query = select(CaseRow).where(CaseRow.is_of(analysis, feature_version), IS_SEARCHABLE)
    return iter(session.scalars(query.order_by(CaseRow.id).execution_options(yield_per=2000)))
