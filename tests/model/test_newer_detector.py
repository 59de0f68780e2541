"""The crawl analyzes studies again that an older detector read."""

from dataclasses import replace

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.services.access.audit import Actor
from cbir_node.services.node import Node
from cbir_node.services.reader.feedback import set_label
from cbir_node.services.reader.lookup import similar_records
from testkit.programs import until
from testkit.studies import images_of, write
from tests.archive.holdings import DAY
from tests.archive.nodes import Crawling
from tests.model.blobs import with_balls


def test_old_false_findings_leave_the_index_labels_stay_and_no_report_is_revised(quick_analyses, tmp_path):
    site = Crawling(tmp_path / "site")
    site.node = node = Node(site.node.settings)
    ct = with_balls([((20, 20, 20), 12, 160), ((60, 60, 20), 5, 300)])  # a false finding and a true one
    crawled, sent = images_of(1, CT=ct), images_of(2, CT=ct)
    with site.archive(crawled).running() as archive, site.running():
        site.crawl(DAY, DAY)
        site.storescu(write(tmp_path / "sent", sent))
        until(site.reported)
        archive.hold(crawled + sent)
        before = [similar_records(node, f"ACC0000{number}")[0] for number in (1, 2)]
        for record in before:
            set_label(node, Actor("reader", ""), record["retrieval"][1]["key"], "malignant")
        assert site.crawl(DAY, DAY)["fetched"] == 0

        node.analyses["dots"].bright = 200
        DECLARATIONS["dots"] = replace(DECLARATIONS["dots"], detector_version=2)
        assert [site.crawl()["fetched"] for _ in range(2)] == [2, 0]

    for old in before:
        (new,) = similar_records(node, old["accession"])
        assert new["findings"] == [old["findings"][1] | {"label": "malignant"}]
        assert new["retrieval"][0]["key"] == old["retrieval"][1]["key"] and len(new["similar"]) == 1
    reported = site.record(before[1]["study_uid"])
    assert reported["report"]["revision"] == 1 and [case["finding"] for case in reported["similar"]] == [0]
    assert not node.spool.names()
