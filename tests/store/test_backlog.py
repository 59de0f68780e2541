"""Counting the reports that were made while no peer was set."""

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.store.queries import backlog
from testkit.sites import QuickBench
from testkit.spots import series


def test_a_study_with_a_kept_report_counts_once(database_url, tmp_path):
    bench = QuickBench(tmp_path, database__url=database_url)
    bench.analyze(series(SyntheticStudy.numbered(1)))  # its report waits for the peer
    bench.configure(database__url=database_url, reports__send_to=None)
    kept = [bench.analyze(series(SyntheticStudy.numbered(number)))["log_id"] for number in (2, 3)]
    with bench.node.database.reading() as session:
        assert backlog.with_kept_report(session) == kept and backlog.count_kept_reports(session) == 2
