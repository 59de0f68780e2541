"""Deciding whether a study needs a report, and what goes into it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from cbir_node.analyses import registry
from cbir_node.dicom.report.content import ReportContent, SimilarCase, SimilarList
from cbir_node.dicom.report.objects import ReportObject, addressee, reissued_objects, report_objects
from cbir_node.domain.lists import SHAPED_BY_LABELS
from cbir_node.domain.states import Delivery
from cbir_node.services.node import Node
from cbir_node.services.pipeline.examine import Examination
from cbir_node.services.pipeline.filing import stored
from cbir_node.services.search.index import embed_case
from cbir_node.services.search.similar_cases import Search, search_study
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, follow_ups, outbox
from cbir_node.store.tables.reports import ReportObjectRow, ReportRow
from cbir_node.store.tables.studies import StudyRow

_WITHDRAWN_BY_MOVE = (
    "The earlier report is withdrawn, because the patient or date of a study that it rested on or listed "
    "was corrected. Send this study again for a new report."
)


@dataclass(frozen=True, slots=True, eq=False)
class Draft:
    fingerprint: str
    revision: int
    objects: Sequence[ReportObject]
    similar: list[Any]
    retrieval: list[Any]


def draft_report(node: Node, study: StudyRow, examination: Examination) -> Draft | None:
    """Make the next revision, or None where there is nothing to say or the current one says it already."""
    with node.database.reading() as session:
        earlier = outbox.reports(session, study.id)
        predecessors = _predecessors(earlier)
        # A study that an earlier version moved has no former patient on record, but its report names them.
        named = [addressee(outbox.content(row)) for one in earlier[-1:] for row in one.objects[:1]]
    fingerprint = _fingerprint(examination)
    is_said = earlier[0].fingerprint == fingerprint if earlier else not examination.results
    if is_said and not any(report.is_outdated for report in earlier):
        return None
    searches = search_study(node, study.id)
    content = _content(node, examination, searches, revision=earlier[0].revision + 1 if earlier else 1)
    content = _with_changes(node, study, content)
    objects = report_objects(
        content,
        replace(study.identity, former=(*study.identity.former, *named)),
        examination.used or list(examination.inventory.entries.values()),
        now=datetime.fromtimestamp(node.now()),
        title_code=_title_code(node),
        predecessors=predecessors,
        with_outlines=node.settings.reports.send_outlines,
    )
    similar = [
        {"analysis": one.analysis, "finding": one.finding}
        | {key: value for key, value in asdict(case).items() if key != "accession"}
        for one in content.lists
        for case in one.cases
    ]
    return Draft(fingerprint, content.revision, objects, similar, [search.summary for search in searches])


def rehearse_report(node: Node, study: StudyRow, examination: Examination) -> None:
    """Embed the cases and make a report that is thrown away, to load what a process's first one needs."""
    for name, result in examination.results.items():
        for case in result.cases[:1]:
            embed_case(node.analyses[name], node.index.model(name), case.descriptors, case.findings)
    content = _content(node, examination, [], revision=1)
    report_objects(content, study.identity, examination.used, now=datetime.fromtimestamp(node.now()))


def draft_reissue(node: Node, study: StudyRow) -> Draft | None:
    """Make the revision that a study without its images owes after a change of identity, if it owes one.

    It is a copy under the new identity. If the report drew on someone who is now another patient, or lists
    someone who is now this one, it is withdrawn instead.
    """
    with node.database.reading() as session:
        earlier = outbox.reports(session, study.id)
        if not earlier or not (current := earlier[0]).is_outdated:
            return None
        files, predecessors = [outbox.content(row) for row in current.objects], _predecessors(earlier)
        listed = cases.by_keys(session, [case["key"] for case in current.similar])
        own = cases.of_patient(session, study)
    is_copy = bool(current.fingerprint) and not any(row.id in own for row in listed.values())
    content = ReportContent(revision=current.revision + 1, summary=(_WITHDRAWN_BY_MOVE,))
    objects = reissued_objects(
        content,
        study.identity,
        files,
        is_copy=is_copy,
        now=datetime.fromtimestamp(node.now()),
        title_code=_title_code(node),
        predecessors=predecessors,
    )
    said = (current.fingerprint, current.similar, current.retrieval) if is_copy else ("withdrawn", [], [])
    return Draft(said[0], content.revision, objects, *said[1:])


