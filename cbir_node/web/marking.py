"""The page on which a reader draws a lesion, and the search that answers each drawing."""

from base64 import b64encode

from fastapi import APIRouter, BackgroundTasks, Depends, Request, Response
from fastapi.responses import JSONResponse

from cbir_node.services.reader import drawing
from cbir_node.services.reader.correcting import marking_of
from cbir_node.web import schemas
from cbir_node.web.access import OwnNode, Reader, reader
from cbir_node.web.rendering import compressed, html, render

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)


@router.get("/mark/{log_id}")
def mark(
    request: Request,
    node: OwnNode,
    user: Reader,
    later: BackgroundTasks,
    log_id: schemas.StudyId,
    series: schemas.Text | None = None,
) -> Response:
    opened, known = drawing.begin(node, user, log_id, series)
    later.add_task(drawing.warm_up, node, opened)
    marking = marking_of(opened.study) if opened.was_analyzed else None
    window = marking.window if marking else opened.usual_window
    return render(request, "mark.html", opened=opened, known=known, window=window)


@router.post("/api/studies/{log_id}/search")
def search(
    request: Request, node: OwnNode, user: Reader, log_id: schemas.StudyId, body: schemas.DrawnSearch
) -> Response:
    """Answer with the outline, as safetensors in base64, and with the matches as a part of the page."""
    count = body.count or node.settings.reports.similar_cases
    made = drawing.search(node, user, log_id, body.drawing, count)
    answer = {
        "voxels": b64encode(made.voxels).decode(),
        "page": html(request, "drawn.html", made=made, count=count),
    }
    return compressed(request, bytes(JSONResponse(answer).body), "application/json")
