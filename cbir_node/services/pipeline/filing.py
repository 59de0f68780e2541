"""Files what the analyses found: the study's results, its findings' identities, and its cases."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.dicom.volumes.content import pixel_digest
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.result import Result
from cbir_node.errors import Unavailable
from cbir_node.imaging.cores import in_parallel
from cbir_node.services.node import Node
from cbir_node.services.pipeline.examine import Examination
from cbir_node.services.search.index import embed_case
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, filing, findings, jobs, landmarks, scans, studies
from cbir_node.store.queries.cases import Shelf
from cbir_node.store.queries.filing import NewCase
from cbir_node.store.queries.jobs import Lease
from cbir_node.store.tables.results import ResultRow
from cbir_node.store.tables.studies import StudyRow


@dataclass(frozen=True, slots=True, eq=False)
class Prepared:
    """The parts of a case that take long to make, and so are made before the transaction that files it."""

    shelf: Shelf
    working_set: str
    model_version: str
    embedding: Blocks

    def of(self, case: Case) -> NewCase:
        return NewCase(case, self.shelf, self.working_set, self.model_version, self.embedding)


def file_results(node: Node, lease: Lease, examination: Examination) -> Examination:
    """Replace the study's results in one transaction. Returns them with their findings' identities."""
    digests = {pixel_digest(entry.stack.frames) for entry in examination.used if entry.stack}
    with filing_cases(node, lease, examination.results) as (session, prepared):
        study = studies.require(session, lease.subject)
        examination = _identified(session, study.id, examination)
        places, made = examination.merged.places, []
        for name, result in examination.results.items():
            for case, ready in zip(result.cases, prepared[name], strict=True):
                anchor = None if case.anchor is None else places[name, case.anchor]
                made.append(ready.of(replace(case, anchor=anchor)))
        filing.replace_cases(session, study, made)
        landmarks.clear(session, study.id)
        for name, result in examination.results.items():
            if result.landmark:
                landmarks.add(session, study.id, name, result.landmark)
        scans.replace(session, study.id, digests)
        describe(study, examination)
        study.purged_series = {}
    return examination


def describe(study: StudyRow, examination: Examination) -> None:
    """Write an examination into a study's row and its results."""
    study.refusal = examination.refusal
    study.series, study.notes = examination.series_records, list(examination.notes)
    held, listed, rows = {row.analysis: row for row in study.results}, examination.merged.findings, []
    for place, (name, result) in enumerate(examination.results.items()):
        row = held.get(name) or ResultRow(analysis=name)
        row.place, row.detector_version = place, DECLARATIONS[name].detector_version
        row.alone, row.joined = stored(result, [one for one in listed if one.analysis == name]), None
        rows.append(row)
    study.results = rows


def stored(result: Result, listed: Sequence[Finding]) -> dict[str, Any]:
    """Give a result as `ResultRow` holds it."""
    return {
        "findings": [finding.as_json() for finding in listed],
        "notes": list(result.notes),
        "searched": result.searched,
        "summary": result.summary,
        "patterns": list(result.patterns),
    }


@contextmanager
def filing_cases(
    node: Node, lease: Lease, results: Mapping[str, Result]
) -> Iterator[tuple[Session, dict[str, list[Prepared]]]]:
    """Prepare these results' cases, and open the transaction that files them under the lease.

    Afterward the study's folder holds only working sets that the catalog names, whether or not it succeeded.
    """
    study_id, written, unused, may_be_filed = lease.subject, set[str](), set[str](), False

    def prepare(name: str, case: Case) -> Prepared:
        analysis, model = node.analyses[name], node.index.model(name)
        embedding = embed_case(analysis, model, case.descriptors, case.findings)
        written.add(working_set := node.working_sets.write(study_id, case))
        return Prepared(
            Shelf(name, analysis.feature_version, case.group), working_set, model.version, embedding
        )

    try:
        made = in_parallel(lambda name: in_parallel(partial(prepare, name), results[name].cases), results)
        prepared = dict(zip(results, made, strict=True))
        with node.database.writing() as session:
            jobs.held(session, lease)
            yield session, prepared
            unused = node.working_sets.names(study_id) - _named(session, study_id)
            may_be_filed = True
    except BaseException:
        # A commit can fail and still have happened. If the catalog cannot tell, the next attempt clears up.
        with suppress(Unavailable):
            if may_be_filed:
                with node.database.reading() as session:
                    named = _named(session, study_id)
                written = (written | unused) - named
            node.working_sets.delete(study_id, written)
        raise
    node.working_sets.delete(study_id, unused)


def _named(session: Session, study_id: int) -> set[str]:
    return {row.working_set for row in cases.involving(session, study_id)}


def _identified(session: Session, study_id: int, examination: Examination) -> Examination:
    known, footprints = findings.retire_all(session, study_id), examination.merged.footprints
    for name, result in examination.results.items():
        found = [(finding, footprints[name, index]) for index, finding in enumerate(result.findings)]
        identified = findings.identify(session, study_id, name, found, known)
        examination = examination.with_result(name, result.with_findings(identified))
    return examination
