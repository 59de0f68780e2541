"""Finding the cases of an older version, a batch at a time."""

import pytest
from sqlalchemy import event, update

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.store.queries import outdated_cases
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.results import ResultRow
from testkit.large_index import add_copies
from testkit.sites import QuickBench
from testkit.spots import series


@pytest.mark.parametrize("find", [outdated_cases.of_older_features, outdated_cases.of_older_detector])
def test_a_batch_holds_the_next_outdated_cases_and_sorts_nothing(find, database_url, tmp_path):
    bench, queries = QuickBench(tmp_path, database__url=database_url), []
    bench.analyze(series(SyntheticStudy.numbered(1)))
    add_copies(bench.node, "nodule", 20, is_whole=False)
    database = bench.node.database
    with database.writing() as session:
        session.execute(update(CaseRow).where(CaseRow.id % 2 == 0).values(feature_version=-1))
        session.execute(update(ResultRow).where(ResultRow.study_id % 2 == 0).values(detector_version=-1))
        session.execute(update(CaseRow).where(CaseRow.id == 8).values(is_current=False))
    event.listen(database.engine, "before_cursor_execute", lambda *given: queries.append(given[2:4]))
    with database.reading() as session:
        for name, after, ids in (("nodule", 4, [6, 10, 12]), ("nodule", 20, []), ("brain", 0, [])):
            assert [row.id for row in outdated_cases.next_after(session, find(name, 0), after, 3)] == ids
            assert outdated_cases.any_after(session, find(name, 0), after) == bool(ids)
        if database.is_sqlite:
            query, values = next(one for one in queries if "ORDER BY cases.id" in one[0])
            plan = session.connection().exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", values).all()
            assert "TEMP B-TREE" not in str(plan)
