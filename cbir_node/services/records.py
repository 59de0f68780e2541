"""Studies as the JSON records that programs read."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from cbir_node.errors import NotFound, Refused
from cbir_node.services.node import Node
from cbir_node.store import outbox, studies
from cbir_node.store.database import Session
from cbir_node.store.keys import as_key
from cbir_node.store.tables import UNFINISHED, ReportRow, StudyRow

Record = dict[str, Any]


class Ambiguous(Refused):
    def __init__(self, candidates: Sequence[StudyRow]) -> None:
        rows = ((one.uid, one.patient_id or "(no ID)", one.issuer, one.name, one.day) for one in candidates)
        lines = "".join("\n  " + "  ".join(map(str, filter(None, row))) for row in rows)
        super().__init__(f"That matches more than one patient. Give one of these study UIDs:{lines}")
        self.candidates = candidates


@dataclass(frozen=True, slots=True)
class Keys:
    """A study must meet each one that is given, and an empty one matches nothing."""

    q: str | None = None
    """Any of the next four."""
    accession: str | None = None
    study_uid: str | None = None
    patient_id: str | None = None
    key: str | None = None
    issuer: str | None = None

    def __bool__(self) -> bool:
        return replace(self, issuer=None) != Keys()


def studies_with(session: Session, keys: Keys) -> list[StudyRow]:
    finders = (
        (keys.q, _by_anything),
        (keys.accession, studies.by_accession),
        (keys.study_uid, _by_uid),
        (keys.patient_id, studies.by_patient_id),
        (keys.key and as_key(keys.key), studies.by_case_key),
    )
    first, *others = [find(session, typed) for typed, find in finders if typed is not None] or [[]]
    met = (study for study in first if all(study in found for found in others))
    return [study for study in met if keys.issuer in (None, study.issuer)]


def require_study(session: Session, study_id: int) -> StudyRow:
    if study := studies.get(session, study_id):
        return study
    raise NotFound("The node has no such study.")


def find_studies(session: Session, typed: str) -> Sequence[StudyRow]:
    """By study UID, accession, patient ID or case key. They must all be one patient's."""
    found = _by_anything(session, typed)
    if not found:
        raise NotFound(
            "No study has that accession, study UID, patient ID or case key. `status` lists the studies."
        )
    if not is_one_patient(found):
        raise Ambiguous(found)
    return found


def is_one_patient(found: Sequence[StudyRow]) -> bool:
    patients = list({study.patient for study in found})
    return len(found) < 2 or all(first.is_same(second) for first in patients for second in patients)


def status_records(node: Node, states: Collection[str] = (), most: int | None = None) -> Iterator[Record]:
    """The last changed first. `similar` is the list in the study's current report."""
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
    records = []
    for study in rows:
        report = reports.get(study.id)
        record = study_record(study) | _report_fields(report, uids)
        if study.state in UNFINISHED:
            record["series"] = [
                {"series_uid": uid, "modality": modality, "instances": count, "used": False, "reason": None}
                for uid, modality, count in studies.arrived_series(session, study.id)
            ]
        records.append(record)
    return records


def study_record(study: StudyRow) -> Record:
    """Without similar cases."""
    set_aside = [{"reason": reason, "instances": count} for reason, count in study.set_aside.items()]
    warnings = (f"Set aside, {entry['instances']} instances: {entry['reason']}." for entry in set_aside)
    return {
        "study_uid": study.uid,
        "accession": study.accession,
        "patient_id": study.patient_id,
        "study_date": study.day.isoformat() if study.day else None,
        "state": study.state,
        "reason": " ".join(filter(None, (study.reason, *warnings))) or None,
        "changed_at": datetime.fromtimestamp(study.changed_at, UTC).isoformat(timespec="seconds"),
        "log_id": study.id,
        "analysis": study.analysis,
        "series": study.series,
        "set_aside": set_aside,
        "findings": [_finding(study.analysis, finding) for finding in study.findings],
        "notes": study.notes,
        "similar": [],
        "retrieval": [],
        "report": None,
    }


def _by_uid(session: Session, typed: str) -> Sequence[StudyRow]:
    return list(filter(None, [studies.by_uid(session, typed.strip())]))


def _by_anything(session: Session, typed: str) -> Sequence[StudyRow]:
    """As typed or, failing that, without the spaces in it."""
    for text in dict.fromkeys((typed, "".join(typed.split()))):
        named = [*studies.by_accession(session, text), *studies.by_patient_id(session, text)]
        if found := _by_uid(session, text) or list(dict.fromkeys(named)):
            return found
    return studies.by_case_key(session, as_key(typed))


def _finding(analysis: str | None, finding: Mapping[str, Any]) -> Record:
    return {
        "analysis": analysis,
        "kind": finding["kind"],
        "name": finding["name"],
        "center_mm": [round(value, 1) for value in finding["center_mm"]],
        "suv_max": None,
        **{key: float(f"{value:.5g}") for key, value in finding["measurements"].items()},
        **finding["attributes"],
    }


def _report_fields(report: ReportRow | None, study_uids: Mapping[str, str]) -> Record:
    if report is None:
        return {}
    objects = [
        {"modality": row.modality, "sop_instance_uid": row.uid, "delivery": row.delivery}
        for row in report.objects
    ]
    return {
        "similar": [
            case | {"study_uid": study_uids[case["key"]]}
            for case in report.similar
            if case["key"] in study_uids
        ],
        "retrieval": report.retrieval,
        "report": {"revision": report.revision, "objects": objects},
    }
