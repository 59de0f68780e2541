"""The JSON API. The pages make their changes through it too."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from cbir_node.domain.kinds import Correction
from cbir_node.services.access import audit
from cbir_node.services.admin import retrying, settling, unplaced
from cbir_node.services.reader import closeups, correcting, feedback, fetching, lookup, study_list
from cbir_node.services.reader.series import slice_voxels
from cbir_node.services.search.study_keys import is_one_patient
from cbir_node.store.queries.study_lists import Selection
from cbir_node.web import schemas
from cbir_node.web.access import Administrator, OwnNode, Reader, reader
from cbir_node.web.rendering import compressed
from cbir_node.web.schemas import Id, StudyId

router = APIRouter(
    prefix="/api", dependencies=[Depends(reader)], responses={401: {"description": "No login"}}
)


@router.get("/openapi.json", include_in_schema=False)
def description(request: Request) -> Response:
    return JSONResponse(request.app.openapi())


@router.get(
    "/studies",
    response_model=list[schemas.StudyRecord],
    responses={409: {"description": "The keys fit more than one patient. `candidates` lists their studies."}},
)
def studies(node: OwnNode, user: Reader, query: Annotated[schemas.StudyQuery, Query()]) -> Response:
    """Look studies up by a key, or list those that changed last.

    With a key: the studies that have it, each with its similar cases in today's index.

    Without one: the studies that changed last, each with the similar cases in its report.
    """
    if not query.keys:
        rows, _ = study_list.study_list(node, user, Selection(query.state), query.offset, query.limit)
        records = lookup.reported_records(node, rows)
        lookup.note_reading(node, user, records, audit.LISTED)
        return JSONResponse(records)
    found = lookup.candidates(node, user, query.keys)
    if not is_one_patient(found):
        fields = ("accession", "patient_id", "issuer")
        listed = [{"study_uid": one.uid} | {name: getattr(one, name) for name in fields} for one in found]
        detail = "That matches more than one patient. Add patient_id and issuer, or give study_uid."
        return JSONResponse({"detail": detail, "candidates": listed}, 409)
    records = lookup.todays_records(node, found, query.count, query.filters)
    lookup.note_reading(node, user, records, audit.OPENED)
    return JSONResponse(records)


@router.get("/findings.csv", response_class=StreamingResponse)
def findings_table(node: OwnNode, user: Reader, query: Annotated[schemas.HomeListing, Query()]) -> Response:
    """The findings of the studies that pass the filters, one to a row. `offset` and `limit` are ignored."""
    return _download("findings.csv", study_list.findings_csv(node, user, query.selection))


@router.post("/fetches", status_code=202)
def fetch(node: OwnNode, user: Reader, keys: schemas.StudyKeys) -> dict[str, list[str]]:
    """Fetch studies from the archive, ahead of the crawl. `study_uids` is empty where it has none."""
    return {"study_uids": fetching.fetch(node, user, keys.keys)}


@router.post("/studies/{log_id}/corrections", status_code=202)
def correct(
    node: OwnNode, user: Reader, log_id: StudyId, correction: schemas.NewCorrection
) -> dict[str, int]:
    """Dismiss a false finding, mark a missed one, or keep a drawn one. The study is analyzed again."""
    if correction.kind == Correction.OUTLINE and correction.drawing:
        return {"id": correcting.keep(node, user, log_id, correction.drawing.drawing)}
    if correction.kind == Correction.MARK:
        return {"id": correcting.mark(node, user, log_id, correction.center_mm or ())}
    return {"id": correcting.dismiss(node, user, log_id, correction.finding or correction.center_mm or ())}


@router.delete("/studies/{log_id}/corrections/{correction_id}", status_code=204)
def undo_correction(node: OwnNode, user: Reader, log_id: StudyId, correction_id: Id) -> None:
    correcting.undo(node, user, log_id, correction_id)


@router.post("/studies/{log_id}/retry", status_code=202)
def retry(node: OwnNode, user: Administrator, log_id: StudyId) -> dict[str, str]:
    """For administrators: send an undelivered report again, or else analyze the study again."""
    return {"outcome": retrying.retry_by_id(node, user, log_id)}


@router.post("/kept-reports", status_code=202)
def send_kept_reports(node: OwnNode, user: Administrator) -> dict[str, str]:
    """For administrators: send the reports that were made before `reports.send_to` was set."""
    return {"outcome": f"reports put in the outbox: {retrying.send_kept_reports(node, user):,}."}


@router.get("/studies/{log_id}/slices/{number}", response_class=Response)
def series_slice(
    request: Request,
    node: OwnNode,
    user: Reader,
    log_id: StudyId,
    number: Id,
    series: schemas.Text | None = None,
) -> Response:
    """One slice of a retained CT or MR series, as safetensors. The default `series` is the analyzed one."""
    return compressed(request, slice_voxels(node, user, log_id, series, number))


@router.get("/cases/{key}/voxels", response_class=Response)
def case_voxels(
    request: Request, node: OwnNode, user: Reader, key: str, query: Annotated[schemas.CaseImages, Query()]
) -> Response:
    """The images and outlines around a case's findings, as safetensors."""
    return compressed(request, closeups.case_voxels(node, user, key, query.finding, query.pictures))


@router.get("/cases/{key}/pictures/{number}", response_class=Response)
def key_image(node: OwnNode, user: Reader, key: str, number: Id) -> Response:
    """A key image, as PNG."""
    return Response(closeups.key_image(node, user, key, number), media_type="image/png")


@router.put("/cases/{key}/label", status_code=204)
def set_label(node: OwnNode, user: Reader, key: str, body: schemas.Label) -> None:
    """Set a case's label. With `was`, a label that someone else set meanwhile gives 409 and stays."""
    seen = feedback.Seen(body.was or None, body.finding or None) if "was" in body.model_fields_set else None
    feedback.set_label(node, user, key, body.label or None, seen)


@router.put("/cases/{key}/feedback/{match_key}", status_code=204)
def give_feedback(node: OwnNode, user: Reader, key: str, match_key: str, body: schemas.Feedback) -> None:
    """Say whether a match is similar to the case. `train` learns from it."""
    feedback.give_feedback(node, user, key, match_key, body.similar)


@router.get("/conflicts")
def conflicts(node: OwnNode, user: Administrator) -> list[dict[str, Any]]:
    """For administrators: the images that contradict their study, and wait for a decision."""
    return settling.open_conflicts(node, user)


@router.post("/conflicts/{conflict_id}")
def settle(node: OwnNode, user: Administrator, conflict_id: Id, body: schemas.Settlement) -> dict[str, str]:
    """For administrators: `keep` the study as it is, `take` the images, or `move` it to their patient."""
    return {"outcome": settling.settle(node, user, conflict_id, body.decision)}


@router.delete("/unplaced/{unplaced_id}", status_code=204)
def discard_unplaced(node: OwnNode, user: Administrator, unplaced_id: Id) -> None:
    """For administrators: delete a label or verdict that an upgrade could not give to one finding."""
    unplaced.discard(node, user, unplaced_id)


@router.get("/audit", response_class=StreamingResponse)
def audit_trail(
    node: OwnNode, user: Administrator, query: Annotated[schemas.AuditQuery, Query()]
) -> Response:
    """For administrators: who saw or changed which patient's data, as CSV."""
    lines = audit.export(node, user, query.since, query.until, actor=query.user, patient_id=query.patient)
    return _download("audit.csv", lines)


def _download(name: str, lines: Iterator[str]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(lines, media_type="text/csv", headers=headers)