def file_report(node: Node, session: Session, study_id: int, draft: Draft) -> None:
    """Store a revision, and put it in the outbox behind those that are still waiting."""
    earlier = outbox.reports(session, study_id)
    # A report of a trial period does not go out months later because a name was corrected.
    stays_kept = any(
        one.fingerprint == draft.fingerprint and one.objects[0].delivery == Delivery.KEPT
        for one in earlier[:1]
    )
    for one in earlier:
        one.is_outdated = False
        outbox.supersede(one.objects, [Delivery.REFUSED])
    delivery = Delivery.WAITING if node.settings.reports.send_to and not stays_kept else Delivery.KEPT
    objects = [
        ReportObjectRow(
            modality=made.modality,
            uid=made.uid,
            series_uid=made.series_uid,
            deflated=made.deflated,
            delivery=delivery,
            due_at=node.now(),
        )
        for made in draft.objects
    ]
    report = ReportRow(study_id=study_id, revision=draft.revision, fingerprint=draft.fingerprint)
    report.created_at, report.objects = node.now(), objects
    report.similar, report.retrieval = draft.similar, draft.retrieval
    session.add(report)


def _predecessors(earlier: Sequence[ReportRow]) -> list[bytes]:
    """Collect the SRs that a revision replaces: the last delivered one, and any since that may be there."""
    found = []
    for row in (row for report in earlier for row in report.objects if row.modality == "SR"):
        if row.delivery != Delivery.KEPT:
            found.append(outbox.content(row))
        if row.delivery == Delivery.SENT:
            break
    return found


def _title_code(node: Node) -> str | None:
    code = node.settings.reports.title_code
    return str(code) if code else None


def _fingerprint(examination: Examination) -> str:
    """Hash what a report says of this patient. The index is no part of it, and causes no revision."""
    results = examination.results.values()
    said = [stored(result, ()) for result in results]
    findings = [finding.as_json() for finding in examination.merged.findings]
    outlined = sorted({outline.series_uid for result in results for outline in result.outlines.values()})
    text = json.dumps([said, findings, examination.notes, outlined], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _content(node: Node, examination: Examination, searches: list[Search], revision: int) -> ReportContent:
    if not examination.results:
        note = (
            f"The earlier report is withdrawn, because of later images or a correction. {examination.refusal}"
        )
        return ReportContent(revision=revision, summary=(note,))
    merged, results = examination.merged, examination.results
    places = merged.places
    notes = [*(note for result in results.values() for note in result.notes), *examination.notes]
    pictures = {name: result.pictures for name, result in results.items()}
    notes += [SHAPED_BY_LABELS for search in searches if search.shaped_by_labels and search.matches]
    if revision > 1:
        notes.append("This report replaces the earlier one, after later images or a correction.")
    versions = {search.query.analysis: search.model_version for search in searches}
    return ReportContent(
        revision=revision,
        models={name: versions.get(name) or node.index.model(name).version for name in results},
        searched=tuple(result.searched for result in results.values() if result.searched),
        summary=tuple(result.summary for result in results.values() if result.summary),
        patterns=tuple(pattern for result in results.values() for pattern in result.patterns),
        findings={place: one for place, one in enumerate(merged.findings) if not one.minor},
        outlines={
            places[name, index]: results[name].outlines[index]
            for name, index in merged.listed
            if index in results[name].outlines
        },
        lists=tuple(_similar_list(node, search) for search in searches),
        notes=tuple(dict.fromkeys(notes)),
        pictures=tuple(
            tuple(replace(one, spots={places[name, i]: spot for i, spot in one.spots.items()}) for one in own)
            for name, own in pictures.items()
        ),
        quantities=registry.quantities(),
        kinds={kind: code for name in results for kind, code in registry.DECLARATIONS[name].kinds.items()},
    )


def _with_changes(node: Node, study: StudyRow, content: ReportContent) -> ReportContent:
    """Add the comparison with the patient's earlier study. It is no part of the fingerprint either."""
    with node.database.reading() as session:
        follow_up = follow_ups.leading_to(session, [study.id]).get(study.id)
    if follow_up is None:
        return content
    steps = {index: follow_up.step_to(finding.ids) for index, finding in content.findings.items()}
    changes = {index: step.words(follow_up.days) for index, step in steps.items() if step}
    return replace(content, compared=tuple(follow_up.sentences), changes=changes)


def _similar_list(node: Node, search: Search) -> SimilarList:
    categories = node.settings.labels.of(search.query.analysis)
    listed = (
        SimilarCase(
            match.rank,
            match.case.key,
            match.score,
            match.explanation,
            match.case.label if match.case.label in categories else None,
            match.follow_up,
            match.case.study.accession if node.settings.reports.include_accessions else None,
        )
        for match in search.matches
    )
    return SimilarList(search.query.analysis, search.query.anchor, tuple(listed), search.is_index_empty)
