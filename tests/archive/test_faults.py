"""Whatever goes wrong in a transfer, nothing is missed, doubled or indexed in part."""

import http.server
import logging
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from cbir_node.dicom.archive.connection import Order
from cbir_node.dicom.archive.web import WebArchive
from cbir_node.dicom.net import query
from cbir_node.dicom.net.deadline import Deadline, Interrupted
from cbir_node.errors import Refused, Unavailable
from cbir_node.logs import configure_logging
from cbir_node.services.archive import starting
from cbir_node.services.archive.requests import fetch_again
from cbir_node.settings.peers import Peer
from cbir_node.store.queries import studies
from testkit.certificates import self_signed
from testkit.programs import until
from tests.archive.archives import send, sending
from tests.archive.holdings import DAY, SLICES, chest, identity, series

THREE = [image for number in range(3) for image in chest(number, StudyTime=f"0{number}0000")]
UIDS = sorted(identity(number).uid for number in range(3))
BAD = identity(1).uid


def find_at(peer, keys, most=query.MOST_ANSWERS):
    with query.finding("CBIR", peer) as association:
        return query.find_on(association, peer, keys, query.STUDY_ROOT, most)


def once(action):
    """A fault at the third image of one study, the first time only."""
    calls = []

    def fault(study_uid, sent):
        if (study_uid, sent) == (BAD, 2) and not calls:
            calls.append(True)
            return action() or "fail"
        return None

    return fault


def assert_whole_and_once(site):
    assert site.searchable() == site.in_state("analyzed") == UIDS
    assert len(site.analyzed) == 3 and not site.reported()
    assert all(site.record(uid)["series"][0]["instances"] == SLICES for uid in UIDS)


@pytest.mark.parametrize(
    ("retrieve", "fault", "names_originator"),
    [
        ("move", "fail", True),
        ("move", "fail", False),
        ("move", "claim success", True),
        ("move", "stall", False),
        ("get", "fail", True),
        ("get", "stall", True),
    ],
)
def test_a_retrieval_that_ends_part_way_is_done_again(crawling, retrieve, fault, names_originator):
    crawling.configure(peers__pacs__retrieve=retrieve, peers__pacs__stall_seconds=3)
    with crawling.archive(THREE, names_originator=names_originator).running() as archive, crawling.running():
        archive.fault = once(lambda: archive.stall() if fault == "stall" else fault)
        began = time.monotonic()
        night = crawling.crawl(DAY, DAY)
        assert time.monotonic() - began < 25  # the stall would last 30 s
    assert (night["indexed"], night["failed"], archive.retrievals.count(BAD)) == (3, 0, 2)
    assert_whole_and_once(crawling)


@pytest.mark.parametrize("sent_series", [1, 2])
def test_a_part_that_the_pacs_sends_during_a_failing_move_without_originator_is_reported(
    crawling, sent_series
):
    held = series(identity(1), number=1) + series(identity(1), number=2)

    def send_and_fail(study_uid, sent):
        if len(archive.retrievals) == 1:
            send(crawling.port, series(identity(1), number=sent_series))
        return "fail"

    with crawling.archive(held, names_originator=False).running() as archive, crawling.running():
        archive.fault = send_and_fail
        crawling.crawl(DAY, DAY)
        assert until(crawling.reported) == [BAD]


def test_a_study_that_never_comes_whole_fails_alone_and_retry_fetches_it(crawling):
    with crawling.archive(THREE).running() as archive, crawling.running():
        archive.fault = lambda study_uid, sent: (study_uid, sent) == (BAD, 4)
        night = crawling.crawl(DAY, DAY)
        assert (night["indexed"], night["failed"], night["problem"]) == (2, 1, None)
        assert crawling.in_state("failed") == [BAD] and BAD not in crawling.searchable()
        assert "B000" in crawling.record(BAD)["reason"] and "B000" in crawling.status()["failed"][0]["reason"]
        until(lambda: not crawling.node.spool.names(), "the partial study to be deleted")

        archive.fault = lambda *_: None
        with crawling.node.database.writing() as session:
            assert fetch_again(session, studies.by_uid(session, BAD), crawling.node.now())
        until(lambda: crawling.searchable() == UIDS)
    assert_whole_and_once(crawling)


def test_images_that_come_after_the_move_has_ended_are_analyzed_too(crawling):
    whole = series(identity(1), slices=7)
    with crawling.archive(whole[:5]).running(), crawling.running():
        crawling.may_work.clear()
        crawl_id = starting.start_now(crawling.node, DAY, DAY)
        until(lambda: crawling.in_state("queued"))
        with sending(crawling.port) as association:
            for image in whole[5:]:
                association.send_c_store(image, originator_aet="CBIR", originator_id=1)
        until(lambda: crawling.record(BAD)["series"][0]["instances"] == 7)
        crawling.may_work.set()
        assert crawling.finished(crawl_id)["indexed"] == 1
    assert crawling.record(BAD)["findings"][0]["volume_ml"] == 7 and not crawling.reported()


def test_the_archive_restarts_in_the_middle(crawling):
    crawling.configure(archive__parallel=1, archive__retry_seconds=0.3)
    archive, has_begun = crawling.archive(THREE), threading.Event()
    archive.fault = once(lambda: has_begun.set() or archive.stall())
    with crawling.running():
        with archive.running():
            crawl_id = starting.start_now(crawling.node, DAY, DAY)
            assert has_begun.wait(60)
        until(lambda: "cannot be reached" in (starting.progress(crawling.node, crawl_id).crawl.problem or ""))
        with archive.running():
            night = crawling.finished(crawl_id)
    assert (night["indexed"], night["failed"], night["problem"]) == (3, 0, None)
    assert_whole_and_once(crawling)


