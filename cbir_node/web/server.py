"""The web process."""

import gc
import logging
import threading

import uvicorn

from cbir_node.services.node import Node
from cbir_node.services.reader.lookup import warm_up
from cbir_node.services.search.filters import Filters
from cbir_node.settings import require_private_web
from cbir_node.web.app import create_app
from cbir_node.web.rendering import compile_templates

log = logging.getLogger(__name__)


def serve_web(node: Node, stop: threading.Event) -> None:
    own = node.settings.web
    require_private_web(own)
    config = uvicorn.Config(
        create_app(node),
        own.host,
        own.port,
        ssl_certfile=own.certificate,
        ssl_keyfile=own.private_key,
        access_log=False,  # an address may hold an accession
        log_config=None,
        proxy_headers=False,  # the node decides which proxy to believe
        server_header=False,
        timeout_graceful_shutdown=3,
        ws="none",
    )
    server = uvicorn.Server(config)

    def end_on_stop() -> None:
        stop.wait()
        server.should_exit = True

    for chore in (end_on_stop, lambda: _get_ready(node)):
        threading.Thread(target=chore, daemon=True).start()
    log.info("The lookup page is at %s.", own.address)
    server.run()


def _get_ready(node: Node) -> None:
    """Load what the first readers would wait for, the most needed first."""
    warm_up(node)
    compile_templates()
    warm_up(node, Filters(min_age=0))
    gc.collect()
    gc.freeze()  # or a collection would now and then look through all this, and hold up every request
