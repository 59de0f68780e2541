"""The node's standing chores, each a loop of its own so that a slow PACS holds up nothing else."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from cbir_node import broker
from cbir_node.errors import Unavailable
from cbir_node.logs import where
from cbir_node.services import intake
from cbir_node.services.deliver import deliver_due
from cbir_node.services.node import Node
from cbir_node.services.queue import reclaim_silent
from cbir_node.services.retention import purge_expired
from cbir_node.store import jobs

log = logging.getLogger(__name__)

_PAUSE_AFTER_ERROR_S = 2.0


class Clerk:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._app = broker.celery_app(node.settings)
        self._watching_since = node.now()
        self._is_recovered = False
        self._unreadable: dict[str, float] = {}
        self._wake_sweep = threading.Event()

    def run(self, stop: threading.Event) -> None:
        chores: list[tuple[Callable[[], object], float, threading.Event]] = [
            (self._take_in, 0.05, stop),
            (self._sweep, 2.0, self._wake_sweep),
            (partial(deliver_due, self._node), 0.1, stop),
            (partial(purge_expired, self._node), 2.0, stop),
        ]
        threads = [threading.Thread(target=_repeat, args=(*chore, stop), daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        stop.wait()
        self._wake_sweep.set()
        for thread in threads:
            thread.join(timeout=2)  # whatever is cut off here is done again after the next start

    def _take_in(self) -> None:
        node = self._node
        if not self._is_recovered:
            intake.recover(node)
            self._is_recovered = True
        for name in node.spool.announced():
            if self._unreadable.get(name, 0) <= node.now():
                try:
                    intake.catalog(node, name)
                except Unavailable:
                    raise
                except Exception as error:  # noqa: BLE001 - one bad file must not hold up the others
                    log.error("Spool file %s could not be catalogued, and is kept: %s", name, where(error))
                    self._unreadable[name] = node.now() + 60
        if intake.queue_settled(node):
            self._wake_sweep.set()

    def _sweep(self) -> None:
        """Ring again for whatever is waiting, since the broker may have lost the first ring."""
        node = self._node
        self._wake_sweep.clear()
        try:
            reclaim_silent(node, self._watching_since)
            with node.database.reading() as session:
                is_due = jobs.any_due(session, node.now())
        except Unavailable:
            self._watching_since = node.now()  # no worker could send a heartbeat either
            raise
        if is_due:
            broker.ring(self._app)


def _repeat(
    chore: Callable[[], object], pause_s: float, wake: threading.Event, stop: threading.Event
) -> None:
    last_problem = None
    while not stop.is_set():
        try:
            chore()
        except Exception as error:  # noqa: BLE001 - the loop must outlive anything
            problem = str(error) if isinstance(error, Unavailable) else where(error)
            if problem != last_problem:
                log.error("%s", problem)
            last_problem = problem
            stop.wait(_PAUSE_AFTER_ERROR_S)
        else:
            last_problem = None
            wake.wait(pause_s)