def test_a_crawl_by_hand_ends_with_the_reason_when_the_archive_is_down_or_does_not_know_the_node(crawling):
    with crawling.running():
        assert "cannot be reached" in crawling.crawl()["problem"]
    crawling.configure(listener__ae_title="OTHER")
    with crawling.archive(THREE).running(), crawling.running():
        night = crawling.crawl(DAY, DAY)
    assert "does not know the node's AE title, OTHER" in night["problem"]
    assert not night["failed"] and crawling.status()["waiting"] == 3


@pytest.mark.parametrize(
    "status_for",
    [
        lambda keys: 0xA900 if "ModalitiesInStudy" in keys or "BodyPartExamined" in keys else None,
        lambda keys: 0xA700 if keys.get("StudyDate") and not keys["StudyTime"].startswith("0") else None,
    ],
    ids=["optional keys", "too many matches"],
)
def test_an_archive_that_fails_a_query_instead_of_answering_it(crawling, status_for):
    with crawling.archive(THREE).running() as archive, crawling.running():
        archive.status_for = lambda keys: status_for(keys) if keys.get("StudyTime", "0") < "1" else None
        crawling.crawl(DAY, DAY)
    assert_whole_and_once(crawling)


def test_no_patient_is_named_in_the_log(crawling, capfd):
    root = logging.getLogger()
    handlers = root.handlers[:]
    configure_logging("debug")
    try:
        with crawling.archive(THREE).running() as archive, crawling.running():
            archive.fault = once(lambda: "fail")
            crawling.crawl(DAY, DAY)
    finally:
        root.handlers[:] = handlers
    log = capfd.readouterr().err
    assert "failed" in log and not any(word in log for word in ("SYN0", "Phantom", "ACC0", BAD))


def test_an_endless_answer_is_cancelled(crawling):
    with crawling.archive(THREE).running():
        keys = {"QueryRetrieveLevel": "IMAGE", "SOPInstanceUID": ""}
        answer = find_at(crawling.node.settings.peers["pacs"], keys, most=4)
    assert (len(answer.rows), answer.is_cut) == (4, True)


def test_a_peer_that_drips_bytes_inside_a_pdu_cannot_outlast_the_deadline(crawling):
    peer = crawling.node.settings.peers["pacs"].model_copy(update={"stall_seconds": 1})

    def drip(event):
        connection = event.assoc.dul.socket.socket
        connection.sendall(b"\x04\0\0\0\xff\xff")
        while not archive.released.wait(0.2):
            connection.sendall(b"\0")
        yield 0xC000, None

    archive = crawling.archive()
    archive._on_find = drip
    with archive.running(), pytest.raises(Interrupted, match="sent nothing for 1 s"):
        find_at(peer, {"QueryRetrieveLevel": "STUDY"})


@contextmanager
def web_server(answer, tls=None):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer(self)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/web"
        server.shutdown()


@pytest.mark.parametrize(
    ("login", "header"),
    [({"token": "abc"}, "Bearer abc"), ({"user": "node", "password": "pw"}, "Basic bm9kZTpwdw==")],
)
def test_dicomweb_logs_in_and_names_a_wrong_login_without_quoting_the_query(login, header):
    def answer(request):
        request.send_response(204 if request.headers["Authorization"] == header else 401)
        request.end_headers()

    with web_server(answer) as url:
        assert (
            WebArchive(Peer(retrieve="dicomweb", url=url, **login)).find("STUDY", {"PatientID": "P1"}, 5).rows
            == []
        )
        with pytest.raises(Refused, match="token, or its user and password") as error:
            WebArchive(Peer(retrieve="dicomweb", url=url)).find("STUDY", {"PatientID": "P1"}, 5)
    assert "P1" not in str(error.value)
    with pytest.raises(Unavailable, match="cannot be reached"):
        WebArchive(Peer(retrieve="dicomweb", url=url)).find("STUDY", {}, 5)


def test_dicomweb_trusts_only_its_authority_and_shows_its_certificate(tmp_path):
    (key, own), (pacs_key, pacs), (_, stranger) = (self_signed(tmp_path, name) for name in "abc")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=own)
    context.load_cert_chain(pacs, pacs_key)
    context.verify_mode = ssl.CERT_REQUIRED

    def answer(request):
        request.send_response(204)
        request.end_headers()

    def find(**files):
        return WebArchive(Peer(retrieve="dicomweb", url=url, **files)).find("STUDY", {}, 5).rows

    with web_server(answer, context) as url:
        assert find(tls_ca=pacs, tls_certificate=own, tls_private_key=key) == []
        for files in ({}, {"tls_ca": stranger, "tls_certificate": own, "tls_private_key": key}):
            with pytest.raises(Refused, match="tls_ca"):
                find(**files)


def test_a_dicomweb_retrieval_that_drips_is_cut_at_its_deadline():
    def drip(request):
        request.send_response(200)
        request.send_header("Content-Type", 'multipart/related; type="application/dicom"; boundary=b')
        request.end_headers()
        request.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(ConnectionError):
            for _ in range(100):
                request.wfile.write(b"-")
                time.sleep(0.2)

    began = time.monotonic()
    with web_server(drip) as url, pytest.raises(Interrupted, match="did not finish within 1 s"):
        WebArchive(Peer(retrieve="dicomweb", url=url)).retrieve(Order("1.2", "1.2.3", print, Deadline(60, 1)))
    assert time.monotonic() - began < 15
