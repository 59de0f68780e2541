"""Running one job under its lease."""

import errno
import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from cbir_node.domain.states import Event
from cbir_node.errors import Refused, Unavailable
from cbir_node.imaging.cores import available_cores, using_cores
from cbir_node.logs import where
from cbir_node.services.archive.requests import fetch_for_marks
from cbir_node.services.intake.queue import ANALYZE, EARLY, put_back
from cbir_node.services.learning import background_jobs
from cbir_node.services.node import Node
from cbir_node.services.pipeline.analyze import analyze_study
from cbir_node.services.pipeline.early import HeldResult, examine_early, wait_until_due
from cbir_node.services.states import change_state
from cbir_node.store.queries import jobs, studies
from cbir_node.store.queries.jobs import Lease, LeaseLost
from cbir_node.store.tables.jobs import Priority

log = logging.getLogger(__name__)


def _analyze(node: Node, lease: Lease, conclude: Callable[[Node, Lease], None] = analyze_study) -> None:
    conclude(node, lease)
    fetch_for_marks(node, lease.subject)


_HANDLERS: dict[str, Callable[[Node, Lease], None]] = {
    ANALYZE: _analyze,
    background_jobs.TRAIN: background_jobs.run_training,
    background_jobs.REDESCRIBE: background_jobs.run_redescribing,
}
"""Each deletes its job in the transaction that stores its result."""


_LOOK_S = 0.5
_holding: set[Lease] = set()
"""The early jobs whose results this process holds."""

Made = TypeVar("Made")


def claim(
    node: Node, kind: str | None = None, subjects: Collection[int] = (), up_to: int = Priority.ARCHIVE
) -> Lease | None:
    with node.database.writing() as session:
        lease = jobs.claim(session, node.now(), kind, subjects, up_to)
        if lease and lease.kind == ANALYZE and (study := studies.get(session, lease.subject)):
            change_state(study, Event.WORKER_BEGAN, node.now())
    return lease


def has_work(node: Node) -> bool:
    with node.database.reading() as session:
        return jobs.any_due(session, node.now())


def run(node: Node, lease: Lease) -> None:
    """Run a job. An early one leaves a thread to wait for its study, so that the worker is free meanwhile."""
    if lease.kind == background_jobs.TRAIN:
        with _meanwhile(partial(_take_sent_studies, node)):
            _attempt(node, lease, _HANDLERS[lease.kind])
    elif lease.kind != EARLY:
        _attempt(node, lease, _HANDLERS[lease.kind])
    elif held := _attempt(node, lease, examine_early):
        _holding.add(lease)
        threading.Thread(target=_hold, args=(node, lease, held), name="early result", daemon=True).start()


def drop_early_results(node: Node) -> None:
    """Give back the early jobs of a process that is ending, so that no study waits for their leases."""
    for lease in list(_holding):
        _give_up(node, lease, None)


def _hold(node: Node, lease: Lease, held: HeldResult) -> None:
    if _attempt(node, lease, wait_until_due, cores=1):  # spare cores would go to the worker's other job
        _attempt(node, lease, partial(_analyze, conclude=held.conclude))
    _holding.discard(lease)


def _take_sent_studies(node: Node, done: threading.Event) -> None:
    """Analyze the studies that no other worker has taken, since training lasts too long for them to wait."""
    while not done.wait(_LOOK_S):
        with suppress(Unavailable):
            with node.database.reading() as session:
                is_left = jobs.any_due(session, node.now() - _LOOK_S, Priority.EARLY)
            if is_left and (lease := claim(node, up_to=Priority.EARLY)):
                run(node, lease)


def _cores(node: Node, lease: Lease) -> int:
    """Give every core to a study that somebody waits for, unless others wait too."""
    with node.database.reading() as session:
        is_awaited = jobs.held(session, lease).priority <= Priority.EARLY
        is_alone = not jobs.any_due(session, node.now(), Priority.EARLY)
    return available_cores() if is_awaited and is_alone else 1


def _attempt(
    node: Node, lease: Lease, handler: Callable[[Node, Lease], Made], cores: int | None = None
) -> Made | None:
    job = "Study %d" if lease.kind in (ANALYZE, EARLY) else f"The {lease.kind} job %d"
    try:
        with _meanwhile(partial(_beat, node, lease)), using_cores(cores or _cores(node, lease)):
            return handler(node, lease)
    except LeaseLost:
        log.info(f"{job} was overtaken, and its result dropped.", lease.subject)
    except Exception as error:  # noqa: BLE001 - one bad study must not stop the worker
        if isinstance(error, Unavailable) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            log.warning(f"{job} must wait. %s", lease.subject, error)
            _give_up(node, lease, None)
        else:
            log.error(f"{job} failed: %s", lease.subject, where(error))
            _give_up(node, lease, _problem(error))
    except BaseException:  # the process was told to stop
        _give_up(node, lease, None)
        raise
    return None


def _problem(error: Exception) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, MemoryError):
        return "It needs more memory than there is, or than queue.job_memory_gb allows."
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror}."
    return f"It met an internal error ({type(error).__name__}); the log shows where."


def _give_up(node: Node, lease: Lease, problem: str | None) -> None:
    with suppress(LeaseLost, Unavailable), node.database.writing() as session:  # the lease then runs out
        put_back(session, jobs.held(session, lease), node.now(), problem)


def _beat(node: Node, lease: Lease, done: threading.Event) -> None:
    with suppress(LeaseLost):
        while not done.wait(node.settings.queue.lease_seconds / 6):
            with suppress(Unavailable), node.database.writing() as session:
                jobs.held(session, lease).heartbeat_at = node.now()


@contextmanager
def _meanwhile(loop: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run a loop in a thread. Its event is set when the block ends."""
    done = threading.Event()
    thread = threading.Thread(target=loop, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
