"""The listener, the clerk, a worker and the crawler as threads of the test, with one quick analysis."""

import threading
import time
from contextlib import contextmanager

from cbir_node.dicom.net.listener import Listener
from cbir_node.services.archive import starting
from cbir_node.services.archive.status import crawl_status, summary
from cbir_node.services.intake.receive import SpoolInbox
from cbir_node.services.runtime import work
from cbir_node.services.runtime.chores import Chore, run_chores
from cbir_node.services.runtime.clerk import Clerk
from cbir_node.services.runtime.crawler import Crawler
from cbir_node.services.search.records import status_records
from testkit.programs import until
from testkit.sites import Site
from testkit.stored_cases import searchable_cases
from tests.archive.archives import StandIn
from tests.archive.holdings import Spots

QUICK = {
    "archive__peer": "pacs",
    "archive__queries_per_second": 10_000,
    "archive__images_per_second": 100_000,
    "archive__retry_seconds": 0.1,
    "archive__headroom_gb": 0,
    "reports__send_to": None,
}


class Crawling(Site):
    def __init__(self, folder, **settings):
        self.offset_s, self.analyzed = 0, []
        self.may_work = threading.Event()
        self.may_work.set()
        super().__init__(folder, **QUICK | {"listener__quiet_seconds": 0.3} | settings)

    def configure(self, **settings):
        super().configure(**settings)
        self.node.analyses = {"nodule": Spots()}
        self.node.now = lambda: time.time() + self.offset_s

    def archive(self, images=(), **options):
        return StandIn(self.pacs_port, self.port, images, **options)

    @contextmanager
    def running(self):
        node, stop = self.node, threading.Event()
        _ = node.database
        listener = Listener(node.settings.listener, (), lambda: SpoolInbox(node.spool))
        parts = [
            Clerk(node).run,
            Crawler(node).run,
            lambda _: run_chores([Chore(self._work, 0.05, stop)], stop),
        ]
        threads = [threading.Thread(target=part, args=(stop,)) for part in parts]
        listener.start()
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            stop.set()
            listener.stop()
            for thread in threads:
                thread.join()

    def _work(self):
        if self.may_work.is_set() and work.has_work(self.node) and (lease := work.claim(self.node)):
            self.analyzed.append(lease.subject)
            work.run(self.node, lease)
            return True
        return False

    def crawl(self, since=None, until=None):
        return self.finished(starting.start_now(self.node, since, until))

    def finished(self, crawl_id):
        until(lambda: starting.progress(self.node, crawl_id).crawl.finished_at, "the crawl", self.status)
        return summary([starting.progress(self.node, crawl_id).crawl])

    def status(self):
        return crawl_status(self.node)

    def in_state(self, state):
        return sorted(record["study_uid"] for record in status_records(self.node, [state]))

    def reported(self):
        return [record["study_uid"] for record in status_records(self.node) if record["report"]]

    def searchable(self):
        return sorted(uid for uid, _ in self._cases())

    def keys(self):
        return dict(self._cases())

    def _cases(self):
        version = self.node.analyses["nodule"].feature_version
        with self.node.database.reading() as session:
            return [(row.study.uid, row.key) for row in searchable_cases(session, "nodule", version)]
