"""Adds the studies in folders as prior cases. They take the same path as sent ones, but get no report."""

import gc
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from cbir_node.dicom.files.instances import file_bytes
from cbir_node.domain.states import UNFINISHED, State
from cbir_node.errors import Refused
from cbir_node.extents import Extent
from cbir_node.imaging.cores import available_cores, using_cores
from cbir_node.imaging.memory import keep_freed_memory
from cbir_node.services.intake import cataloging
from cbir_node.services.intake.queue import ANALYZE, queue_analysis, reclaim_silent
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.node import Node
from cbir_node.services.runtime import work
from cbir_node.services.search.records import Record, records_of
from cbir_node.settings import Settings
from cbir_node.store.files.spool import Source
from cbir_node.store.queries import studies
from cbir_node.store.tables.jobs import Priority

MOST_RETAINED = 50
"""A longer run deletes each study's copy once it is done with it, so that an archive cannot fill the disk."""


def index_studies(node: Node, files_by_study: Sequence[Sequence[Path]]) -> Iterator[Record]:
    """Index studies, in parallel where possible, and yield each study's record as it finishes."""
    retain = len(files_by_study) <= MOST_RETAINED
    processes = min(node.settings.queue.workers, len(files_by_study))
    keep_freed_memory()
    if processes <= 1:
        with using_cores(available_cores() if len(files_by_study) == 1 else 1):
            yield from (index_study(node, paths, retain=retain) for paths in files_by_study)
        return
    _ = node.analyses  # imported once, for all the processes
    node.database.close()
    gc.freeze()  # or each process would look through all that is imported, and unshare its memory
    with ProcessPoolExecutor(
        processes, multiprocessing.get_context("fork"), _adopt, (node.settings,)
    ) as pool:
        try:
            for done in as_completed([pool.submit(_in_process, paths, retain) for paths in files_by_study]):
                yield done.result()
        except BrokenProcessPool as error:
            raise Refused(
                "A process died, most likely for lack of memory. Lower queue.workers and index again."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def index_study(node: Node, paths: Sequence[Path], *, retain: bool = True) -> Record:
    writer = node.spool.writer(Source.INDEXED)
    try:
        for path in paths:
            writer.append([file_bytes(Extent.whole(path))], sync=False)  # cataloguing syncs them all
    except OSError:
        node.spool.delete(writer.name)
        raise
    finally:
        writer.close()
    study_id = cataloging.catalog(node, writer.name)
    assert study_id is not None
    node.spool.retire(writer.name)
    with node.database.writing() as session:
        study = studies.require(session, study_id)
        if study.state == State.RECEIVING:
            queue_analysis(session, study, Priority.INDEXED, node.now())
    record = see_through(node, study_id)
    if not retain and study.source == Source.INDEXED:
        purge_expired(node, before=node.now(), study_id=study_id)
    return record


def see_through(node: Node, study_id: int) -> Record:
    """Run the study's job here, or wait for the worker that took it first."""
    began = node.now()
    while True:
        if lease := work.claim(node, ANALYZE, [study_id]):
            work.run(node, lease)
        with node.database.reading() as session:
            study = studies.require(session, study_id)
            if study.state not in UNFINISHED or study.state == State.RECEIVING:
                return records_of(session, [study])[0] | {"similar": [], "retrieval": [], "report": None}
        reclaim_silent(node, began)
        time.sleep(0.1)


_nodes: list[Node] = []


def _adopt(settings: Settings) -> None:
    _nodes.append(Node(settings))


def _in_process(paths: Sequence[Path], retain: bool) -> Record:
    return index_study(_nodes[0], paths, retain=retain)
