"""The processes that `serve` starts besides Celery: `python -m cbir_node.cli.parts NAME`."""

import gc
import logging
import sys
import threading
from functools import partial

from cbir_node.errors import Refused, Unavailable
from cbir_node.logs import configure_logging
from cbir_node.services.node import Node
from cbir_node.services.runtime.supervisor import stop_on_signals
from cbir_node.settings import load_settings

log = logging.getLogger("cbir_node")


def listener(node: Node, stop: threading.Event) -> None:
    from cbir_node.dicom.net.listener import Listener
    from cbir_node.services.delivery.query_retrieve import ReportLibrary
    from cbir_node.services.intake.receive import SpoolInbox

    own = node.settings.listener
    server = Listener(own, node.settings.peers.values(), lambda: SpoolInbox(node.spool), ReportLibrary(node))
    server.start()
    log.info("Listening as %s on %s port %d.", own.ae_title, own.host, own.port)
    stop.wait()
    server.stop()


def hl7(node: Node, stop: threading.Event) -> None:
    from cbir_node.dicom.net.tls import server_context
    from cbir_node.hl7.mllp import MllpListener
    from cbir_node.services.history.receiving import answer

    MllpListener(node.settings.hl7, server_context(node.settings.hl7), partial(answer, node)).run(stop)


def clerk(node: Node, stop: threading.Event) -> None:
    from cbir_node.services.runtime.clerk import Clerk

    gc.freeze()  # looking through all that is imported would hold up a study for a tenth of a second
    Clerk(node).run(stop)


def crawler(node: Node, stop: threading.Event) -> None:
    from cbir_node.services.runtime.crawler import Crawler

    Crawler(node).run(stop)


def web(node: Node, stop: threading.Event) -> None:
    from cbir_node.web.server import serve_web

    serve_web(node, stop)


if __name__ == "__main__":
    try:
        settings = load_settings()
        configure_logging(settings.log_level, settings.log_format)
        part = {"listener": listener, "hl7": hl7, "clerk": clerk, "crawler": crawler, "web": web}[sys.argv[1]]
        part(Node(settings), stop_on_signals())
    except (Refused, Unavailable) as error:
        sys.exit(str(error))
