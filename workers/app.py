"""The Celery app: `celery --app workers.app worker`. `cbir-node serve` and `cbir-node worker` start it."""

import gc
import logging
import resource
import threading
from functools import cache

from celery import signals

from cbir_node.analyses import registry  # noqa: F401 - before the fork, so that the workers share it
from cbir_node.errors import Unavailable
from cbir_node.imaging.memory import keep_freed_memory
from cbir_node.logs import configure_logging
from cbir_node.services.node import Node
from cbir_node.services.reader import lookup
from cbir_node.services.runtime import broker, schedule, work
from cbir_node.settings import load_settings

log = logging.getLogger("cbir_node.worker")

keep_freed_memory()
settings = load_settings()
app = broker.celery_app(settings)
signals.setup_logging.connect(
    lambda **_: configure_logging(settings.log_level, settings.log_format), weak=False
)


@cache
def node() -> Node:
    """Return this process's node.

    It is made after the fork, since a database connection must not cross one.
    """
    return Node(settings)


def _limit_memory(**_: object) -> None:
    """Cap this process's memory at `queue.job_memory_gb`.

    One study then fails with a reason, before the kernel kills whatever process it likes.
    """
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    wanted = round(settings.queue.job_memory_gb * 1e9)
    resource.setrlimit(
        resource.RLIMIT_DATA, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
    )


def _warm_up(**_: object) -> None:
    """Load the index in a thread, because Celery ends a process that takes long to start."""
    threading.Thread(target=lookup.warm_up, args=(node(),), daemon=True).start()


def do_work() -> None:
    """Run the most urgent job. Others may be woken meanwhile, and this worker again afterward."""
    try:
        if lease := work.claim(node()):
            _ring_for_more()
            work.run(node(), lease)
            _ring_for_more()
            _freeze_imports(lease.kind)
    except Unavailable as error:
        log.warning("%s", error)


@cache
def _freeze_imports(_: str) -> None:
    """Spare the garbage collector all that the first job of a kind has imported and compiled."""
    gc.collect()
    gc.freeze()


def tick() -> None:
    try:
        schedule.tick(node())
    except Unavailable as error:
        log.warning("%s", error)
    _ring_for_more()


def _ring_for_more() -> None:
    try:
        if work.has_work(node()):
            broker.ring(app)
    except Unavailable as error:  # the sweep rings again
        log.warning("%s", error)


signals.worker_process_init.connect(_limit_memory)
signals.worker_process_init.connect(_warm_up)
signals.worker_process_shutdown.connect(lambda **_: work.drop_early_results(node()), weak=False)
app.task(do_work, name=broker.WORK_TASK)
app.task(tick, name=broker.TICK_TASK)
gc.freeze()  # or each collection in a worker would look through all that is imported, and unshare its memory
