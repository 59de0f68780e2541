"""Studies as the JSON records that programs read."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from cbir_node.domain.finding import Finding
from cbir_node.domain.states import UNFINISHED
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import follow_ups, labels, outbox, studies
from cbir_node.store.queries.follow_ups import FollowUp
from cbir_node.store.tables.reports import ReportRow
from cbir_node.store.tables.studies import StudyRow

Record = dict[str, Any]


def status_records(node: Node, states: Collection[str] = (), most: int | None = None) -> Iterator[Record]:
    """Yield the studies' records, the last changed first. `similar` is the list in the current report."""
    with node.database.reading() as session:
        for page in studies.newest(session, states, most):
            yield from records_of(session, page)


def state_counts(node: Node) -> dict[str, int]:
    with node.database.reading() as session:
        return studies.count_by_state(session)


def records_of(session: Session, rows: Sequence[StudyRow]) -> list[Record]:
    reports = outbox.current_reports(session, [study.id for study in rows])
    uids = studies.uids_by_case_key(
        session, {case["key"] for report in reports.values() for case in report.similar}
    )
    anchors = studies.anchors_by_case_key(
        session, {query["key"] for report in reports.values() for query in report.retrieval}
    )
    labelled = labels.by_finding(session, [study.id for study in rows])
    followed = follow_ups.leading_to(session, [study.id for study in rows])
    records = []
    for study in rows:
        report = reports.get(study.id)
        record = study_record(study, labelled, followed.get(study.id)) | _report_fields(report, uids, anchors)
        if study.state in UNFINISHED:
            record["series"] = [
                {"series_uid": uid, "modality": modality, "instances": count, "used": False, "reason": None}
                for uid, modality, count in studies.arrived_series(session, study.id)
            ]
        records.append(record)
    return records


def study_record(study: StudyRow, labelled: Mapping[str, str], follow_up: FollowUp | None = None) -> Record:
    """Make a study's record without its similar cases. `labelled` has the categories by finding."""
    results = [row.shown for row in study.results]
    set_aside = [{"reason": reason, "instances": count} for reason, count in study.set_aside.items()]
    warnings = (f"Set aside, {entry['instances']} instances: {entry['reason']}." for entry in set_aside)
    return {
        "study_uid": study.uid,
        "accession": study.accession,
        "patient_id": study.patient_id,
        "study_date": study.day.isoformat() if study.day else None,
        "state": study.state,
        "reason": " ".join(filter(None, (str(study.reason or ""), *warnings))) or None,
        "changed_at": datetime.fromtimestamp(study.changed_at, UTC).isoformat(timespec="seconds"),
        "log_id": study.id,
        "analysis": study.results[0].analysis if study.results else None,
        "analyses": [row.analysis for row in study.results],
        "series": study.series,
        "set_aside": set_aside,
        "findings": [_finding(finding, labelled, follow_up) for finding in study.findings],
        "searched": [result["searched"] for result in results if result["searched"]],
        "summary": " ".join(result["summary"] for result in results if result["summary"]) or None,
        "patterns": [pattern for result in results for pattern in result["patterns"]],
        "gone": [{"id": step.earlier_ids[0], "name": step.earlier_name} for step in follow_up.gone]
        if follow_up
        else [],
        "notes": [*(follow_up.sentences if follow_up else ()), *study.all_notes],
        "similar": [],
        "retrieval": [],
        "report": None,
    }


def _finding(finding: Mapping[str, Any], labelled: Mapping[str, str], follow_up: FollowUp | None) -> Record:
    ids = finding.get("id", ""), *finding.get("other_ids", ())
    return {
        "id": finding.get("id"),
        "analysis": finding["analysis"],
        "kind": finding["kind"],
        "name": finding["name"],
        "title": Finding.from_json(finding).title,
        "center_mm": [round(value, 1) for value in finding["center_mm"]],
        "label": next((labelled[one] for one in ids if one in labelled), None),
        **{name: finding.get(name, False) for name in ("doubtful", "minor")},
        **{name: finding.get(name) for name in ("deviates", "series_number", "image_number")},
        **dict.fromkeys(("volume_ml", "suv_max", "lobe")),
        **_change(follow_up, ids),
        **{key: float(f"{value:.5g}") for key, value in finding["measurements"].items()},
        **finding["attributes"],
    }


def _change(follow_up: FollowUp | None, ids: Collection[str]) -> Record:
    if follow_up is None or (step := follow_up.step_to(ids)) is None:
        return {"course": None, "change": None}
    figures = {
        "volume_ratio": step.volume_ratio,
        "doubling_days": step.doubling_days(follow_up.days),
        "suv_ratio": step.suv_ratio,
    }
    change: Record = {"study_uid": follow_up.earlier.uid, "days": follow_up.days}
    change |= {key: value and float(f"{value:.4g}") for key, value in figures.items()}
    return {"course": step.course.value, "change": change if step.earlier_ids else None}


def _report_fields(
    report: ReportRow | None, study_uids: Mapping[str, str], anchors: Mapping[str, int | None]
) -> Record:
    """Give a report's lists, with findings counted as in the record, whatever has changed since."""
    if report is None:
        return {}
    objects = [
        {"modality": row.modality, "sop_instance_uid": row.uid, "delivery": row.delivery}
        for row in report.objects
    ]
    queries = [query for query in report.retrieval if query["key"] in anchors]
    places = {(query["analysis"], query["finding"]): anchors[query["key"]] for query in queries}
    return {
        "similar": [
            case
            | {"finding": places[case["analysis"], case["finding"]], "study_uid": study_uids[case["key"]]}
            for case in report.similar
            if case["key"] in study_uids and (case["analysis"], case["finding"]) in places
        ],
        "retrieval": [query | {"finding": anchors[query["key"]]} for query in queries],
        "report": {"revision": report.revision, "objects": objects},
    }
