"""Examines a sent study during its quiet time. Nothing is filed, shown or sent before that is over.

New images cancel the job, and its result is dropped. Otherwise the clerk makes the job the study's analysis
when the wait ends, and the result is used if all that it rests on is unchanged.
"""

import threading
import time
from dataclasses import dataclass

from cbir_node.analyses.contract import Appraises
from cbir_node.services.intake.queue import EARLY, put_back
from cbir_node.services.node import Node
from cbir_node.services.pipeline.analyze import Material, conclude
from cbir_node.services.pipeline.examine import Examination
from cbir_node.services.pipeline.reporting import rehearse_report
from cbir_node.store.database import Session
from cbir_node.store.queries import corrections, jobs, studies
from cbir_node.store.queries.jobs import Lease

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.2
_has_rehearsed = threading.Event()


@dataclass(frozen=True, slots=True, eq=False)
class HeldResult:
    examination: Examination
    basis: object
    """All that the examination depends on."""

    def conclude(self, node: Node, lease: Lease) -> None:
        """File and report the result, once `wait_until_due` has returned, if it is still current."""
        versions = _norm_versions(node)
        with node.database.reading() as session:
            material = Material.of(session, lease.subject)
            is_current = (_basis(session, material), versions) == self.basis
        if is_current:
            conclude(node, lease, material.study, self.examination)
        else:
            _leave(node, lease)


def examine_early(node: Node, lease: Lease) -> HeldResult | None:
    """Examine the study, or leave it to its regular analysis if that has something else to do."""
    versions = _norm_versions(node)
    with node.database.reading() as session:
        jobs.held(session, lease)
        material = Material.of(session, lease.subject)
        basis = _basis(session, material), versions
    if not material.is_whole or material.flaw(node):
        _leave(node, lease)
        return None
    examination = material.examined(node)
    if examination.results and not _has_rehearsed.is_set():
        _has_rehearsed.set()
        rehearse_report(node, material.study, examination)
    return HeldResult(examination, basis)


def wait_until_due(node: Node, lease: Lease) -> bool:
    """Sleep until the early job has become the study's analysis. Raises `LeaseLost` if it is cancelled."""
    while pause_s := _pause_s(node, lease):
        time.sleep(pause_s)
    return True


def _pause_s(node: Node, lease: Lease) -> float:
    """Say how long to sleep before looking again whether the wait is over. It is 0 once it is."""
    with node.database.reading() as session:
        if jobs.held(session, lease).kind != EARLY:
            return 0
        study = studies.require(session, lease.subject)
    return min(max((study.settles_at or 0) - node.now(), _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)


def _basis(session: Session, material: Material) -> object:
    study = material.study
    images = [(row.file, row.offset, row.checksum) for row in material.rows]
    log = [row.id for row in corrections.log(session, study.id)]
    return images, log, study.age_years, study.sex, material.is_whole


def _norm_versions(node: Node) -> list[str]:
    return [
        node.index.model(name).version for name, one in node.analyses.items() if isinstance(one, Appraises)
    ]


def _leave(node: Node, lease: Lease) -> None:
    with node.database.writing() as session:
        put_back(session, jobs.held(session, lease), node.now(), None)
