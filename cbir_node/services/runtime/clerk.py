"""The node's standing chores: cataloguing, waking workers, delivering and deleting."""

import logging
import threading
import time
from functools import partial

from cbir_node.errors import Unavailable
from cbir_node.logs import where
from cbir_node.services.archive.confirming import Confirmer
from cbir_node.services.archive.prefetch import Prefetcher
from cbir_node.services.delivery.sending import deliver_due
from cbir_node.services.history import labelling, removal
from cbir_node.services.intake import cataloging, quiet_time
from cbir_node.services.intake.identity import queue_owed_revisions
from cbir_node.services.intake.queue import reclaim_silent
from cbir_node.services.intake.retention import purge_crawled, purge_expired
from cbir_node.services.node import Node
from cbir_node.services.runtime import broker, clock
from cbir_node.services.runtime.chores import Chore, run_chores
from cbir_node.store.queries import jobs

log = logging.getLogger(__name__)

_GLANCE_S = 0.02
_BATCH_S, _LONE_BATCH_S = 0.25, 0.06
"""Small batches leave little to do after the last image, but would take the cores from several senders."""
_TRUSTED_AFTER_S = 600
"""Nothing is deleted by a clock that jumped less than this long ago."""


class Clerk:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._app = broker.celery_app(node.settings)
        self._watching_since = node.now()
        self._watch = clock.Watch(node)
        self._is_recovered = False
        self._next_batch = 0.0
        self._unreadable: dict[str, float] = {}
        self._wake_sweep = threading.Event()

    def run(self, stop: threading.Event) -> None:
        chores = [
            Chore(self._take_in, _GLANCE_S, stop),
            Chore(self._sweep, 2.0, self._wake_sweep),
            Chore(partial(deliver_due, self._node), _GLANCE_S, stop),
            Chore(self._purge, 2.0, stop),
            Chore(partial(purge_crawled, self._node), 2.0, stop),
            Chore(partial(labelling.catch_up, self._node), 1.0, stop),
            Chore(partial(removal.drop_unknown, self._node), 2.0, stop),
        ]
        if self._node.settings.worklist.peer:
            chores.append(Chore(Prefetcher(self._node).poll_if_due, 1.0, stop))
        if self._node.settings.archive.peer and self._node.settings.archive.confirms_studies:
            chores.append(Chore(Confirmer(self._node).ask, _BATCH_S, stop))
        run_chores(chores, stop)

    def _take_in(self) -> None:
        """Catalog in batches, but at once when an association has ended or a study's wait is over."""
        node = self._node
        node.require_data_dir()
        if not self._is_recovered:
            cataloging.recover(node)
            self._is_recovered = True
        names = [name for name in node.spool.announced() if self._unreadable.get(name, 0) <= time.monotonic()]
        if time.monotonic() < self._next_batch and not any(map(node.spool.has_ended, names)):
            return
        for name in names:
            try:
                cataloging.catalog(node, name)
            except Unavailable:
                raise
            except Exception as error:  # noqa: BLE001 - one bad file must not hold up the others
                log.error("Spool file %s could not be catalogued, and is kept: %s", name, where(error))
                self._unreadable[name] = time.monotonic() + 60
        if cataloging.queue_settled(node):
            self._wake_sweep.set()
        quiet = quiet_time.quiet_studies(node)
        if quiet and quiet_time.queue_early(node, quiet):
            self._wake_sweep.set()
        waits_s = ((study.settles_at or 0) - node.now() for study in quiet)
        self._next_batch = time.monotonic() + min([_LONE_BATCH_S if len(names) == 1 else _BATCH_S, *waits_s])

    def _purge(self) -> int:
        return purge_expired(self._node) if self._watch.seconds_since_jump() > _TRUSTED_AFTER_S else 0

    def _sweep(self) -> None:
        """Requeue the work of silent workers, queue owed revisions, and wake a worker if a job is due.

        The broker may have lost the first message for a job that is waiting.
        """
        node = self._node
        self._wake_sweep.clear()
        if self._watch.seconds_since_jump() < node.settings.queue.lease_seconds:
            self._watching_since = node.now()
        try:
            clock.shorten_waits(node)
            queue_owed_revisions(node)
            reclaim_silent(node, self._watching_since)
            with node.database.reading() as session:
                is_due = jobs.any_due(session, node.now())
        except Unavailable:
            self._watching_since = node.now()  # no worker could send a heartbeat either
            raise
        if is_due:
            broker.ring(self._app)
